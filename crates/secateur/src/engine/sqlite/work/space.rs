//! How much disk space a store takes, and whether there is enough free space to rewrite it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::disk::{beside, folder_of, suffix};
use crate::engine::sqlite::db::Db;
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::remedy::Remedy;

/// Allows for the journal's per-page headers and for error in the size estimate.
const MARGIN: f64 = 1.1;

/// The size of the store's file plus its WAL.
pub(crate) fn bytes_on_disk(store: &Path) -> Result<u64> {
    let store = store.canonicalize().in_file(store)?;
    let wal = std::fs::metadata(beside(&store, suffix::WAL)).map_or(0, |wal| wal.len());
    Ok(std::fs::metadata(&store).in_file(&store)?.len() + wal)
}

/// Like [`bytes_on_disk`], but fails if the file is not a store.
pub(crate) fn measure_store(path: &Path) -> Result<u64> {
    drop(Db::open(path)?);
    bytes_on_disk(path)
}

/// The size of the database without its free pages.
pub(crate) fn bytes_in_use(store: &Db) -> Result<u64> {
    let sql = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(store.conn.query_row(sql, [], |row| row.get(0))?)
}

/// The size of a table and its b-tree indexes.
pub(crate) fn bytes_of_table(store: &Db, table: &str) -> Result<u64> {
    let mut pages = store.conn.prepare_cached(
        "SELECT ifnull(sum((SELECT pgsize FROM dbstat('main', 1) WHERE name = tree.name)), 0)
         FROM sqlite_schema AS tree WHERE tbl_name = ?1 AND rootpage > 0",
    )?;
    Ok(pages.query_row([table], |row| row.get(0))?)
}

/// The free space that a rewrite to this size needs on one disk: half for the copy, and half for SQLite's journal.
pub(crate) fn needed_to_rewrite(compact_bytes: u64) -> u64 {
    2 * with_margin(compact_bytes)
}

/// Checks that there is space for the copy in `work_dir`, and for the write-back's journal beside the store.
pub(crate) fn require_room_to_rewrite(store: &Path, work_dir: &Path, compact_bytes: u64) -> Result<()> {
    let device = |folder: &Path| std::fs::metadata(folder).map(|found| found.dev()).in_file(folder);
    let home = folder_of(store);
    if device(home)? == device(work_dir)? {
        return require_room(home, needed_to_rewrite(compact_bytes))
            .map_err(|error| error.with_remedy(Remedy::FreeSpaceOrMoveWork));
    }
    [home, work_dir].into_iter().try_for_each(|folder| require_room(folder, with_margin(compact_bytes)))
}

pub(crate) fn require_room(folder: &Path, bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(folder).map_err(std::io::Error::from).in_file(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if free >= bytes {
        return Ok(());
    }
    let [needed, free] = [bytes, free].map(|bytes| format!("{:.1} MB", bytes as f64 / 1e6));
    let message = format!(
        "too little free space in {}: {needed} is needed and {free} is free; nothing was changed",
        folder.display()
    );
    Err(Error::classified(ErrorKind::DiskFull, message))
}

fn with_margin(bytes: u64) -> u64 {
    (bytes as f64 * MARGIN) as u64
}
