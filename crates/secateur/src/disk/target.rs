//! Checks that an output path is free to be written.

use std::fs;
use std::path::Path;

use crate::error::{Error, ErrorKind, Result};
use crate::remedy::Remedy;

/// Fails if the target exists, unless it is a regular file and `overwrite` is set.
pub(crate) fn require_free(target: &Path, overwrite: bool) -> Result<()> {
    match fs::metadata(target) {
        Ok(found) if !found.is_file() => {
            Err(Error::invalid(format!("{} is not a regular file", target.display())).with_hint("choose another name"))
        }
        _ if !overwrite && fs::symlink_metadata(target).is_ok() => {
            Err(Error::new(ErrorKind::AlreadyExists, format!("{} exists; nothing was written", target.display()))
                .with_remedy(Remedy::RenameOrOverwrite))
        }
        _ => Ok(()),
    }
}
