//! A connection to a store: for reading, for writing, and inside a write transaction.

use std::cell::RefCell;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::cjk::{detach_cjk_index, warn_cjk_detached};
use super::open::{self, Access};
use crate::engine::query::StoreVersion;
use crate::engine::sqlite::holders::is_held;
use crate::engine::sqlite::journal::{JournalMode, remove_wal_on_close, wal_bytes};
use crate::engine::sqlite::schema::Schema;
use crate::engine::sqlite::trigram;
use crate::engine::sqlite::trigram::{AtNul, Trigram};
use crate::error::{ErrorKind, InFile, Result};

/// A connection that reads. Functions that change a store take a [`Tx`] or a [`DbWriter`] instead.
#[derive(Debug)]
pub(crate) struct Db {
    pub(super) conn: Connection,
    path: PathBuf,
    schema: RefCell<Option<Arc<Schema>>>,
    trigram: Trigram,
    /// A random number that tells this connection from any other.
    serial: u64,
    commits: u64,
}

/// A connection that may begin write transactions.
#[derive(Debug)]
pub(crate) struct DbWriter {
    db: Db,
    /// Whether the WAL held another writer's commits when the store was opened.
    found_wal: bool,
    /// The absolute path with links resolved, which stays right if the working folder changes.
    real_path: PathBuf,
}

/// A write transaction in progress.
pub(crate) struct Tx<'a>(&'a Db);

impl Db {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::open_for(path, Access::Read).in_file(path)
    }

    fn open_for(path: &Path, access: Access) -> Result<Self> {
        let store = Self::on(open::open_file(path, access)?, path)?;
        store.schema()?.require_hermes()?;
        store.read(|| open::require_whole_last_page(&store.conn, path))?;
        open::finish_opening(&store.conn, access)?;
        Ok(store)
    }

    /// Wraps a connection without checking that its file is a store.
    pub(super) fn on(conn: Connection, path: &Path) -> Result<Self> {
        let trigram = trigram::install(&conn)?;
        let serial = fastrand::u64(..);
        Ok(Self { conn, path: path.to_owned(), schema: RefCell::default(), trigram, serial, commits: 0 })
    }

    /// The store's path, as the caller gave it.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn set_busy_timeout(&self, timeout: Duration) -> Result<()> {
        Ok(self.conn.busy_timeout(timeout.min(Duration::from_millis(i32::MAX as u64)))?)
    }

    /// The size that the file will have after a checkpoint.
    pub(super) fn size_bytes(&self) -> Result<u64> {
        let mut size =
            self.conn.prepare_cached("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")?;
        Ok(size.query_row([], |row| row.get(0))?)
    }

    pub(super) fn journal_mode(&self) -> Result<JournalMode> {
        let mode: String = self.conn.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        Ok(if mode == "wal" { JournalMode::Wal } else { JournalMode::Delete })
    }

    pub(super) fn version(&self) -> Result<StoreVersion> {
        let foreign_commits = self.conn.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
        Ok(StoreVersion { connection: self.serial, foreign_commits, own_commits: self.commits })
    }

    /// The current schema. It is read again after a change, because Hermes may upgrade a store while we have it open.
    pub(super) fn schema(&self) -> Result<Arc<Schema>> {
        let cookie = self.conn.prepare_cached("PRAGMA schema_version")?.query_row([], |row| row.get(0))?;
        let mut cached = self.schema.borrow_mut();
        match &*cached {
            Some(schema) if schema.cookie == cookie => Ok(schema.clone()),
            _ => Ok(cached.insert(Arc::new(Schema::read(&self.conn, cookie)?)).clone()),
        }
    }

    /// Runs several queries on one snapshot.
    pub(crate) fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _snapshot = self.conn.is_autocommit().then(|| self.conn.unchecked_transaction()).transpose()?;
        work()
    }

    /// Runs `wait` outside any snapshot, then begins a new one if there was one. No query may be in progress.
    pub(super) fn between_snapshots<T>(&self, wait: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.conn.is_autocommit() {
            return wait();
        }
        self.conn.execute_batch("ROLLBACK")?;
        let outcome = wait();
        self.conn.execute_batch("BEGIN")?;
        outcome
    }

    /// Finds out how this store's trigram index treats NUL, and makes this connection do the same.
    pub(crate) fn settle_trigram(&self) -> Result<AtNul> {
        let way = match self.trigram.ask() {
            Some(way) => way,
            None => trigram::detect(&self.conn, &*self.schema()?)?,
        };
        self.use_trigram(way);
        Ok(way)
    }

    /// Chooses the NUL behaviour for a trigram index that is about to be rebuilt, to match the Hermes that now uses the
    /// store.
    pub(crate) fn settle_new_trigram(&self) -> Result<AtNul> {
        let way = trigram::choose_for_new_index(&self.conn, &*self.schema()?)?;
        self.use_trigram(way);
        Ok(way)
    }

    pub(crate) fn use_trigram(&self, way: AtNul) {
        self.trigram.set(way);
    }
}

