//! macOS. A container there is a virtual machine, whose processes and locks the host does not see.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{self, Command};

use super::lsof;

pub(crate) fn processes_with(file: &Path) -> io::Result<Vec<(u32, String)>> {
    // The jobs of launchd and cron may not have this folder in their PATH.
    let listing = Command::new("/usr/sbin/lsof").args(lsof::FLAGS).arg(file.canonicalize()?).output()?;
    lsof::processes_in(&listing, process::id())
}

pub(crate) fn own_descriptor(_file: &Path) -> Option<i32> {
    None
}

/// A holder that names a pid namespace runs in a container.
pub(crate) fn shares_pids_with(namespace: Option<u64>) -> bool {
    namespace.is_none()
}

pub(crate) fn file_system(path: &Path) -> Option<String> {
    let name = rustix::fs::statfs(path).ok()?.f_fstypename;
    Some(name.iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte as u8)).collect())
}

/// macOS has no call for this.
pub(crate) fn forget_cached_pages(_file: &File) {}
