//! The migration state of a store's search indexes, and a check that they match the stored text.

use rusqlite::Connection;

use super::db::Db;
use super::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::meta::meta;
use crate::error::{Error, ErrorKind, Result};

/// The `state_meta` keys of a backfill. Ids above the progress mark and up to the high-water mark are not indexed yet.
pub(crate) const HIGH_WATER_KEY: &str = "fts_rebuild_high_water";
pub(crate) const PROGRESS_KEY: &str = "fts_rebuild_progress";
/// Set in layout 2, which indexes only the start of a long tool result if its row id is above this value.
pub(crate) const CUT_FROM_KEY: &str = "fts_tool_full_content_high_water";
/// Hermes's migration adds this prefix to the tables of the old indexes, and drops them in its last step.
pub(crate) const TRASH_PREFIX: &str = "fts_v22_trash_";

pub(crate) fn has_meta(store: &Db, key: &str) -> Result<bool> {
    Ok(store.schema()?.has_table("state_meta") && meta(&store.conn, key)?.is_some())
}

/// The high-water and progress marks of a backfill that is under way.
pub(crate) fn backfill_marks(store: &Db) -> Result<Option<(i64, i64)>> {
    let mark = |key| Ok::<_, Error>(meta(&store.conn, key)?.and_then(|mark| mark.parse().ok()).unwrap_or(0));
    has_meta(store, HIGH_WATER_KEY)?.then(|| Ok((mark(HIGH_WATER_KEY)?, mark(PROGRESS_KEY)?))).transpose()
}

/// How far a store's search indexes have been migrated to layout 3.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MigrationState {
    /// Layout 3, complete.
    Current,
    /// Layout 3, with rows still to be indexed or old tables still to be dropped.
    HalfMigrated,
    /// An earlier layout, or indexes that lack a part.
    Other,
}

impl MigrationState {
    pub(crate) fn of(store: &Db) -> Result<Self> {
        let schema = store.schema()?;
        let reads_its_view = |index: &str| {
            schema.index_is_attached(index)
                && schema.tables.get(index).is_some_and(|sql| sql.contains(&format!("{index}_src")))
        };
        let has_calls = schema.tables.get(TRIGRAM_INDEX).is_some_and(|sql| sql.contains("tool_calls"));
        if !reads_its_view(WORD_INDEX) || !reads_its_view(TRIGRAM_INDEX) || has_calls || has_meta(store, "fts_stale")? {
            return Ok(Self::Other);
        }
        let is_empty = "SELECT EXISTS (SELECT 1 FROM messages) AND NOT EXISTS (SELECT 1 FROM messages_fts_docsize)";
        Ok(match backfill_marks(store)?.is_some() {
            false if store.conn.query_row(is_empty, [], |row| row.get(0))? => Self::Other,
            false if !schema.tables.keys().any(|table| table.starts_with(TRASH_PREFIX)) => Self::Current,
            _ => Self::HalfMigrated,
        })
    }
}

/// Whether this object belongs to either index in any layout, or is left over from a migration of them.
pub(crate) fn is_part(object: &str) -> bool {
    let suffixes = ["", "_data", "_idx", "_docsize", "_config", "_content", "_src", "_insert", "_delete", "_update"];
    let is_part_of = |index| object.strip_prefix(index).is_some_and(|suffix| suffixes.contains(&suffix));
    is_part_of(WORD_INDEX) || is_part_of(TRIGRAM_INDEX) || object.starts_with(TRASH_PREFIX)
}

/// Runs FTS5's integrity check of an index against its text. This takes the write lock, but changes nothing.
pub(crate) fn strict_check(conn: &Connection, index: &str) -> Result<bool> {
    match conn
        .execute_batch(&format!("INSERT INTO {index} ({index}, rank) VALUES ('integrity-check', 1)"))
        .map_err(Error::from)
    {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Parses an FTS5 option of the form `content=NAME`, which names the table or view that has the index's text.
pub(crate) fn content_table(option: &str) -> Option<&str> {
    let (key, value) = option.split_once('=')?;
    key.trim().eq_ignore_ascii_case("content").then(|| value.trim().trim_matches(['\'', '"']))
}
