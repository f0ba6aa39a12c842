//! A SQLite file as an [`Engine`].

use std::path::Path;
use std::time::Duration;

use crate::engine::leftovers::{Belongings, Leftovers};
use crate::engine::query::{Reach, Scope};
use crate::engine::sqlite::cold::directory::Directory;
use crate::engine::sqlite::cold::{ColdWriter, pairing};
use crate::engine::sqlite::db::{Db, DbWriter};
use crate::engine::sqlite::journal::JournalMode;
use crate::engine::sqlite::maintain::erase;
use crate::engine::sqlite::reader::SqliteReader;
use crate::engine::sqlite::writer::SqliteWriter;
use crate::engine::sqlite::{create, session_files};
use crate::engine::{Engine, Reader, Writer};
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::progress::Progress;

#[derive(Debug)]
pub(crate) enum Sqlite {
    Reading(Db),
    Writing(DbWriter),
}

impl Sqlite {
    pub(crate) fn open_to_read(path: &Path) -> Result<Self> {
        Db::open(path).map(Self::Reading)
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        pairing::open_paired(path).map(Self::Writing)
    }

    pub(crate) fn create(path: &Path, mode: JournalMode) -> Result<Self> {
        create::create(path, mode).in_file(path)?;
        Self::open(path)
    }

    pub(crate) fn open_or_create(path: &Path, mode: JournalMode) -> Result<Self> {
        match Self::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => match Self::create(path, mode) {
                // Another process has just created it.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Self::open(path),
                created => created,
            },
            opened => opened,
        }
    }

    pub(crate) fn db(&self) -> &Db {
        match self {
            Self::Reading(store) => store,
            Self::Writing(store) => store,
        }
    }

    pub(crate) fn db_writer(&mut self) -> Result<&mut DbWriter> {
        match self {
            Self::Reading(_) => Err(Error::new(ErrorKind::ReadOnly, "the store was opened for reading")),
            Self::Writing(store) => Ok(store),
        }
    }

    /// If the session is frozen, a temporary store that holds only this session.
    pub(crate) fn unpack_if_frozen(&self, session_id: &str) -> Result<Option<Self>> {
        let reader = SqliteReader::with_frozen(self.db(), Directory::of(self.db()));
        Ok(reader.unpack_if_frozen(session_id)?.map(Self::Reading))
    }
}

impl Engine for Sqlite {
    fn location(&self) -> &Path {
        self.db().path()
    }

    fn try_clone(&self) -> Result<Box<dyn Engine>> {
        Ok(Box::new(match self {
            Self::Reading(store) => Self::open_to_read(store.path())?,
            Self::Writing(store) => Self::open(store.path())?,
        }))
    }

    fn set_busy_timeout(&self, timeout: Duration) -> Result<()> {
        self.db().set_busy_timeout(timeout)
    }

    fn size_bytes(&self) -> Result<u64> {
        self.db().size_bytes()
    }

    fn read(&self, reach: Reach, work: &mut dyn FnMut(&dyn Reader) -> Result<()>) -> Result<()> {
        let store = self.db();
        store.read(|| match reach {
            Reach::Stored => work(&SqliteReader::of(store)),
            Reach::WithFrozen => work(&SqliteReader::with_frozen(store, Directory::of(store))),
        })
    }

    fn write(&mut self, scope: Scope<'_>, work: &mut dyn FnMut(&dyn Writer) -> Result<()>) -> Result<()> {
        let store = self.db_writer()?;
        if !matches!(scope, Scope::Related(_, Reach::WithFrozen)) {
            return store.write(|tx| work(&SqliteWriter::on(tx)));
        }
        let mut cold = ColdWriter::open(store.path())?;
        let changes = store.write(|tx| {
            let writer = SqliteWriter::on_both(tx, cold.as_deref());
            work(&writer).map(|()| writer.into_frozen_changes())
        })?;
        let Some(cold) = &mut cold else { return Ok(()) };
        changes.apply(cold)?;
        pairing::commit(store, cold)
    }

    fn clean_up(&mut self, belongings: &Belongings, erase: bool, progress: &dyn Progress) -> Result<Leftovers> {
        let removed_files = session_files::remove(&belongings.files);
        Ok(Leftovers { removed_files, traces: erase::clear_traces(self.db_writer()?, belongings, erase, progress)? })
    }
}
