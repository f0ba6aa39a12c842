//! The server's connection to the store. It opens on demand, and can be closed without dropping the cached sessions.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use secateur::maintain::JournalMode;
use secateur::{Message, MessageId, ReadOnlyStore, Result, Session, Store};

/// How many sessions to cache in memory, so that a prune need not reload an unchanged transcript.
const KEPT_SESSIONS: usize = 32;

pub(super) struct Connection {
    path: PathBuf,
    /// The journal mode to use if the store has to be created.
    journal_mode: JournalMode,
    reader: Option<ReadOnlyStore>,
    writer: Option<Store>,
    /// The cached sessions, most recently used first.
    sessions: VecDeque<Session>,
}

impl Connection {
    pub(super) fn new(path: PathBuf, journal_mode: JournalMode) -> Self {
        Self { path, journal_mode, reader: None, writer: None, sessions: VecDeque::new() }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn release(&mut self) {
        (self.reader, self.writer) = (None, None);
    }

    pub(super) fn create_if_missing(&mut self) -> Result<()> {
        self.release();
        self.writer = Some(Store::open_or_create_with(&self.path, self.journal_mode)?);
        Ok(())
    }

    pub(super) fn reader(&mut self) -> Result<&ReadOnlyStore> {
        if let Some(store) = &self.writer {
            return Ok(store);
        }
        let store = self.reader.take().map_or_else(|| ReadOnlyStore::open(&self.path), Ok)?;
        Ok(self.reader.insert(store))
    }

    /// The store, opened for writing. Leases held by `lease_holder` do not block its edits.
    pub(super) fn writer(&mut self, lease_holder: Option<&str>) -> Result<&mut Store> {
        self.reader = None;
        let mut store = self.writer.take().map_or_else(|| Store::open(&self.path), Ok)?;
        store.set_lease_holder(lease_holder);
        Ok(self.writer.insert(store))
    }

    pub(super) fn append(&mut self, session_id: &str, messages: &[Message]) -> Result<Vec<MessageId>> {
        let Some(mut session) = self.take_session(session_id) else {
            return self.writer(None)?.append_batch(session_id, messages);
        };
        let ids = session.append_batch(self.writer(None)?, messages)?;
        self.keep(session);
        Ok(ids)
    }

    /// Runs `work` on a session from the cache. If it fails, the session is loaded again next time.
    pub(super) fn with_session<T>(
        &mut self,
        session_id: &str,
        lease_holder: Option<&str>,
        work: impl FnOnce(&mut Session, &mut Store) -> Result<T>,
    ) -> Result<T> {
        let kept = self.take_session(session_id);
        let store = self.writer(lease_holder)?;
        let mut session = kept.map_or_else(|| store.session(session_id), Ok)?;
        let outcome = work(&mut session, store)?;
        self.keep(session);
        Ok(outcome)
    }

    fn take_session(&mut self, session_id: &str) -> Option<Session> {
        self.sessions.remove(self.sessions.iter().position(|session| session.id() == session_id)?)
    }

    fn keep(&mut self, session: Session) {
        self.sessions.push_front(session);
        self.sessions.truncate(KEPT_SESSIONS);
    }
}
