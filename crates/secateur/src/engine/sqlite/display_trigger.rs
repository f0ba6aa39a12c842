//! Disables Hermes's display trigger during bulk deletes, where it is slow.

use rusqlite::{Connection, OptionalExtension};

use crate::error::Result;

/// After a row is deleted, this trigger sets the `display_order` of its remaining copies to their lowest id. Its cost
/// per row grows with the size of the session.
pub(crate) const DISPLAY_TRIGGER: &str = "messages_display_identity_delete";

/// Drops the trigger, runs `delete` and recreates the trigger. Use it only to delete whole sessions, and inside a
/// transaction, so that a rollback restores the trigger too.
pub(crate) fn without_display_trigger(conn: &Connection, delete: impl FnOnce() -> Result<()>) -> Result<()> {
    let lookup = "SELECT sql FROM sqlite_schema WHERE type = 'trigger' AND name = ?1";
    let trigger: Option<String> = conn.query_row(lookup, [DISPLAY_TRIGGER], |row| row.get(0)).optional()?;
    conn.execute_batch(&format!("DROP TRIGGER IF EXISTS {DISPLAY_TRIGGER}"))?;
    delete()?;
    Ok(conn.execute_batch(&trigger.unwrap_or_default())?)
}
