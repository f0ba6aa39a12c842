//! Atomic file output: a file is written in a temporary folder and then renamed into place.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::disk::owner::inherit_owner;
use crate::disk::{folder_of, sync_folder};
use crate::error::{Error, ErrorKind, InFile, Result};

/// A private temporary folder beside the target, removed when dropped.
///
/// Its name is derived from the target's, so the next run can remove a folder that a killed process left behind.
#[derive(Debug)]
pub(crate) struct Draft {
    folder: PathBuf,
    _lock: File,
}

impl Draft {
    pub(crate) fn beside(target: &Path) -> Result<Self> {
        let folder = folder_for(target);
        let create = || -> Result<File> {
            clear(&folder)?;
            DirBuilder::new().mode(0o700).create(&folder)?;
            // Under sudo, give the folder to the user, who could otherwise not remove it if this process is killed.
            lock(&folder).inspect(|handle| inherit_owner(handle, &folder))
        };
        Ok(Self { _lock: create().in_file(target)?, folder })
    }

    /// Removes the draft folder that a killed process left for this target. A failure is only logged.
    pub(crate) fn clear_beside(target: &Path) {
        if let Err(error) = clear(&folder_for(target)) {
            tracing::info!("a draft of {} stays: {error}", target.display());
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// A new file that only its owner can read.
    pub(crate) fn create(&self, name: &str) -> Result<File> {
        Ok(OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(self.path(name))?)
    }

    /// Syncs the file `name` and renames it to `target`. Under sudo, the owner of the target's folder becomes its
    /// owner.
    pub(crate) fn publish(&self, name: &str, target: &Path, overwrite: bool) -> Result<()> {
        let publish = || {
            let written = File::open(self.path(name))?;
            inherit_owner(&written, target);
            written.sync_all()?;
            let file = tempfile::TempPath::try_from_path(self.path(name))?;
            if overwrite { file.persist(target) } else { file.persist_noclobber(target) }.map_err(io::Error::from)?;
            sync_folder(target)
        };
        publish().in_file(target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.folder) {
            tracing::warn!("{} could not be removed: {error}", self.folder.display());
        }
    }
}

fn folder_for(target: &Path) -> PathBuf {
    let name = blake3::hash(target.file_name().unwrap_or_default().as_encoded_bytes());
    folder_of(target).join(format!(".secateur-draft-{}", &name.to_hex()[..12]))
}

fn clear(folder: &Path) -> Result<()> {
    if fs::symlink_metadata(folder).is_ok() {
        let _nobody_is_using_it = lock(folder)?;
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

fn lock(folder: &Path) -> Result<File> {
    let handle = File::open(folder)?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::WouldBlock) => {
            Err(Error::new(ErrorKind::Busy, "another process is writing this file").with_hint("wait for it to finish"))
        }
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}
