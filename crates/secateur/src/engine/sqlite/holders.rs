//! Finding the other processes that have a store open. An idle connection may hold no lock, so locks alone cannot tell.

use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;

use crate::disk::identity;
use crate::error::{Error, ErrorKind, InFile, Result};

const SECOND_LOOK: Duration = Duration::from_millis(100);

/// Another process that has the store open.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// Its process id, or 0 if it cannot be seen from here.
    pub pid: u32,
    /// The start of its command line, or why it cannot be seen.
    pub command: String,
}

impl Holder {
    fn out_of_sight() -> Self {
        let command = "a process that cannot be seen from here, such as one in a container or of another user";
        Self { pid: 0, command: command.into() }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            0 => f.write_str(&self.command),
            pid => write!(f, "pid {pid} ({})", self.command),
        }
    }
}

/// The other processes that have this store open.
///
/// A process that is detected only by its lock has the process id 0. If the processes cannot be listed, the result also
/// has an entry with id 0, since any of them may have the store open.
pub fn holders(store: impl AsRef<Path>) -> Result<Vec<Holder>> {
    let store = store.as_ref();
    store.metadata().in_file(store)?;
    let mut found = look(store);
    // Look twice, because a child process briefly has its parent's files open between fork and exec.
    if !found.is_empty() {
        std::thread::sleep(SECOND_LOOK);
        let is_lasting = |holder: &Holder| found.iter().any(|earlier| earlier.pid == holder.pid || earlier.pid == 0);
        found = look(store).into_iter().filter(is_lasting).collect();
    }
    Ok(found)
}

/// Whether there are any [`holders`]. This is quick when one of them has a lock.
pub(crate) fn is_held(store: &Path) -> bool {
    is_locked(store) || !holders(store).is_ok_and(|found| found.is_empty())
}

/// Fails with [`ErrorKind::Held`], naming the holders.
pub(crate) fn require_no_holders(store: &Path) -> Result<()> {
    let found = holders(store)?;
    if found.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = found.iter().map(Holder::to_string).collect();
    let message = format!("{} is open in {}; nothing was changed", store.display(), names.join(" and "));
    Err(Error::new(ErrorKind::Held, message).with_hint("stop that process, and try again"))
}

fn look(store: &Path) -> Vec<Holder> {
    match scan(store) {
        Ok(found) if found.is_empty() && is_locked(store) => vec![Holder::out_of_sight()],
        Ok(found) => found,
        Err(error) => {
            let command = format!("another process for all we know, as the processes cannot be listed ({error})");
            vec![Holder { pid: 0, command }]
        }
    }
}

#[cfg(target_os = "linux")]
fn scan(store: &Path) -> io::Result<Vec<Holder>> {
    use std::fs;

    let wanted = identity(store)?;
    // This fails if `/proc` is not mounted. The empty folder would otherwise look as if there were no holders.
    let ourselves = fs::read_link("/proc/self")?;
    let holder = |process: fs::DirEntry| {
        let pid = process.file_name().to_str().filter(|&pid| Path::new(pid) != ourselves)?.parse().ok()?;
        descriptor_in(&process.path(), wanted)?;
        let command_line = fs::read(process.path().join("cmdline")).unwrap_or_default();
        let words = String::from_utf8_lossy(&command_line).replace(char::is_control, " ");
        Some(Holder { pid, command: words.trim().chars().take(80).collect() })
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(holder).collect())
}

/// A descriptor that the process has open on the file. `process` is its folder in `/proc`.
#[cfg(target_os = "linux")]
fn descriptor_in(process: &Path, file: (u64, u64)) -> Option<i32> {
    let mut open_files = std::fs::read_dir(process.join("fd")).ok()?.flatten();
    let found = open_files.find(|open| identity(&open.path()).is_ok_and(|found| found == file))?;
    found.file_name().to_str()?.parse().ok()
}

/// Whether another process has a lock on the file, as every connection in WAL mode has. This also detects processes in
/// other containers.
#[cfg(target_os = "linux")]
fn is_locked(store: &Path) -> bool {
    // Closing a descriptor of our own would drop this process's locks, so query the lock through one of SQLite's.
    let _keeps_it_open = crate::engine::sqlite::open::open_unread(store);
    let descriptor = identity(store).ok().and_then(|file| descriptor_in(Path::new("/proc/self"), file));
    descriptor.is_some_and(super::ffi::is_locked_by_another_process)
}

#[cfg(not(target_os = "linux"))]
fn scan(store: &Path) -> io::Result<Vec<Holder>> {
    let listing = std::process::Command::new("lsof").args(["-w", "-Fpc", "--"]).arg(store.canonicalize()?).output()?;
    // `lsof` also exits with 1 when it finds nothing, so only a message or a signal shows that it failed.
    if !listing.stderr.is_empty() || listing.status.code().is_none() {
        return Err(io::Error::other(format!("lsof failed: {}", String::from_utf8_lossy(&listing.stderr).trim())));
    }
    // Each process is two lines: `p` and its id, then `c` and its command.
    let text = String::from_utf8_lossy(&listing.stdout);
    let fields = |prefix: char| text.lines().filter_map(move |line| line.strip_prefix(prefix));
    let holder = |(pid, command): (&str, &str)| Some(Holder { pid: pid.parse().ok()?, command: command.to_owned() });
    Ok(fields('p').zip(fields('c')).filter_map(holder).filter(|it| it.pid != std::process::id()).collect())
}

/// A container on macOS is a virtual machine, whose locks the host does not see.
#[cfg(not(target_os = "linux"))]
fn is_locked(_: &Path) -> bool {
    false
}
