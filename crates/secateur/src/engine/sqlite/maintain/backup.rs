//! Backing up a store and its cold file. The copy is consistent, compacted and checked.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use rusqlite::types::ValueRef;
use serde::Serialize;

use crate::disk::suffix::{COLD, COMPANIONS, OF_SQLITE};
use crate::disk::target::require_free;
use crate::disk::{Draft, beside, folder_of, remove_if_there};
use crate::engine::sqlite::cold;
use crate::engine::sqlite::cold::directory::{Directory, Overlap};
use crate::engine::sqlite::cold::pairing::{self};
use crate::engine::sqlite::cold::{ColdFile, inspect};
use crate::engine::sqlite::db::{Db, DbWriter};
use crate::engine::sqlite::holders::require_no_holders;
use crate::engine::sqlite::maintain::contents;
use crate::engine::sqlite::output::require_safe_backup;
use crate::engine::sqlite::work::space;
use crate::error::{Error, ErrorKind, Failure, InFile, Result};
use crate::progress::{Progress, step};
use crate::remedy::Remedy;
use crate::tidy_log::Contents;

/// What a backup wrote.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BackupReport {
    /// The copy of the store.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub file: PathBuf,
    /// The copy of the cold file, if the store has one.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub cold_file: Option<PathBuf>,
    /// The combined size of the two copies.
    pub bytes: u64,
    /// Damage in the cold file, and frozen sessions that are missing from it. The file is copied regardless.
    pub failures: Vec<Failure>,
}

pub(crate) fn backup(store: &Db, out: &Path, overwrite: bool, progress: &dyn Progress) -> Result<BackupReport> {
    back_up_with(store, out, overwrite, progress, |draft| copy_checked(store, draft, None, progress).map(drop))
}

/// Makes a new backup, and counts its sessions and messages. `None` if reading the store takes longer than `limit`.
pub(crate) fn backup_within(
    store: &Db,
    file: &Path,
    limit: Option<Duration>,
    progress: &dyn Progress,
) -> Result<Option<(BackupReport, Contents)>> {
    let mut counted = Contents::default();
    let copy =
        |draft: &Draft| contents::count(store, &*copy_checked(store, draft, limit, progress)?).map(|it| counted = it);
    match back_up_with(store, file, false, progress, copy) {
        Err(error) if error.kind() == ErrorKind::Interrupted && !progress.cancelled() => Ok(None),
        report => Ok(Some((report?, counted))),
    }
}

/// Removes a backup with its cold file, unless it is open or may have the last copy of a frozen session.
pub(crate) fn remove_backup(store: &Db, file: &Path) -> Result<()> {
    require_no_holders(file)?;
    require_no_last_copy(store, file, ColdFile::open(&cold::path_for(store.path()))?.as_ref(), &[])?;
    [""].iter().chain(&COMPANIONS).try_for_each(|suffix| remove_if_there(&beside(file, suffix)))
}

