//! One thread's connection to the store. It opens on demand, and can be closed without dropping the cached sessions.

use std::sync::Arc;

use secateur::maintain::JournalMode;
use secateur::{ReadOnlyStore, Result, Session, Store};

use super::cache::{Cache, Kept};
use crate::address::Address;
use crate::commands::serving::source::Source;

/// What all connections of the server have in common.
pub(super) struct Shared {
    pub(super) source: Source,
    /// The journal mode to use if a file has to be created.
    pub(super) journal_mode: JournalMode,
    pub(super) cache: Cache,
}

pub(super) struct Connection {
    shared: Arc<Shared>,
    reader: Option<ReadOnlyStore>,
    writer: Option<Store>,
}

impl Connection {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, reader: None, writer: None }
    }

    pub(super) fn release(&mut self) {
        self.reader = None;
        self.writer = None;
    }

    pub(super) fn create_if_missing(&mut self) -> Result<()> {
        let store = match &self.shared.source.address {
            Address::File(path) if path.exists() => return Ok(()),
            Address::File(path) => Store::open_or_create_with(path, self.shared.journal_mode)?,
            Address::Url(_) => self.shared.source.writer()?,
        };
        self.release();
        self.writer = Some(store);
        Ok(())
    }

    pub(super) fn reader(&mut self) -> Result<&ReadOnlyStore> {
        if let Some(store) = &self.writer {
            return Ok(store);
        }
        let store = self.reader.take().map_or_else(|| self.shared.source.reader(), Ok)?;
        Ok(self.reader.insert(store))
    }

    /// The store, opened for writing. Leases held by `lease_holder` do not block its edits.
    pub(super) fn writer(&mut self, lease_holder: Option<&str>) -> Result<&mut Store> {
        self.reader = None;
        let mut store = self.writer.take().map_or_else(|| self.shared.source.writer(), Ok)?;
        store.set_lease_holder(lease_holder);
        Ok(self.writer.insert(store))
    }

    /// Runs `work` on a session from the cache. If it fails, the session is loaded again next time.
    pub(super) fn with_session<T>(
        &mut self,
        session_id: &str,
        lease_holder: Option<&str>,
        work: impl FnOnce(&mut Session, &mut Store) -> Result<T>,
    ) -> Result<T> {
        let kept = self.shared.cache.take(session_id);
        let store = self.writer(lease_holder)?;
        let mut kept = kept.map_or_else(|| store.session(session_id).map(Kept::new), Ok)?;
        let outcome = work(&mut kept.session, store)?;
        self.shared.cache.keep(kept);
        Ok(outcome)
    }

    /// Drops a deleted session's text from memory.
    pub(super) fn forget(&self, session_id: &str) {
        self.shared.cache.take(session_id);
    }
}
