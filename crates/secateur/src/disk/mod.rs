//! File system helpers: the names of side files, atomic output, file ownership and mount types.

mod draft;
pub(crate) mod mount;
pub(crate) mod owner;
pub(crate) mod path_json;
pub(crate) mod suffix;
pub(crate) mod target;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(crate) use draft::Draft;

use crate::error::{InFile, Result};

/// The path with a suffix added to its file name, as in `state.db-wal`.
pub(crate) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The device and inode, which are equal for all names of one file.
pub(crate) fn identity(path: &Path) -> std::io::Result<(u64, u64)> {
    path.metadata().map(|file| (file.dev(), file.ino()))
}

/// Makes the creation, renaming or removal of this file durable.
pub(crate) fn sync_folder(file: &Path) -> Result<()> {
    Ok(std::fs::File::open(folder_of(file))?.sync_all()?)
}

/// The removal is on disk when this returns, so that after a power cut an old WAL cannot be back beside a new file.
pub(crate) fn remove_if_there(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.in_file(path).and_then(|()| sync_folder(path)),
    }
}

/// `path` with `start`, the local time and `end` added to its name, and with a number too if that name is taken.
pub(crate) fn unused_name(path: &Path, start: &str, end: &str) -> PathBuf {
    let stem = format!("{start}{}", jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"));
    let mut name = beside(path, &format!("{stem}{end}"));
    for number in 2.. {
        if !name.exists() && suffix::COMPANIONS.iter().all(|suffix| !beside(&name, suffix).exists()) {
            break;
        }
        name = beside(path, &format!("{stem}-{number}{end}"));
    }
    name
}
