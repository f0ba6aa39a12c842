//! Where a store is: in a file, or on a PostgreSQL server.

use std::path::PathBuf;

use secateur::{ReadOnlyStore, Result, Store};

/// It has no `Debug` or `Display`, since a URL can hold a password.
#[derive(Clone)]
pub(crate) enum Address {
    File(PathBuf),
    Url(String),
}

impl Address {
    pub(crate) fn of(name: PathBuf) -> Self {
        match name.to_string_lossy() {
            url if secateur::is_url(&url) => Self::Url(url.into_owned()),
            _ => Self::File(name),
        }
    }

    pub(crate) fn open_to_read(&self) -> Result<ReadOnlyStore> {
        match self {
            Self::File(path) => ReadOnlyStore::open(path),
            Self::Url(url) => ReadOnlyStore::connect(url),
        }
    }

    /// A file must exist. On a server, missing tables are created.
    pub(crate) fn open_to_write(&self) -> Result<Store> {
        match self {
            Self::File(path) => Store::open(path),
            Self::Url(url) => Store::connect(url),
        }
    }
}
