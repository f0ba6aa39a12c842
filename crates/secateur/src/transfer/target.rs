//! Whether an output may be written where the user asked for it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::disk::folder_of;
use crate::error::{Error, ErrorKind, Result};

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
