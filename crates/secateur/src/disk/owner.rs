//! Under sudo, gives new files to the owner of their folder. Hermes could not open them if they belonged to root.
//!
//! SQLite gives its `-wal`, `-shm` and `-journal` files the owner of the database by itself.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::Path;

use crate::disk::folder_of;

/// When running as root, gives a new file the user and group of the folder that `path`, its final name, is in.
///
/// This fails on a file system that has no owners or does not trust root. The error is only logged.
pub fn inherit_owner(file: &File, path: &Path) {
    let give = || {
        let folder = fs::metadata(folder_of(path))?;
        if folder.uid() == 0 { Ok(()) } else { fchown(file, Some(folder.uid()), Some(folder.gid())) }
    };
    if rustix::process::geteuid().is_root()
        && let Err(error) = give()
    {
        tracing::warn!("{} could not be given to the owner of its folder: {error}", path.display());
    }
}

/// Creates a folder and its missing parents, each private and [owned like its parent](inherit_owner).
pub fn create_folder(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent().filter(|parent| !parent.as_os_str().is_empty() && !parent.exists()) {
        create_folder(parent)?;
    }
    match DirBuilder::new().mode(0o700).create(path) {
        Ok(()) => File::open(path).map(|folder| inherit_owner(&folder, path)),
        Err(_) if path.is_dir() => Ok(()),
        Err(error) => Err(error),
    }
}
