//! The store: a Hermes `state.db`. All knowledge of that format's tables is in this module.

mod append;
pub(crate) mod cell;
mod commit;
mod compact;
mod create;
pub(crate) mod delete;
pub(crate) mod derived;
pub(crate) mod ffi;
pub(crate) mod index_state;
pub(crate) mod indexes;
pub(crate) mod journal;
pub(crate) mod leases;
pub(crate) mod lineage;
pub(crate) mod open;
pub(crate) mod recall;
mod rewrite;
pub(crate) mod row;
pub(crate) mod rows;
mod rules;
pub(crate) mod schema;
pub(crate) mod search;
mod session;
pub(crate) mod sessions;
pub(crate) mod trigram;
pub(crate) mod twin;

use std::cell::RefCell;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior};

use crate::error::{ErrorKind, InFile, Result};
use cell::Cell;
pub use commit::{Commit, PruneReport};
pub use compact::Compaction;
use journal::JournalMode;
use open::Access;
pub use recall::RestoreReport;
use schema::{Schema, quoted};
pub use search::{Hit, Search};
pub use session::Session;
pub use sessions::{ConfigPatch, NewSession, SessionInfo};
use trigram::{AtNul, Trigram};

/// A store opened for reading. It creates nothing but SQLite's own side files.
#[derive(Debug)]
pub struct ReadOnlyStore {
    pub(crate) conn: Connection,
    path: PathBuf,
    schema: RefCell<Option<Arc<Schema>>>,
    trigram: Trigram,
    /// Tells this connection from any other that a [`Session`] has been used with.
    serial: u64,
}

/// A store opened for writing. It also has every method of [`ReadOnlyStore`].
///
/// Each write is one transaction, synced to disk before it returns. Hermes counts an open connection as a holder of
/// the store and puts off its maintenance, so drop the store when it is idle.
#[derive(Debug)]
pub struct Store {
    reader: ReadOnlyStore,
    lease_holder: Option<String>,
    has_written: bool,
    /// Whether the WAL held another writer's commits when the store was opened.
    found_wal: bool,
    /// The file behind any link, whatever the working folder has become.
    real_path: PathBuf,
}

/// A write transaction in progress.
pub(crate) struct Tx<'a> {
    store: &'a Store,
}

impl ReadOnlyStore {
    /// Opens an existing store.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        open::open(path.as_ref(), Access::Read).in_file(path.as_ref())
    }

    /// Wraps a connection without asking whether its file is a store.
    pub(crate) fn on(conn: Connection, path: &Path) -> Result<Self> {
        let trigram = Trigram::install(&conn)?;
        Ok(Self { conn, path: path.to_owned(), schema: RefCell::default(), trigram, serial: fastrand::u64(..) })
    }

    /// The file, as it was named.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How long to wait for another writer before failing with [`ErrorKind::Busy`]. The default is a minute.
    pub fn set_busy_timeout(&self, timeout: Duration) -> Result<()> {
        Ok(self.conn.busy_timeout(timeout.min(Duration::from_millis(i32::MAX as u64)))?)
    }

    /// The file's objects as they are now; Hermes may upgrade a store while we have it open.
    pub(crate) fn schema(&self) -> Result<Arc<Schema>> {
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

    /// How this store's trigram index treats NUL. From now on this connection does the same.
    pub(crate) fn settle_trigram(&self) -> Result<AtNul> {
        let way = match self.trigram.ask() {
            Some(way) => way,
            None => trigram::detect(&self.conn, &*self.schema()?)?,
        };
        self.use_trigram(way);
        Ok(way)
    }

    /// The same for a trigram index that is about to be built anew, which must suit the Hermes that runs now.
    pub(crate) fn settle_new_trigram(&self) -> Result<AtNul> {
        let way = trigram::choose_for_new_index(&self.conn, &*self.schema()?)?;
        self.use_trigram(way);
        Ok(way)
    }

    pub(crate) fn use_trigram(&self, way: AtNul) {
        self.trigram.set(way);
    }
}

