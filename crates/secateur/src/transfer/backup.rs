//! A consistent, compact, checked copy of a store and its cold file.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::types::ValueRef;
use serde::Serialize;

use super::cold::ColdFile;
use super::cold_record::{self, Mismatch};
use super::directory::{Directory, Overlap};
use super::target::require_free;
use super::{Failure, frozen};
use crate::disk::Draft;
use crate::disk::holders::require_no_holders;
use crate::disk::output::require_safe_backup;
use crate::disk::{beside, folder_of};
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::progress::{Progress, step};
use crate::store::{ReadOnlyStore, Store};
use crate::work::space;

const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// What a backup wrote.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BackupReport {
    /// The copy of the store.
    #[serde(serialize_with = "crate::maintain::serialize_paths")]
    pub file: PathBuf,
    /// The copy of the cold file, if the store has one.
    #[serde(serialize_with = "crate::maintain::serialize_paths")]
    pub cold_file: Option<PathBuf>,
    /// The size of both.
    pub bytes: u64,
    /// Damage in the cold file, which was copied all the same, and frozen sessions that it lacks.
    pub failures: Vec<Failure>,
}

impl ReadOnlyStore {
    /// Copies the store to `out`, or into it if it is a folder, and the cold file to beside that. Only the owner can
    /// read the copies.
    ///
    /// An earlier backup is not replaced, even with `overwrite`, while it may have the last copy of a frozen session.
    ///
    /// Others may go on writing meanwhile; if the store is not in WAL mode, their commits wait until it has been read.
    pub fn backup(&self, out: &Path, overwrite: bool, progress: &dyn Progress) -> Result<BackupReport> {
        let file = if out.is_dir() { out.join(self.path().file_name().unwrap_or_default()) } else { out.to_owned() };
        let cold_file = beside(&file, ".cold");
        let others = SIDE_FILES.map(|suffix| beside(&file, suffix));
        require_safe_backup(&file, self.path())?;
        [&file, &cold_file].into_iter().chain(&others).try_for_each(|path| require_free(path, overwrite))?;
        if file.exists() {
            require_no_holders(&file, "close that program, or choose another name")?;
        }
        let draft = Draft::beside(&file)?;
        // Held while the store is read, so that no session moves between the two meanwhile.
        let cold = ColdFile::open(&self.cold_path())?;
        space::require_room(
            folder_of(&file),
            space::bytes_in_use(self)? + fs::metadata(self.cold_path()).map_or(0, |it| it.len()),
        )?;
        self.copy_checked(&draft, progress)
            .map_err(|error| error.at(format_args!("{} was not written", file.display())))?;

        let mut report = BackupReport { bytes: fs::metadata(draft.path("store"))?.len(), ..BackupReport::default() };
        // A first freeze may have begun while the store was read.
        let cold = cold.map_or_else(|| ColdFile::open(&self.cold_path()), |cold| Ok(Some(cold)))?;
        if let Some(cold) = &cold {
            report.bytes += cold.copy_to(&draft.create("cold")?).in_file(&cold_file)?;
            if let Some(mut copy) = ColdFile::open(&draft.path("cold"))? {
                copy.path.clone_from(&cold_file);
                report.failures = frozen::verify(&copy, progress)?;
            }
        }
        let lacking = Mismatch { missing: Mismatch::between(self, cold.as_ref())?.missing, ..Mismatch::default() };
        report.failures.extend(lacking.errors(self).iter().map(Failure::general));
        if file.exists() || cold_file.exists() {
            self.require_no_last_copy(&file, cold.as_ref(), &report.failures)?;
        }
        if cold.is_some() {
            draft.publish("cold", &cold_file, overwrite)?;
            report.cold_file = Some(cold_file.clone());
        }
        // The log of the file that is being replaced would be replayed into the new one.
        others.iter().try_for_each(|path| remove_if_there(path))?;
        draft.publish("store", &file, overwrite)?;
        if report.cold_file.is_none() {
            remove_if_there(&cold_file)?;
        }
        Ok(BackupReport { file, ..report })
    }

    /// Refuses to replace a backup that may have the last copy of a frozen session.
    fn require_no_last_copy(&self, backup: &Path, cold: Option<&ColdFile>, faults: &[Failure]) -> Result<()> {
        let refusal = |why: &str| {
            let message =
                format!("{} may have the last copy of a frozen session, so it stays: {why}", backup.display());
            Error::new(ErrorKind::AlreadyExists, message)
                .with_hint("back up under another name; then see to the cold file")
        };
        if let Some(fault) = faults.first() {
            return Err(refusal(&fault.error));
        }
        let earlier = match ColdFile::open(&beside(backup, ".cold")) {
            Ok(Some(earlier)) => earlier,
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            _ => return Ok(()),
        };
        if cold_record::supersedes(self, cold, &earlier)? {
            return Ok(());
        }
        let beside_store = Directory::with_cold(self, Some(&earlier));
        for entry in earlier.all_entries()?.values() {
            let now = cold.map(|cold| cold.entry(&entry.session.id)).transpose()?.flatten();
            let is_still_frozen = now.is_some_and(|now| now.session.frozen_at == entry.session.frozen_at);
            if !is_still_frozen && beside_store.identity(entry)?.overlap != Overlap::Everything {
                return Err(refusal(&format!(
                    "its cold file has session {:?}, and this store does not",
                    entry.session.id
                )));
            }
        }
        Ok(())
    }

    fn copy_checked(&self, draft: &Draft, progress: &dyn Progress) -> Result<()> {
        let path = std::path::absolute(draft.path("store"))?;
        progress.stage("Copying the store", None);
        drop(draft.create("store")?);
        let at_nul = self.settle_trigram()?;
        self.conn.execute("VACUUM INTO ?1", [ValueRef::Text(path.as_os_str().as_encoded_bytes())])?;
        step(progress, 0)?;

        progress.stage("Checking the copy", None);
        let copy = Store::open(&path)?;
        copy.use_trigram(at_nul);
        let finding: String = copy.conn.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if finding != "ok" {
            return Err(Error::new(ErrorKind::Damaged, format!("the copy fails its check: {finding}")).with_hint(
                "`secateur sessions check` lists the damage; stop Hermes and copy the store's files as they are",
            ));
        }
        let journal_mode: String = self.conn.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        copy.conn.pragma_update(None, "journal_mode", journal_mode)?;
        step(progress, 0)
    }
}

fn remove_if_there(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).in_file(path),
        _ => Ok(()),
    }
}
