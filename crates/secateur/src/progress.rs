//! Progress reporting and cancellation for long operations.

use crate::error::{Error, ErrorKind, Result};

/// Receives the progress of a long operation, possibly from several threads. Pass `&()` to ignore it.
pub trait Progress: Sync {
    /// A stage begins, with the number of steps that it takes if that is known.
    fn stage(&self, _name: &str, _steps: Option<u64>) {}

    /// Reports that more steps of the current stage are done.
    fn advance(&self, _steps: u64) {}

    /// Return true to stop the work at the next safe point, with [`ErrorKind::Interrupted`].
    fn cancelled(&self) -> bool {
        false
    }
}

impl Progress for () {}

/// Reports steps as done, and fails if the caller has cancelled. Call it only where it is safe to stop.
pub(crate) fn step(progress: &dyn Progress, steps: u64) -> Result<()> {
    progress.advance(steps);
    if progress.cancelled() { Err(Error::new(ErrorKind::Interrupted, "interrupted")) } else { Ok(()) }
}
