//! Repairs to `sqlite_schema` itself, and the backup that is made before them.

use std::path::{Path, PathBuf};

use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, TransactionBehavior};

use crate::disk::{Draft, beside, folder_of};
use crate::engine::sqlite::derived::{self};
use crate::engine::sqlite::holders::is_held;
use crate::engine::sqlite::journal::remove_wal_on_close;
use crate::engine::sqlite::open::{Access, connect};
use crate::engine::sqlite::trigram;
use crate::engine::sqlite::work::space;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::random_hex;
use crate::progress::{Progress, step};

const PAGES_PER_STEP: i32 = 4096;

/// Copies the store page by page, which works even if its schema is unreadable. The copy is named like Hermes's own
/// backups of a malformed store.
pub(super) fn back_up(path: &Path, progress: &dyn Progress) -> Result<PathBuf> {
    let draft = Draft::beside(&beside(path, ".malformed-backup"))?;
    space::require_room(folder_of(path), space::bytes_on_disk(path)?)?;
    progress.stage("Backing up the store", None);
    draft.create("store")?;
    copy_pages(&connect(path, Access::Read)?, connect(&draft.path("store"), Access::Write)?, progress)?;
    let time = jiff::ZonedDateTime::now().strftime("%Y%m%d_%H%M%S").to_string();
    let backup = beside(path, &format!(".malformed-backup-{time}_{}", &random_hex()[..4]));
    draft.publish("store", &backup, false).map(|()| backup)
}

fn copy_pages(store: &Connection, mut copy: Connection, progress: &dyn Progress) -> Result<()> {
    copy.execute_batch("PRAGMA journal_mode = OFF")?;
    let backup = Backup::new(store, &mut copy)?;
    loop {
        match backup.step(PAGES_PER_STEP)? {
            StepResult::Done => return Ok(()),
            StepResult::More => step(progress, 1)?,
            _ => return Err(Error::new(ErrorKind::Busy, "another process locked the store during its backup")),
        }
    }
}

/// Deletes duplicate entries from `sqlite_schema`. It keeps the first of each, which is the one that SQLite loads.
pub(super) fn remove_duplicates(path: &Path) -> Result<()> {
    let mut conn = connect(path, Access::Write)?;
    conn.execute_batch("PRAGMA writable_schema = ON")?;
    let tx = conn.transaction_with_behavior(TransactionBehavior::Immediate)?;
    trigram::remember_foreign_writer(&tx)?;
    for duplicate in derived::duplicates(&tx)? {
        let delete = "DELETE FROM sqlite_schema WHERE type = ?1 AND name = ?2 AND rowid != ?3";
        tx.execute(delete, (duplicate.kind, duplicate.name, duplicate.first_entry))?;
    }
    tx.commit()?;
    remove_wal_on_close(&conn, !is_held(path))
}
