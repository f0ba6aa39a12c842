//! A consistent, compact, checked copy of a store and its cold file.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::types::ValueRef;
use serde::Serialize;

use super::cold::ColdFile;
use super::target::require_free;
use super::{Failure, frozen};
use crate::disk::Draft;
use crate::disk::holders::require_no_holders;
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
    pub file: PathBuf,
    /// The copy of the cold file, if the store has one.
    pub cold_file: Option<PathBuf>,
    /// The size of both.
    pub bytes: u64,
    /// Damage in the cold file, which was copied all the same.
    pub failures: Vec<Failure>,
}

impl ReadOnlyStore {
    /// Copies the store to `out`, or into it if it is a folder, and the cold file to beside that. Only the owner can
    /// read the copies.
    ///
    /// Others may go on writing meanwhile; if the store is not in WAL mode, their commits wait until it has been read.
    pub fn backup(&self, out: &Path, overwrite: bool, progress: &dyn Progress) -> Result<BackupReport> {
        let file = if out.is_dir() { out.join(self.path().file_name().unwrap_or_default()) } else { out.to_owned() };
        let cold_file = beside(&file, ".cold");
        let others = SIDE_FILES.map(|suffix| beside(&file, suffix));
        [&file, &cold_file]
            .into_iter()
            .chain(&others)
            .try_for_each(|path| require_free(path, self.path(), overwrite))?;
        if file.exists() {
            require_no_holders(&file, "close that program, or choose another name")?;
        }
        let draft = Draft::beside(&file)?;
        // Held while the store is read, so that no session moves between the two meanwhile.
        let cold = self.cold()?;
        space::require_room(
            folder_of(&file),
            space::bytes_in_use(self)? + fs::metadata(self.cold_path()).map_or(0, |it| it.len()),
        )?;
        self.copy_checked(&draft, progress)
            .map_err(|error| error.at(format_args!("{} was not written", file.display())))?;

        let mut report = BackupReport { bytes: fs::metadata(draft.path("store"))?.len(), ..BackupReport::default() };
        if let Some(cold) = cold.map_or_else(|| self.cold(), |cold| Ok(Some(cold)))? {
            report.bytes += cold.copy_to(&draft.create("cold")?).in_file(&cold_file)?;
            if let Some(mut copy) = ColdFile::open(&draft.path("cold"))? {
                copy.path.clone_from(&cold_file);
                report.failures = frozen::verify(&copy, progress)?;
            }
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