impl Store {
    /// Opens an existing store. Its schema and journal mode stay as they are.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let reader = open::open(path, Access::Write).in_file(path)?;
        let real_path = path.canonicalize().in_file(path)?;
        let found_wal = journal::wal_bytes(path).is_some_and(|bytes| bytes > 0);
        let mut store = Self { reader, lease_holder: None, has_written: false, found_wal, real_path };
        store.record_unrecorded_cold_file();
        Ok(store)
    }

    /// Creates a store in WAL mode that only its owner can read. Fails if the file exists.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::create_in_mode(path.as_ref(), JournalMode::Wal)
    }

    fn create_in_mode(path: &Path, mode: JournalMode) -> Result<Self> {
        create::create(path, mode).in_file(path)?;
        Self::open(path)
    }

    /// Opens the store, creating it first in WAL mode if there is no such file.
    pub fn open_or_create(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_or_create_with(path, JournalMode::Wal)
    }

    /// Opens the store, creating it first in this journal mode if there is no such file. An existing one keeps its mode.
    pub fn open_or_create_with(path: impl AsRef<Path>, mode: JournalMode) -> Result<Self> {
        match Self::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => match Self::create_in_mode(path.as_ref(), mode) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Self::open(&path),
                created => created,
            },
            opened => opened,
        }
    }

    /// Names the caller's own turn leases and compaction locks, which then do not stop its edits.
    ///
    /// Give the holder in full, or its leading fields, such as `pid=4711:pidns=4026531836`.
    pub fn set_lease_holder(&mut self, holder: Option<&str>) {
        self.lease_holder = holder.map(str::to_owned);
    }

    /// Copies the WAL into the file and empties it. False if a reader was still in the way after `patience`.
    pub(crate) fn try_to_empty_wal(&self, patience: Duration) -> Result<bool> {
        let usual = Duration::from_millis(self.conn.pragma_query_value(None, "busy_timeout", |row| row.get(0))?);
        self.set_busy_timeout(patience.min(usual))?;
        let is_blocked = self.conn.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        self.set_busy_timeout(usual)?;
        Ok(!is_blocked?)
    }

    /// Begins every write. `work` runs again, after a rollback, if a search index turned out to need preparing.
    pub(crate) fn write<T>(&mut self, mut work: impl FnMut(&Tx<'_>) -> Result<T>) -> Result<T> {
        let mut detach_cjk = false;
        loop {
            let error = match self.attempt(&mut work, detach_cjk) {
                Ok(outcome) => {
                    self.has_written = true;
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
        let outcome = work(&Tx { store: self })?;
        if !self.has_written {
            trigram::remember_foreign_writer(&self.conn)?;
        }
        transaction.commit()?;
        if detach_cjk {
            warn_cjk_detached();
        }
        Ok(outcome)
    }
}

/// The CJK index needs a tokenizer that only Hermes can load. Without it Hermes does just this, and carries on.
pub(crate) fn detach_cjk_index(conn: &Connection, schema: &Schema) -> Result<()> {
    for trigger in schema.cjk_triggers() {
        conn.execute_batch(&format!("DROP TRIGGER {}", quoted(trigger)))?;
    }
    set_meta(conn, "fts_cjk_stale", "1")
}

pub(crate) fn warn_cjk_detached() {
    tracing::warn!(
        "the CJK search index needs Hermes's own tokenizer and is now marked stale; \
         `hermes sessions optimize-storage` rebuilds it"
    );
}

impl Deref for Store {
    type Target = ReadOnlyStore;

    fn deref(&self) -> &ReadOnlyStore {
        &self.reader
    }
}

impl Deref for Tx<'_> {
    type Target = ReadOnlyStore;

    fn deref(&self) -> &ReadOnlyStore {
        self.store
    }
}

pub(crate) fn meta(conn: &Connection, key: &str) -> Result<Option<String>> {
    let mut lookup = conn.prepare_cached("SELECT CAST(value AS TEXT) FROM state_meta WHERE key = ?1")?;
    let value = lookup.query_row([key], |row| row.get::<_, Cell>(0)).optional()?;
    Ok(value.and_then(|value| Some(value.text()?.into_owned())))
}

pub(crate) fn set_meta(conn: &Connection, key: &str, value: &str) -> Result<()> {
    let upsert = "INSERT INTO state_meta (key, value) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2";
    Ok(conn.execute(upsert, [key, value]).map(drop)?)
}

/// Unix seconds, as the store keeps time.
pub(crate) fn now() -> f64 {
    jiff::Timestamp::now().as_microsecond() as f64 / 1e6
}

/// 32 hex digits, the shape of Hermes's uids.
pub(crate) fn random_hex() -> String {
    // `fastrand` seeds from the clock and the thread alone; `RandomState` adds the system's entropy.
    let word = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), fastrand::u64(..));
    format!("{:016x}{:016x}", word(), word())
}
