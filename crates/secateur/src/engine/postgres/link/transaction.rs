//! A transaction whose writes wait in a queue, and travel with the next query or with the commit.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use tokio_postgres::Row;

use super::failure::{Cause, Failure};
use super::pool::{Loan, Pool};
use super::settings::Purpose;
use super::statement::Statement;
use crate::error::{Error, ErrorKind, Result};

const MOST_QUEUED: usize = 200;
/// The server ends a write transaction whose client is silent for this long, and so frees its sessions.
const IDLE_WRITER_LIMIT: Duration = Duration::from_secs(45);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long one call goes on trying after failures that may pass.
pub(crate) struct Patience<'a> {
    pool: &'a Arc<Pool>,
    /// How long to wait for a lock or a free connection.
    busy_timeout: Duration,
    first_failure: Cell<Option<Instant>>,
}

impl<'a> Patience<'a> {
    pub(crate) fn new(pool: &'a Arc<Pool>, busy_timeout: Duration) -> Self {
        Self { pool, busy_timeout, first_failure: Cell::new(None) }
    }

    /// Whether to try again. If so, it has paused first, for longer the longer the trouble has lasted.
    pub(crate) fn allows_retry(&self, cause: Cause) -> bool {
        let limit = match cause {
            Cause::Lost if self.pool.has_connected() => self.pool.settings.reconnect_timeout,
            Cause::Collision => self.busy_timeout,
            Cause::Lost | Cause::Lasting => return false,
        };
        let Some(since) = self.first_failure.get() else {
            self.first_failure.set(Some(Instant::now()));
            return true;
        };
        let may_go_on = since.elapsed() < limit;
        if may_go_on {
            thread::sleep(since.elapsed().min(LONGEST_PAUSE).mul_f64(fastrand::f64()));
        }
        may_go_on
    }
}

/// It is rolled back unless it is committed.
pub(crate) struct Transaction<'a> {
    patience: &'a Patience<'a>,
    purpose: Purpose,
    /// `None` until the first statement has been sent, and after the connection has been lost.
    loan: RefCell<Option<Loan>>,
    queued: RefCell<Vec<Statement>>,
    /// Once this is set, nothing more is sent.
    failed: Cell<Option<Cause>>,
}

impl<'a> Transaction<'a> {
    pub(crate) fn begin(patience: &'a Patience<'a>, purpose: Purpose) -> Self {
        Self { patience, purpose, loan: RefCell::default(), queued: RefCell::default(), failed: Cell::new(None) }
    }

    pub(crate) fn failed(&self) -> Option<Cause> {
        self.failed.get()
    }

    /// Gives up the transaction because another has changed what it had read.
    pub(crate) fn collided(&self) -> Error {
        self.failed.set(Some(Cause::Collision));
        Error::new(ErrorKind::Busy, "other clients kept changing the same sessions").with_hint("try again")
    }

    pub(crate) fn queue(&self, statement: Statement) -> Result<()> {
        self.queued.borrow_mut().push(statement);
        if self.queued.borrow().len() < MOST_QUEUED { Ok(()) } else { self.flush() }
    }

    /// Sends the queue now, to free its memory.
    pub(crate) fn flush(&self) -> Result<()> {
        let last = self.queued.borrow_mut().pop();
        last.map_or(Ok(()), |last| self.query(last).map(drop))
    }

    pub(crate) fn query(&self, statement: Statement) -> Result<Vec<Row>> {
        let place = self.patience.pool.settings.shown.display();
        if self.failed().is_some() {
            return Err(Error::new(ErrorKind::Unavailable, "the transaction has failed").at(place));
        }
        let mut statements = self.queued.take();
        statements.push(statement);
        let answer = match self.loan.take() {
            Some(loan) => self.exchange(loan, &statements),
            None => self.start(statements),
        };
        answer.map_err(|Failure { cause, error }| {
            self.failed.set(Some(cause));
            error.at(place)
        })
    }

    pub(crate) fn commit(&self) -> Result<()> {
        self.query(Statement::script("COMMIT"))?;
        self.loan.take().into_iter().for_each(Loan::give_back);
        Ok(())
    }

    /// Nothing has been read yet, so if the connection turns out to be dead, another can take its place unnoticed.
    fn start(&self, mut statements: Vec<Statement>) -> Result<Vec<Row>, Failure> {
        statements.insert(0, Statement::script(""));
        loop {
            let answer = self.patience.pool.lend(self.patience.busy_timeout).and_then(|loan| {
                statements[0].sql = self.opening(loan.connection.commits_lazily);
                self.exchange(loan, &statements)
            });
            match answer {
                Err(Failure { cause: Cause::Lost, error }) if self.patience.allows_retry(Cause::Lost) => {
                    tracing::info!("connecting again: {error}");
                }
                answer => return answer,
            }
        }
    }

    fn opening(&self, commits_lazily: bool) -> String {
        if self.purpose == Purpose::Reading {
            return "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".into();
        }
        // The wait for a lock must end first, or it would look like a dead connection.
        let lock_timeout = self.patience.busy_timeout.min(self.patience.pool.settings.reply_timeout / 2);
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {};
             SET LOCAL idle_in_transaction_session_timeout = {}{}",
            lock_timeout.as_millis().clamp(1, i32::MAX as u128),
            IDLE_WRITER_LIMIT.as_millis(),
            if commits_lazily { "; SET LOCAL synchronous_commit = on" } else { "" }
        )
    }

    fn exchange(&self, loan: Loan, statements: &[Statement]) -> Result<Vec<Row>, Failure> {
        let pool = self.patience.pool;
        let answer = loan.connection.exchange(statements, &pool.settings);
        match &answer {
            Err(Failure { cause: Cause::Lost, .. }) => pool.close_idle(),
            _ => drop(self.loan.replace(Some(loan))),
        }
        answer
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if let Some(loan) = self.loan.take()
            && loan.connection.exchange(&[Statement::script("ROLLBACK")], &self.patience.pool.settings).is_ok()
        {
            loan.give_back();
        }
    }
}