impl DbWriter {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let db = Db::open_for(path, Access::Write).in_file(path)?;
        let real_path = path.canonicalize().in_file(path)?;
        Ok(Self { db, found_wal: wal_bytes(path).is_some_and(|bytes| bytes > 0), real_path })
    }

    /// Allows this connection to checkpoint and remove an earlier writer's WAL on closing, even if it has written
    /// nothing.
    pub(crate) fn take_over_wal(&mut self) {
        self.found_wal = false;
    }

    /// Checkpoints and truncates the WAL. Returns false if another connection still blocks that after `patience`.
    pub(crate) fn try_to_empty_wal(&self, patience: Duration) -> Result<bool> {
        let usual = Duration::from_millis(self.conn.pragma_query_value(None, "busy_timeout", |row| row.get(0))?);
        self.set_busy_timeout(patience.min(usual))?;
        let is_blocked = self.conn.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        self.set_busy_timeout(usual)?;
        Ok(!is_blocked?)
    }

    /// Runs `work` in a write transaction.
    ///
    /// `work` is rolled back and run again if the trigram tokenizer's NUL behaviour must be detected first, or if the
    /// CJK index must be detached.
    pub(crate) fn write<T>(&mut self, mut work: impl FnMut(&Tx<'_>) -> Result<T>) -> Result<T> {
        let mut detach_cjk = false;
        loop {
            let error = match self.attempt(&mut work, detach_cjk) {
                Ok(outcome) => {
                    self.db.commits += 1;
                    return Ok(outcome);
                }
                Err(error) => error,
            };
            self.schema.take();
            if self.trigram.is_awaited() {
                self.settle_trigram()?;
            } else if error.kind() == ErrorKind::Io && !detach_cjk && self.schema()?.cjk_triggers().next().is_some() {
                detach_cjk = true;
            } else {
                return Err(error);
            }
        }
    }

    fn attempt<T>(&self, work: &mut impl FnMut(&Tx<'_>) -> Result<T>, detach_cjk: bool) -> Result<T> {
        // A deferred transaction that later writes can fail at once, ignoring the busy timeout.
        let transaction = Transaction::new_unchecked(&self.conn, TransactionBehavior::Immediate)?;
        let schema = self.schema()?;
        schema.require_writable()?;
        if detach_cjk {
            detach_cjk_index(&self.conn, &schema)?;
        }
        let outcome = work(&Tx(self))?;
        if self.commits == 0 {
            trigram::remember_foreign_writer(&self.conn)?;
        }
        transaction.commit()?;
        if detach_cjk {
            warn_cjk_detached();
        }
        Ok(outcome)
    }
}

impl Deref for DbWriter {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

impl Drop for DbWriter {
    fn drop(&mut self) {
        let is_ours = self.commits > 0 || !self.found_wal;
        if is_ours
            && wal_bytes(&self.real_path).is_some()
            && !is_held(&self.real_path)
            && let Err(error) = remove_wal_on_close(&self.conn, true)
        {
            tracing::info!("the WAL of {} stays: {error}", self.path().display());
        }
    }
}

impl<'a> Tx<'a> {
    /// For a private copy of a store, on which the caller has begun a transaction.
    pub(super) fn on_private_copy(copy: &'a Db) -> Self {
        Self(copy)
    }

    /// Adds the column `display_metadata` if the store lacks it. Hermes 0.19 ignores the column, and 0.22 has it
    /// already.
    pub(super) fn ensure_display_metadata(&self) -> Result<()> {
        if !self.schema()?.has_message_column("display_metadata") {
            self.conn.execute_batch("ALTER TABLE messages ADD COLUMN display_metadata TEXT")?;
        }
        Ok(())
    }
}

impl Deref for Tx<'_> {
    type Target = Db;

    fn deref(&self) -> &Db {
        self.0
    }
}
