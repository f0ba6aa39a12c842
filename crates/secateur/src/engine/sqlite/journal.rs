//! A store's journal mode, and when its WAL may be removed.
//!
//! By default, the last connection to close checkpoints the WAL and deletes it. SQLite decides from the file locks
//! whether a connection is the last, so a process that has lost its locks would go on writing to the deleted file. And
//! if the database is damaged, the WAL may hold the only good copy of some pages. Our connections therefore keep the
//! WAL unless `remove_wal_on_close` says otherwise.

use std::fmt;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::disk::mount::shared_file_system;
use crate::disk::{beside, suffix};
use crate::error::{Error, ErrorKind, Result};
use crate::remedy::Remedy;

/// How SQLite makes a store's commits atomic. Hermes sets it with `database.journal_mode`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum JournalMode {
    /// A write-ahead log: readers and a writer do not wait for each other.
    #[default]
    Wal,
    /// A rollback journal, which is also safe on a network or virtual machine's mount.
    Delete,
}

impl JournalMode {
    /// This mode, or [`Delete`](Self::Delete) if the path is on a shared mount, where a WAL corrupts a store.
    pub fn made_safe_for(self, store: &Path) -> Self {
        if shared_file_system(store).is_some() { Self::Delete } else { self }
    }
}

impl fmt::Display for JournalMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Wal => "wal",
            Self::Delete => "delete",
        })
    }
}

/// The size of the store's WAL, if it has one.
pub(crate) fn wal_bytes(store: &Path) -> Option<u64> {
    let store = store.canonicalize().unwrap_or_else(|_| store.to_owned());
    beside(&store, suffix::WAL).metadata().ok().map(|wal| wal.len())
}

/// Fails if the database is empty or missing but its WAL has data. SQLite would delete that WAL, or replay it into a
/// new database.
pub(crate) fn require_no_stranded_wal(store: &Path) -> Result<()> {
    let Some(bytes) = wal_bytes(store).filter(|&bytes| bytes > 0) else { return Ok(()) };
    let state = match store.metadata() {
        // SQLite treats a one-byte file as empty.
        Ok(found) if found.len() > 1 => return Ok(()),
        Ok(_) => "empty",
        Err(_) => "missing",
    };
    let message =
        format!("the store is {state}, but its -wal file has {bytes} bytes, which may hold its newest messages");
    Err(Error::new(ErrorKind::Damaged, message).with_remedy(Remedy::Recover))
}

pub(crate) fn remove_wal_on_close(conn: &Connection, remove: bool) -> Result<()> {
    Ok(conn.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !remove).map(drop)?)
}
