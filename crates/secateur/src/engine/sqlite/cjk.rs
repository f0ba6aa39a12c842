//! Hermes's optional search index for Chinese, Japanese and Korean text, which we cannot keep up to date.

use rusqlite::Connection;

use super::meta::set_meta;
use super::schema::{Schema, quoted};
use crate::error::Result;

/// Drops the CJK index's triggers and marks it stale, because only Hermes can load its tokenizer. Hermes does the same
/// when it cannot load it.
pub(crate) fn detach_cjk_index(conn: &Connection, schema: &Schema) -> Result<()> {
    for trigger in schema.cjk_triggers() {
        conn.execute_batch(&format!("DROP TRIGGER {}", quoted(trigger)))?;
    }
    set_meta(conn, "fts_cjk_stale", "1")
}

pub(crate) fn warn_cjk_detached() {
    tracing::warn!(
        "the CJK search index needs Hermes's own tokenizer and is now marked stale; \
         `hermes sessions optimize-storage` rebuilds it"
    );
}
