//! The undo file, in which a dedupe records the rows that it removes. See `docs/formats/undo-file.md`.

pub(crate) mod erase;
pub(crate) mod format;

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::OptionalExtension;

use crate::disk::folder_of;
use crate::engine::sqlite::db::Db;
use crate::error::{InFile, Result};
use crate::hermes::cell::Cell;

/// The key in `state_meta` of the store's random id. An undo file records that id to identify its store.
pub(crate) const STORE_ID_KEY: &str = "secateur.store_id";
/// An undo file's name is the store's name, `NAME_START`, a time and `NAME_END`.
pub(crate) const NAME_START: &str = ".dedupe-";
pub(crate) const NAME_END: &str = ".undo";
/// The ending of the undo files that `tidy` writes, and later removes.
pub(crate) const TIDY_NAME_END: &str = ".tidy.undo";

/// When the session with this id started, if the store has one.
pub(crate) fn start_of(store: &Db, session: &Cell) -> Result<Option<Cell>> {
    let mut select = store.conn.prepare_cached("SELECT started_at FROM sessions WHERE id = ?1")?;
    Ok(select.query_row([session], |row| row.get(0)).optional()?)
}

/// The store's undo files whose names have this ending, sorted by name.
pub(crate) fn beside_store(store: &Path, name_end: &str) -> Result<Vec<PathBuf>> {
    let start = [store.file_name().unwrap_or_default().as_encoded_bytes(), NAME_START.as_bytes()].concat();
    let folder = folder_of(store);
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).in_file(folder)? {
        let name = entry.in_file(folder)?.file_name();
        if name.as_encoded_bytes().starts_with(&start) && name.as_encoded_bytes().ends_with(name_end.as_bytes()) {
            files.push(folder.join(name));
        }
    }
    files.sort();
    Ok(files)
}
