//! Corruption checks that run before maintenance.
//!
//! A copy of a damaged store would look healthy and hide what was lost, and edits would spread the damage.

use std::path::Path;

use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::journal::wal_bytes;
use crate::engine::sqlite::schema::quoted;
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::remedy::Remedy;

/// Runs `quick_check` on every table. `between_tables` runs while no lock is held.
pub(crate) fn require_sound_pages(store: &Db, mut between_tables: impl FnMut() -> Result<()>) -> Result<()> {
    let mut listing = store.conn.prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage > 0")?;
    let tables: Vec<String> = listing.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    // Table by table, since a check of the whole file also tokenizes all text. `sqlite_schema` covers the free list.
    for table in tables.iter().map(String::as_str).chain(["sqlite_schema"]) {
        require_passes(store, "quick_check", table)?;
        between_tables()?;
    }
    Ok(())
}

/// Checks the pages before a checkpoint, unless the WAL is empty. If the store is damaged, the WAL may hold the only
/// good copy of some pages.
pub(crate) fn require_safe_to_fold_wal(path: &Path) -> Result<()> {
    match wal_bytes(path) {
        None | Some(0) => Ok(()),
        Some(_) => require_sound_pages(&Db::open(path)?, || Ok(())).in_file(path),
    }
}

/// Checks `messages` against its b-tree indexes. A row that is missing from an index would not be read with its
/// session, yet would be removed with it.
pub(crate) fn require_sound_message_indexes(store: &Db) -> Result<()> {
    require_passes(store, "integrity_check", "messages")
}

fn require_passes(store: &Db, check: &str, table: &str) -> Result<()> {
    let finding: String = store.conn.query_row(&format!("PRAGMA {check}({})", quoted(table)), [], |row| row.get(0))?;
    if finding != "ok" {
        let finding = finding.lines().find(|line| !line.starts_with("***")).unwrap_or_default();
        return Err(Error::new(
            ErrorKind::Damaged,
            format!("the table {table:?} is damaged ({finding}); nothing was changed"),
        )
        .with_remedy(Remedy::Check));
    }
    Ok(())
}
