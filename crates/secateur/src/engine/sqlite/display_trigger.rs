//! Deleting many rows at once.

use rusqlite::{Connection, OptionalExtension};

use crate::error::Result;

/// Gives the copies of a deleted row their lowest id as their place, by a search that grows with the session.
pub(crate) const DISPLAY_TRIGGER: &str = "messages_display_identity_delete";

/// Sets that trigger aside while whole sessions go. Use it inside a transaction, whose rollback also brings it back.
pub(crate) fn without_display_trigger(conn: &Connection, delete: impl FnOnce() -> Result<()>) -> Result<()> {
    let lookup = "SELECT sql FROM sqlite_schema WHERE type = 'trigger' AND name = ?1";
    let trigger: Option<String> = conn.query_row(lookup, [DISPLAY_TRIGGER], |row| row.get(0)).optional()?;
    conn.execute_batch(&format!("DROP TRIGGER IF EXISTS {DISPLAY_TRIGGER}"))?;
    delete()?;
    Ok(conn.execute_batch(&trigger.unwrap_or_default())?)
}
