//! A thread pool in which one failure or a Ctrl-C stops all jobs, even in the middle of a long SQL statement.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use rusqlite::Connection;

use crate::engine::sqlite::db::Db;
use crate::error::{Error, ErrorKind, Result};
use crate::progress::{Progress, step};

/// Each thread costs a page cache and an index buffer, and more threads would only wait for the disk.
const MAX_THREADS: usize = 4;
const POLL: Duration = Duration::from_millis(50);

pub(crate) type Job<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Pool(Arc<Signals>);

#[derive(Debug, Default)]
struct Signals {
    stop: AtomicBool,
    steps: AtomicU64,
}

impl Pool {
    pub(crate) fn threads() -> usize {
        thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
    }

    /// Makes this connection's statements fail once the pool has been told to stop.
    pub(crate) fn enlist(&self, conn: &mut Connection) -> Result<()> {
        let pool = self.clone();
        Ok(conn.progress_handler(1000, Some(move || pool.cancelled()))?)
    }

    /// Runs `work` on each item in parallel. Each thread gets a connection from `open`. Results keep the items' order.
    pub(crate) fn map<I: Sync, T: Send>(
        &self,
        progress: &dyn Progress,
        items: &[I],
        open: impl Fn() -> Result<Db> + Sync,
        work: impl Fn(&Db, &I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let (next, mut shares) = (AtomicUsize::new(0), Vec::from_iter((0..Self::threads()).map(|_| Vec::new())));
        let take_next = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&at| at < items.len());
        let fill = |share: &mut Vec<(usize, T)>| {
            let store = open()?;
            while let Some(at) = take_next() {
                share.push((at, work(&store, &items[at])?));
            }
            Ok(())
        };
        self.run(progress, shares.iter_mut().map(|share| Box::new(|| fill(share)) as Job<'_>).collect())?;
        let mut results = Vec::from_iter(shares.into_iter().flatten());
        results.sort_by_key(|(at, _)| *at);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Starts the jobs in order and returns the first error. Progress that they report to the pool goes to `progress`.
    pub(crate) fn run(&self, progress: &dyn Progress, jobs: Vec<Job<'_>>) -> Result<()> {
        let threads = Self::threads().min(jobs.len());
        let waiting = Mutex::new(jobs.into_iter());
        let next_job = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next().filter(|_| !self.cancelled());
        let (report, outcomes) = mpsc::channel();
        thread::scope(|scope| {
            for report in std::iter::repeat_n(report, threads) {
                scope.spawn(move || std::iter::from_fn(next_job).try_for_each(|job| report.send(job())));
            }
            let mut outcome = Ok(());
            loop {
                let finished = outcomes.recv_timeout(POLL);
                let all_done = matches!(finished, Err(mpsc::RecvTimeoutError::Disconnected));
                let counted = step(progress, self.0.steps.swap(0, Ordering::Relaxed));
                outcome = outcome.and(finished.unwrap_or(Ok(()))).and(counted);
                self.0.stop.store(outcome.is_err(), Ordering::Relaxed);
                if all_done {
                    return outcome;
                }
            }
        })
        .map_err(unchanged_if_interrupted)
    }
}

impl Progress for Pool {
    fn advance(&self, steps: u64) {
        self.0.steps.fetch_add(steps, Ordering::Relaxed);
    }

    fn cancelled(&self) -> bool {
        self.0.stop.load(Ordering::Relaxed)
    }
}

/// Rewords an interruption to say that the store is unchanged. Only for work that commits nothing until its last step.
pub(crate) fn unchanged_if_interrupted(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Interrupted => Error::new(ErrorKind::Interrupted, "interrupted; the store is unchanged")
            .with_hint("run it again to start over"),
        _ => error,
    }
}
