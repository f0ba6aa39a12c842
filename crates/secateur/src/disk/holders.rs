//! Finding the other processes that have a store open. An idle connection holds no lock, so locks cannot tell.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use crate::error::{Error, ErrorKind, InFile, Result};

const SECOND_LOOK: Duration = Duration::from_millis(100);

/// Another process that has the store open.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// Its process id.
    pub pid: u32,
    /// The start of its command line.
    pub command: String,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {} ({})", self.pid, self.command)
    }
}

/// The other processes that have this store open, as far as this user may see them.
pub fn holders(store: impl AsRef<Path>) -> Result<Vec<Holder>> {
    let mut found = scan(store.as_ref()).in_file(store.as_ref())?;
    found.retain(|holder| holder.pid != std::process::id());
    // A child has its parent's files open for a moment, between its fork and its exec.
    if !found.is_empty() {
        std::thread::sleep(SECOND_LOOK);
        let still = scan(store.as_ref()).in_file(store.as_ref())?;
        found = still.into_iter().filter(|holder| found.iter().any(|earlier| earlier.pid == holder.pid)).collect();
    }
    Ok(found)
}

/// Fails with [`ErrorKind::Held`], naming the holders. `hint` offers the caller's way round.
pub(crate) fn require_no_holders(store: &Path, hint: &str) -> Result<()> {
    let names: Vec<_> = holders(store)?.iter().map(Holder::to_string).collect();
    if names.is_empty() {
        return Ok(());
    }
    let message = format!("{} is open in {}; nothing was changed", store.display(), names.join(" and "));
    Err(Error::new(ErrorKind::Held, message).with_hint(hint))
}

#[cfg(target_os = "linux")]
fn scan(store: &Path) -> std::io::Result<Vec<Holder>> {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    let identity = |path: &Path| fs::metadata(path).map(|file| (file.dev(), file.ino()));
    let wanted = identity(store)?;
    let holder = |process: fs::DirEntry| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        let mut open_files = fs::read_dir(process.path().join("fd")).ok()?.flatten();
        open_files.find(|file| identity(&file.path()).is_ok_and(|found| found == wanted))?;
        let command_line = fs::read(process.path().join("cmdline")).unwrap_or_default();
        let words = String::from_utf8_lossy(&command_line).replace(char::is_control, " ");
        Some(Holder { pid, command: words.trim().chars().take(80).collect() })
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(holder).collect())
}

#[cfg(not(target_os = "linux"))]
fn scan(store: &Path) -> std::io::Result<Vec<Holder>> {
    // Each process is two lines: `p` and its id, then `c` and its command.
    let listing = std::process::Command::new("lsof").args(["-w", "-Fpc", "--"]).arg(store.canonicalize()?).output()?;
    let text = String::from_utf8_lossy(&listing.stdout);
    let fields = |prefix: char| text.lines().filter_map(move |line| line.strip_prefix(prefix));
    let holder = |(pid, command): (&str, &str)| Some(Holder { pid: pid.parse().ok()?, command: command.to_owned() });
    Ok(fields('p').zip(fields('c')).filter_map(holder).collect())
}