fn back_up_with(
    store: &Db,
    out: &Path,
    overwrite: bool,
    progress: &dyn Progress,
    copy: impl FnOnce(&Draft) -> Result<()>,
) -> Result<BackupReport> {
    let file = if out.is_dir() { out.join(store.path().file_name().unwrap_or_default()) } else { out.to_owned() };
    let cold_file = beside(&file, COLD);
    let others = OF_SQLITE.map(|suffix| beside(&file, suffix));
    require_safe_backup(&file, store.path())?;
    [&file, &cold_file].into_iter().chain(&others).try_for_each(|path| require_free(path, overwrite))?;
    if file.exists() {
        require_no_holders(&file).map_err(|error| error.with_hint("close that program, or choose another name"))?;
    }
    let draft = Draft::beside(&file)?;
    let cold_path = cold::path_for(store.path());
    // Keep the cold file locked while the store is copied, so that no session is frozen or thawed meanwhile.
    let cold = ColdFile::open(&cold_path)?;
    space::require_room(
        folder_of(&file),
        space::bytes_in_use(store)? + fs::metadata(&cold_path).map_or(0, |it| it.len()),
    )?;
    copy(&draft).map_err(|error| error.at(format_args!("{} was not written", file.display())))?;

    let mut report = BackupReport { bytes: fs::metadata(draft.path("store"))?.len(), ..BackupReport::default() };
    // If there was no cold file, a freeze may have created one while the store was being copied.
    let cold = cold.map_or_else(|| ColdFile::open(&cold_path), |cold| Ok(Some(cold)))?;
    if let Some(cold) = &cold {
        report.bytes += cold.copy_to(&draft.create("cold")?).in_file(&cold_file)?;
        if let Some(mut copy) = ColdFile::open(&draft.path("cold"))? {
            copy.path.clone_from(&cold_file);
            report.failures = inspect::verify(&copy, progress)?;
        }
    }
    report.failures.extend(pairing::faults(store, cold.as_ref())?.missing.iter().map(Failure::general));
    if file.exists() || cold_file.exists() {
        require_no_last_copy(store, &file, cold.as_ref(), &report.failures)?;
    }
    if cold.is_some() {
        draft.publish("cold", &cold_file, overwrite)?;
        report.cold_file = Some(cold_file.clone());
    }
    // Remove the old backup's WAL and journal, or SQLite would replay them into the new file.
    others.iter().try_for_each(|path| remove_if_there(path))?;
    draft.publish("store", &file, overwrite)?;
    if report.cold_file.is_none() {
        remove_if_there(&cold_file)?;
    }
    Ok(BackupReport { file, ..report })
}

/// Refuses to replace a backup that may have the last copy of a frozen session.
fn require_no_last_copy(store: &Db, backup: &Path, cold: Option<&ColdFile>, faults: &[Failure]) -> Result<()> {
    let refusal = |why: &str| {
        let message = format!("{} may have the last copy of a frozen session, so it stays: {why}", backup.display());
        Error::new(ErrorKind::AlreadyExists, message).with_hint("back up under another name; then see to the cold file")
    };
    if let Some(fault) = faults.first() {
        return Err(refusal(&fault.error));
    }
    let earlier = match ColdFile::open(&beside(backup, COLD)) {
        Ok(Some(earlier)) => earlier,
        Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
        _ => return Ok(()),
    };
    if pairing::supersedes(store, cold, &earlier)? {
        return Ok(());
    }
    let beside_store = Directory::with_cold(store, Some(&earlier));
    for entry in earlier.all_entries()?.values() {
        let now = cold.map(|cold| cold.entry(&entry.session.id)).transpose()?.flatten();
        let is_still_frozen = now.is_some_and(|now| now.session.frozen_at == entry.session.frozen_at);
        if !is_still_frozen && beside_store.identity(entry)?.overlap != Overlap::Everything {
            return Err(refusal(&format!("its cold file has session {:?}, and this store does not", entry.session.id)));
        }
    }
    Ok(())
}

fn copy_checked(store: &Db, draft: &Draft, limit: Option<Duration>, progress: &dyn Progress) -> Result<DbWriter> {
    let path = std::path::absolute(draft.path("store"))?;
    progress.stage("Copying the store", None);
    drop(draft.create("store")?);
    let at_nul = store.settle_trigram()?;
    let interrupter = store.conn.get_interrupt_handle();
    thread::scope(|scope| {
        let (_while_copying, copied) = mpsc::channel::<()>();
        scope.spawn(move || {
            if limit.is_some_and(|limit| copied.recv_timeout(limit) == Err(RecvTimeoutError::Timeout)) {
                interrupter.interrupt();
            }
        });
        store.conn.execute("VACUUM INTO ?1", [ValueRef::Text(path.as_os_str().as_encoded_bytes())])
    })?;
    step(progress, 0)?;

    progress.stage("Checking the copy", None);
    let copy = DbWriter::open(&path)?;
    copy.use_trigram(at_nul);
    let finding: String = copy.conn.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if finding != "ok" {
        return Err(
            Error::new(ErrorKind::Damaged, format!("the copy fails its check: {finding}")).with_remedy(Remedy::Check)
        );
    }
    copy.conn.pragma_update(None, "journal_mode", store.journal_mode()?.to_string())?;
    step(progress, 0).map(|()| copy)
}
