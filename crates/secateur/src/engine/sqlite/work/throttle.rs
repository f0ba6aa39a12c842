//! Throttling writes while Hermes is running: short transactions, with pauses in which Hermes can write.

use std::time::{Duration, Instant};

use crate::engine::sqlite::db::{DbWriter, Tx};
use crate::engine::sqlite::journal::JournalMode;
use crate::error::{Error, ErrorKind, Result};
use crate::progress::Progress;

/// How long consecutive transactions may run before we pause for other writers.
const BURST: Duration = Duration::from_millis(150);
/// SQLite's busy handler sleeps for up to 100 ms, so a waiting writer is sure to wake in this gap.
const GAP: Duration = Duration::from_millis(120);

/// Without a WAL, a reader keeps writers from committing.
pub(crate) fn reads_block_writers(store: &DbWriter) -> Result<bool> {
    Ok(store.journal_mode()? != JournalMode::Wal)
}

pub(crate) struct Throttle<'a> {
    progress: &'a dyn Progress,
    burst_started: Instant,
}

impl<'a> Throttle<'a> {
    pub(crate) fn new(progress: &'a dyn Progress) -> Self {
        Self { progress, burst_started: Instant::now() }
    }

    fn pause_after(&mut self, burst: Duration) {
        if self.burst_started.elapsed() >= burst {
            std::thread::sleep(GAP);
            self.burst_started = Instant::now();
        }
    }

    /// Call between long reads. Pauses when due if the store has no WAL, since our reads then block writers.
    pub(crate) fn let_writers_commit(&mut self, store: &DbWriter) -> Result<()> {
        if reads_block_writers(store)? {
            self.pause_after(BURST);
        }
        Ok(())
    }

    /// Runs one transaction, pausing first if [`BURST`] has passed since the last pause.
    pub(crate) fn write<T>(&mut self, store: &mut DbWriter, work: impl FnMut(&Tx<'_>) -> Result<T>) -> Result<T> {
        self.write_in_bursts_of(BURST, store, work)
    }

    pub(super) fn write_in_bursts_of<T>(
        &mut self,
        burst: Duration,
        store: &mut DbWriter,
        work: impl FnMut(&Tx<'_>) -> Result<T>,
    ) -> Result<T> {
        self.pause_after(burst);
        if self.progress.cancelled() {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted between two steps; the store is sound")
                .with_hint("run it again to finish"));
        }
        store.write(work)
    }
}
