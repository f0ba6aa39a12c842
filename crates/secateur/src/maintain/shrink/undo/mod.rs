//! The undo file of a dedupe: recording the rows that go, and putting them back.

mod file;
mod record;
mod restore;

pub(super) use record::Recorder;
pub use restore::{UndoReport, Unrestored, undo};

use crate::error::Result;
use crate::store::ReadOnlyStore;

/// The key in `state_meta` of the random id by which an undo file knows its store.
const STORE_ID_KEY: &str = "secateur.store_id";

/// Sets a session's counters from its live rows, on a connection that is in a write transaction.
pub(super) fn recount(store: &ReadOnlyStore, session_id: &str) -> Result<()> {
    let (messages, calls) = store.count_live(session_id)?;
    let update = "UPDATE sessions SET message_count = ?2, tool_call_count = ?3 WHERE id = ?1";
    Ok(store.conn.execute(update, (session_id, messages, calls)).map(drop)?)
}
