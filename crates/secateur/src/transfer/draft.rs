//! Writing a file under another name and publishing it whole.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, InFile, Result};
use crate::store::{folder_of, sync_folder};

/// A private folder beside the target, removed when dropped. Its name is fixed, so a rerun clears what a kill left.
pub(super) struct Draft {
    folder: PathBuf,
    _lock: File,
}

impl Draft {
    pub(super) fn beside(target: &Path) -> Result<Self> {
        let folder = folder_for(target);
        let create = || -> Result<File> {
            clear(&folder)?;
            DirBuilder::new().mode(0o700).create(&folder)?;
            lock(&folder)
        };
        Ok(Self { _lock: create().in_file(target)?, folder })
    }

    /// Removes what a killed writer of this target left, if it can.
    pub(super) fn clear_beside(target: &Path) {
        if let Err(error) = clear(&folder_for(target)) {
            tracing::info!("a draft of {} stays: {error}", target.display());
        }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// A new file that only its owner can read.
    pub(super) fn create(&self, name: &str) -> Result<File> {
        Ok(OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(self.path(name))?)
    }

    /// Syncs a file of the draft and moves it to its place.
    pub(super) fn publish(&self, name: &str, target: &Path, overwrite: bool) -> Result<()> {
        let publish = || {
            File::open(self.path(name))?.sync_all()?;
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

/// Refuses an output that is the store or one of its side files, by any name, and one that exists unless `overwrite`.
pub(super) fn require_free(target: &Path, store: &Path, overwrite: bool) -> Result<()> {
    if belongs_to_store(target, store) {
        let message = format!("{} is the store or one of its side files; nothing was written", target.display());
        return Err(Error::invalid(message).with_hint("choose another name"));
    }
    match fs::metadata(target) {
        Ok(found) if !found.is_file() => {
            Err(Error::invalid(format!("{} is not a regular file", target.display())).with_hint("choose another name"))
        }
        _ if !overwrite && fs::symlink_metadata(target).is_ok() => {
            Err(Error::new(ErrorKind::AlreadyExists, format!("{} exists; nothing was written", target.display()))
                .with_hint("choose another name, or add --force to replace it"))
        }
        _ => Ok(()),
    }
}

fn belongs_to_store(target: &Path, store: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_side_file = |target: &Path, store: &Path| {
        let suffix = name(target).strip_prefix(&name(store)).map(str::to_owned);
        identity(folder_of(target)) == identity(folder_of(store))
            && suffix.is_some_and(|suffix| {
                ["", "-wal", "-shm", "-journal", ".cold"].contains(&suffix.as_str())
                    || suffix.ends_with(".lock")
                    || suffix.ends_with(".undo")
            })
    };
    identity(target).is_some_and(|found| Some(found) == identity(store))
        || is_side_file(target, store)
        || is_side_file(&real(target), &real(store))
}
