//! Changing a store's journal mode.

use std::path::Path;
use std::time::Duration;

use crate::disk::mount::shared_file_system;
use crate::engine::sqlite::db::{Db, DbWriter};
use crate::engine::sqlite::holders::{holders, require_no_holders};
use crate::engine::sqlite::journal::JournalMode;
use crate::engine::sqlite::trigram::remember_foreign_writer;
use crate::engine::sqlite::work::soundness::require_safe_to_fold_wal;
use crate::error::{Error, ErrorKind, InFile, Result};

/// Switches a store that nobody has open to this journal mode, and returns the mode that it had.
///
/// With `force` it goes ahead if holders can neither be seen nor ruled out. SQLite's own locks still apply.
pub fn set_journal_mode(path: impl AsRef<Path>, mode: JournalMode, force: bool) -> Result<JournalMode> {
    let path = path.as_ref();
    let earlier = Db::open(path)?.journal_mode()?;
    if earlier == mode {
        return Ok(earlier);
    }
    if let Some(file_system) = shared_file_system(path).filter(|_| mode == JournalMode::Wal) {
        let message = format!("{} is on a shared mount ({file_system}), where a WAL corrupts it", path.display());
        return Err(Error::new(ErrorKind::Unsupported, message).with_hint("move it to a local disk first"));
    }
    if !force || holders(path)?.iter().any(|holder| holder.pid != 0) {
        require_no_holders(path)?;
    }
    require_safe_to_fold_wal(path)?;
    let mut store = DbWriter::open(path)?;
    store.set_busy_timeout(Duration::ZERO)?;
    // The switch writes our SQLite's version into the header.
    store.write(|tx| remember_foreign_writer(&tx.conn)).in_file(path)?;
    store.conn.execute_batch(&format!("PRAGMA journal_mode = {mode}")).in_file(path)?;
    match store.journal_mode()? == mode {
        true => Ok(earlier),
        false => Err(Error::new(ErrorKind::Unsupported, format!("SQLite kept {} in {earlier} mode", path.display()))
            .with_hint("check that its folder is writable and on a local disk")),
    }
}
