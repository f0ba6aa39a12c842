//! Where a life's stores are: in files, or in schemas of the PostgreSQL server that `SECATEUR_TEST_SERVER` names.

use std::path::{Path, PathBuf};

use secateur::{ReadOnlyStore, Result, Store, is_url};

pub(crate) fn server() -> Option<String> {
    std::env::var("SECATEUR_TEST_SERVER").ok()
}

/// Creates an empty store, and returns its path or URL.
pub(crate) fn create(file: PathBuf) -> Result<PathBuf> {
    let Some(server) = server() else { return Store::create(&file).map(|_| file) };
    let url = format!("{server}?schema=life_{}", uuid::Uuid::new_v4().simple());
    Store::connect(&url).map(|_| url.into())
}

fn url_in(place: &Path) -> Option<&str> {
    place.to_str().filter(|name| is_url(name))
}

pub(crate) fn open(place: &Path) -> Result<Store> {
    url_in(place).map_or_else(|| Store::open(place), Store::connect)
}

pub(crate) fn open_to_read(place: &Path) -> Result<ReadOnlyStore> {
    url_in(place).map_or_else(|| ReadOnlyStore::open(place), ReadOnlyStore::connect)
}
