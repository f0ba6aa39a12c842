//! The undo file, in which a dedupe records the rows that it removes. See `docs/formats/undo-file.md`.

pub(crate) mod erase;
pub(crate) mod format;

use rusqlite::OptionalExtension;

use crate::engine::sqlite::db::Db;
use crate::error::Result;
use crate::hermes::cell::Cell;

/// The key in `state_meta` of the store's random id. An undo file records that id to identify its store.
pub(crate) const STORE_ID_KEY: &str = "secateur.store_id";
/// An undo file's name is the store's name, `NAME_START`, a time and `NAME_END`.
pub(crate) const NAME_START: &str = ".dedupe-";
pub(crate) const NAME_END: &str = ".undo";

/// When the session with this id started, if the store has one.
pub(crate) fn start_of(store: &Db, session: &Cell) -> Result<Option<Cell>> {
    let mut select = store.conn.prepare_cached("SELECT started_at FROM sessions WHERE id = ?1")?;
    Ok(select.query_row([session], |row| row.get(0)).optional()?)
}
