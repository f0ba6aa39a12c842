//! The cold file: frozen sessions, compressed and checksummed, beside the store. See `docs/formats/cold-file.md`.

pub(crate) mod directory;
mod index;
pub(crate) mod inspect;
pub(crate) mod pairing;
mod record;
mod session;
mod temp_store;
#[cfg(test)]
mod tests;
mod words;
mod write;

use std::cell::OnceCell;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use index::{Entries, Root, Salvage};
pub(crate) use index::{Entry, Stamp};
use record::{Kind, Link};
pub use session::FrozenSession;
pub(crate) use session::{Frozen, Reading};
pub(crate) use write::ColdWriter;

use super::open::Access;
use crate::disk::{beside, suffix};
use crate::error::{Error, ErrorKind, InFile, Result};

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// The path of a store's cold file. If the store's path is a symbolic link, the file is beside its target, like
/// SQLite's own side files.
pub(crate) fn path_for(store: &Path) -> PathBuf {
    let real = store.is_symlink().then(|| store.canonicalize().ok()).flatten();
    beside(real.as_deref().unwrap_or(store), suffix::COLD)
}

/// An open cold file. A reader holds a shared lock on it, and a writer an exclusive one.
pub(crate) struct ColdFile {
    pub(crate) path: PathBuf,
    file: File,
    /// The root of the index and its link. `None` if the header or the root is damaged.
    root: Option<(Link, Root)>,
    /// Set once the index is found to be damaged: the error message, and the sessions that a scan recovered.
    salvage: OnceCell<(String, Salvage)>,
    /// The whole index, cached on first use.
    all: OnceCell<Entries>,
}

impl ColdFile {
    /// Opens the file, if there is one.
    pub(crate) fn open(path: &Path) -> Result<Option<Self>> {
        Self::open_for(path, Access::Read, LOCK_TIMEOUT)
    }

    /// As [`ColdFile::open`], but fails at once if a writer has the file.
    pub(crate) fn open_if_free(path: &Path) -> Result<Option<Self>> {
        Self::open_for(path, Access::Read, Duration::ZERO)
    }

    fn open_for(path: &Path, access: Access, patience: Duration) -> Result<Option<Self>> {
        let file = open_locked(path, access, patience);
        file.and_then(|file| file.map(|file| Self::read(path, file)).transpose()).in_file(path)
    }

    fn read(path: &Path, file: File) -> Result<Self> {
        let root = record::read_header(&file).and_then(|link| Ok((link, link.read_json(&file, Kind::Root)?)));
        let mut cold = Self { path: path.to_owned(), file, root: None, salvage: OnceCell::new(), all: OnceCell::new() };
        match root {
            Ok(root) => cold.root = Some(root),
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let mut start = [0; record::MAGIC.len()];
                let is_ours = cold.file.read_exact_at(&mut start, 0).is_ok() && start == *record::MAGIC;
                if cold.salvaged(&error)?.entries.is_empty() && !is_ours {
                    return Err(Error::new(ErrorKind::Damaged, "this is no cold file, or nothing of one is left")
                        .with_hint("move it away, and put back the cold file of a backup if there is one"));
                }
            }
            Err(error) => return Err(error),
        }
        Ok(cold)
    }

    fn salvaged(&self, cause: &Error) -> Result<&Salvage> {
        if let Some((_, salvage)) = self.salvage.get() {
            return Ok(salvage);
        }
        let salvage = Salvage::of(&self.file, self.root.as_ref().map(|(_, root)| root))?;
        Ok(&self.salvage.get_or_init(|| (cause.to_string(), salvage)).1)
    }

    /// The sessions whose id starts with `prefix`, in the order of their ids.
    pub(crate) fn entries(&self, prefix: &str) -> Result<Vec<Entry>> {
        let cause = match self.root.as_ref().map(|(_, root)| root.entries(&self.file, prefix)) {
            Some(Ok(entries)) => return Ok(entries.into_values().collect()),
            Some(Err(cause)) => cause,
            None => record::damaged("the index is lost"),
        };
        let all = self.salvaged(&cause).in_file(&self.path)?.entries.values();
        Ok(all.filter(|entry| entry.session.id.starts_with(prefix)).cloned().collect())
    }

    pub(crate) fn all_entries(&self) -> Result<&Entries> {
        if let Some(all) = self.all.get() {
            return Ok(all);
        }
        let all = self.entries("")?.into_iter().map(|entry| (entry.session.id.clone(), entry)).collect();
        Ok(self.all.get_or_init(|| all))
    }

    pub(crate) fn entry(&self, id: &str) -> Result<Option<Entry>> {
        match self.all.get() {
            Some(all) => Ok(all.get(id).cloned()),
            None => Ok(self.entries(id)?.into_iter().next().filter(|entry| entry.session.id == id)),
        }
    }

    /// The file's store token and generation. `None` if the header or the root is damaged.
    pub(crate) fn stamp(&self) -> Option<&Stamp> {
        self.root.as_ref().map(|(_, root)| &root.stamp)
    }

    /// Reads a session's manifest and runs `work` on it. Errors about damage get the session's id added.
    pub(crate) fn with<T>(&self, entry: &Entry, work: impl FnOnce(&Frozen<'_>) -> Result<T>) -> Result<T> {
        Frozen::read(&self.file, entry.manifest).and_then(|frozen| work(&frozen)).map_err(|error| match error.kind() {
            ErrorKind::Damaged => {
                error.at(format_args!("{}: session {:?} is damaged", self.path.display(), entry.session.id))
            }
            _ => error,
        })
    }

    /// Describes any damage to the file as a whole that has been found so far.
    pub(crate) fn damage(&self) -> Option<String> {
        let path = self.path.display();
        match self.salvage.get() {
            Some((cause, salvage)) => {
                let found = salvage.entries.len();
                Some(format!("{path} is damaged: {cause}; a search of the file found {found} of its sessions"))
            }
            None => self.has_remains().then(|| {
                format!("{path} holds remains of sessions lost to damage; thaw the others, then move the file away")
            }),
        }
    }

    fn has_remains(&self) -> bool {
        self.root.as_ref().is_some_and(|(_, root)| root.remains) || self.salvage.get().is_some_and(|(_, it)| it.remains)
    }

    /// Copies the file as it is, damage included.
    pub(crate) fn copy_to(&self, mut target: &File) -> Result<u64> {
        Ok(io::copy(&mut &self.file, &mut target)?)
    }
}

/// Opens and locks the file. A writer may replace or remove it while we wait, so each attempt opens the path again.
fn open_locked(path: &Path, access: Access, patience: Duration) -> Result<Option<File>> {
    let started = Instant::now();
    loop {
        match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => return Ok(None),
            Ok(found) if !found.is_file() => {
                return Err(Error::invalid("the cold file is not a regular file").with_hint("move it away"));
            }
            found => _ = found?,
        }
        let file = OpenOptions::new().read(true).write(access == Access::Write).open(path)?;
        let inode = file.metadata()?.ino();
        match if access == Access::Write { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) if fs::metadata(path).is_ok_and(|named| named.ino() == inode) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            _ if started.elapsed() >= patience => {
                return Err(Error::new(ErrorKind::Busy, "another process is using the cold file")
                    .with_hint("try again when its freeze, thaw, export or backup is done"));
            }
            _ => std::thread::sleep(Duration::from_millis(25)),
        }
    }
}
