//! Finding the other processes that have a store open. An idle connection may hold no lock, so locks alone cannot tell.

use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;

use crate::error::{Error, ErrorKind, InFile, Result};
use crate::platform;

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

fn scan(store: &Path) -> io::Result<Vec<Holder>> {
    let holder = |(pid, command): (u32, String)| Holder {
        pid,
        command: command.replace(char::is_control, " ").trim().chars().take(80).collect(),
    };
    Ok(platform::processes_with(store)?.into_iter().map(holder).collect())
}

/// Whether another process has a lock on the file, as every connection in WAL mode has. This also detects processes in
/// other containers.
fn is_locked(store: &Path) -> bool {
    // Closing a descriptor of our own would drop this process's locks, so query the lock through one of SQLite's.
    let _keeps_it_open = crate::engine::sqlite::open::open_unread(store);
    platform::own_descriptor(store).is_some_and(super::ffi::is_locked_by_another_process)
}
