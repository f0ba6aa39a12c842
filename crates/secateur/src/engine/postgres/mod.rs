//! A PostgreSQL database as an [`Engine`].
//!
//! A write locks the rows of its sessions, and nothing else. Each session numbers its own messages.

mod held;
mod inspect;
mod link;
mod packed;
mod reader;
mod rows;
mod schema;
mod search;
mod sessions;
mod words;
mod writer;

use std::cell::Cell;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use held::Evidence;
pub(crate) use inspect::Usage;
pub(crate) use link::Purpose;
pub use link::is_url;
use link::{Cause, Patience, Pool, Settings, Transaction};
use reader::View;

use crate::engine::check::CheckReport;
use crate::engine::leftovers::{Belongings, Leftovers, Trace, TraceKind};
use crate::engine::query::{Reach, Scope};
use crate::engine::{Engine, Reader, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::progress::Progress;

#[derive(Clone)]
pub(crate) struct Postgres {
    pool: Arc<Pool>,
    busy_timeout: Cell<Duration>,
}

impl Postgres {
    pub(crate) fn connect(url: &str, purpose: Purpose) -> Result<Self> {
        let pool = Arc::new(Pool::new(Settings::read(url, purpose)?));
        let server = Self { pool, busy_timeout: Cell::new(Duration::from_secs(60)) };
        let prepare = |view: &View<'_>| schema::prepare(view.tx, &server.pool.settings);
        match purpose {
            Purpose::Reading => server.snapshot(prepare)?,
            Purpose::Writing => server.commit_once(prepare)?,
        }
        Ok(server)
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        self.snapshot(|view| inspect::usage(view, &self.pool.settings.schema))
    }

    pub(crate) fn check(&self, progress: &dyn Progress) -> Result<CheckReport> {
        self.snapshot(|view| inspect::check(view, progress))
    }

    fn snapshot<T>(&self, work: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        let patience = Patience::new(&self.pool, self.busy_timeout.get());
        let tx = Transaction::begin(&patience, Purpose::Reading);
        work(&View::new(&tx, 0))
    }

    /// Runs `work` until it has been committed exactly once, across collisions and lost connections.
    fn commit_once(&self, mut work: impl FnMut(&View<'_>) -> Result<()>) -> Result<()> {
        let patience = Patience::new(&self.pool, self.busy_timeout.get());
        // `fastrand` would repeat its numbers in a forked process.
        let token = uuid::Uuid::new_v4().as_u64_pair().1.cast_signed();
        // The attempts whose commit got no answer.
        let mut in_doubt: Vec<Evidence> = Vec::new();
        loop {
            let tx = Transaction::begin(&patience, Purpose::Writing);
            let view = View::new(&tx, token);
            let mut is_settled = false;
            let mut attempt = || {
                let is_done =
                    in_doubt.iter().try_fold(false, |done, it| Ok::<_, Error>(done || view.held.was_committed(it)?))?;
                // A write that is done still commits its lock, and so waits until a synchronous standby has the write.
                if !is_done {
                    is_settled = true;
                    work(&view)?;
                    view.held.save()?;
                }
                tx.commit().inspect_err(|_| {
                    if tx.failed() == Some(Cause::Lost) {
                        is_settled = false;
                        in_doubt.extend(view.held.evidence());
                    }
                })
            };
            let Err(error) = attempt() else { return Ok(()) };
            let cause = tx.failed();
            drop(view);
            drop(tx);
            if !cause.is_some_and(|cause| patience.allows_retry(cause)) {
                return Err(if in_doubt.is_empty() || is_settled { error } else { doubtful(error) });
            }
            tracing::info!("writing again: {error}");
        }
    }
}

fn doubtful(error: Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("{error}; the write may or may not have been committed"))
        .with_hint("read the session to find out; an append with a key can simply be repeated")
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.location()).finish()
    }
}

impl Engine for Postgres {
    fn location(&self) -> &Path {
        &self.pool.settings.shown
    }

    fn try_clone(&self) -> Result<Box<dyn Engine>> {
        Ok(Box::new(self.clone()))
    }

    fn set_busy_timeout(&self, timeout: Duration) -> Result<()> {
        self.busy_timeout.set(timeout);
        Ok(())
    }

    fn size_bytes(&self) -> Result<u64> {
        Ok(self.snapshot(|view| inspect::sizes(view, &self.pool.settings.schema))?.iter().map(|(_, bytes)| bytes).sum())
    }

    fn read(&self, _reach: Reach, work: &mut dyn FnMut(&dyn Reader) -> Result<()>) -> Result<()> {
        self.snapshot(|view| work(view))
    }

    fn write(&mut self, scope: Scope<'_>, work: &mut dyn FnMut(&dyn Writer) -> Result<()>) -> Result<()> {
        self.commit_once(|view| {
            match scope {
                Scope::Sessions(ids) => view.held.lock(ids)?,
                Scope::Related(ids, _) => view.held.lock_related(ids)?,
            }
            work(view)
        })
    }

    fn clean_up(&mut self, _belongings: &Belongings, _erase: bool, _progress: &dyn Progress) -> Result<Leftovers> {
        let message =
            "the server keeps deleted rows until it vacuums, and its WAL, replicas and backups may keep them longer";
        let trace = Trace { kind: TraceKind::Server, path: self.location().to_owned(), message: message.into() };
        Ok(Leftovers { removed_files: Vec::new(), traces: vec![trace] })
    }
}
