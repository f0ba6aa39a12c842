//! The undo file of a dedupe: recording the rows that go, and putting them back.

mod erase;
mod file;
mod record;
mod restore;

use rusqlite::OptionalExtension;

use crate::error::Result;
use crate::store::ReadOnlyStore;
use crate::store::cell::Cell;
pub(super) use record::Recorder;
pub use restore::{UndoReport, Unrestored, undo};

/// The key in `state_meta` of the random id by which an undo file knows its store.
const STORE_ID_KEY: &str = "secateur.store_id";
/// An undo file is named like its store, followed by these with a time between them.
const NAME_START: &str = ".dedupe-";
const NAME_END: &str = ".undo";

/// When the session with this id started, if the store has one.
fn start_of(store: &ReadOnlyStore, session: &Cell) -> Result<Option<Cell>> {
    let mut select = store.conn.prepare_cached("SELECT started_at FROM sessions WHERE id = ?1")?;
    Ok(select.query_row([session], |row| row.get(0)).optional()?)
}
