//! Opening the store again and again, as a server does. All its handles on PostgreSQL share one pool.

use std::sync::{Mutex, MutexGuard, PoisonError};

use secateur::{ReadOnlyStore, Result, Store};

use crate::address::Address;

pub(crate) struct Source {
    pub(crate) address: Address,
    pooled: Mutex<Pooled>,
}

#[derive(Default)]
struct Pooled {
    reader: Option<ReadOnlyStore>,
    writer: Option<Store>,
}

impl Source {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, pooled: Mutex::default() }
    }

    pub(crate) fn reader(&self) -> Result<ReadOnlyStore> {
        let Some(mut pooled) = self.pooled() else { return self.address.open_to_read() };
        if let Some(writer) = &pooled.writer {
            return ReadOnlyStore::try_clone(writer);
        }
        let reader = pooled.reader.take().map_or_else(|| self.address.open_to_read(), Ok)?;
        pooled.reader.insert(reader).try_clone()
    }

    pub(crate) fn writer(&self) -> Result<Store> {
        let Some(mut pooled) = self.pooled() else { return self.address.open_to_write() };
        let writer = pooled.writer.take().map_or_else(|| self.address.open_to_write(), Ok)?;
        pooled.reader = None;
        pooled.writer.insert(writer).try_clone()
    }

    /// `None` for a file, which must not stay open: Hermes postpones its maintenance while another process has it.
    fn pooled(&self) -> Option<MutexGuard<'_, Pooled>> {
        matches!(self.address, Address::Url(_)).then(|| self.pooled.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
