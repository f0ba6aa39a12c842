//! Atomically replacing the config file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use secateur::maintain::{create_folder, inherit_owner};

/// The temporary file. Its name is fixed, so that the next run removes what an interrupted one left.
const DRAFT: &str = ".secateur-config-draft";

/// The config file's path with symlinks resolved, and a lock on its folder that blocks concurrent edits by Secateur.
pub(super) struct Place {
    target: PathBuf,
    folder: PathBuf,
    lock: File,
}

impl Place {
    pub(super) fn lock(path: &Path) -> io::Result<Self> {
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().unwrap_or(&target).to_owned();
        create_folder(&folder)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        Ok(Self { target, folder, lock })
    }

    pub(super) fn replace(self, text: &str) -> io::Result<()> {
        if self.folder.join(DRAFT).exists() {
            fs::remove_file(self.folder.join(DRAFT))?;
        }
        let mut draft = tempfile::Builder::new().prefix(DRAFT).rand_bytes(0).tempfile_in(&self.folder)?;
        if let Ok(old) = fs::metadata(&self.target) {
            if old.permissions().readonly() {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            // Keep the owner. Under sudo, root would otherwise own the file, and Hermes could no longer read it.
            if draft.as_file().metadata()?.uid() != old.uid() {
                fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))?;
            }
            draft.as_file().set_permissions(old.permissions())?;
        } else {
            inherit_owner(draft.as_file(), &self.target);
        }
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&self.target)?;
        self.lock.sync_all()
    }
}
