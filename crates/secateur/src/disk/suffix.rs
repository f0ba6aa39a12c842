//! What is added to a store's name to name the files that belong to it.

pub(crate) const WAL: &str = "-wal";
pub(crate) const SHM: &str = "-shm";
pub(crate) const JOURNAL: &str = "-journal";
pub(crate) const COLD: &str = ".cold";

/// The files that SQLite itself keeps beside a database.
pub(crate) const OF_SQLITE: [&str; 3] = [WAL, SHM, JOURNAL];
/// All files that are part of a store or a backup, besides the database.
pub(crate) const COMPANIONS: [&str; 4] = [WAL, SHM, JOURNAL, COLD];
