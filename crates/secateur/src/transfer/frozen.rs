//! Reading frozen sessions without thawing them.

use std::path::PathBuf;

use super::Failure;
use super::cold::{self, ColdFile, ColdWriter, Frozen, FrozenSession, Reading};
use super::cold_record::Mismatch;
use super::directory::{Directory, Place};
use super::notes::Note;
use super::tables::MESSAGES;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::Version;
use crate::message::Handle;
use crate::progress::{Progress, step};
use crate::store::search::hits::Hits;
use crate::store::search::query::Query;
use crate::store::{Hit, ReadOnlyStore, Search};

/// Where a session is to be read.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Located {
    /// Its full id.
    pub id: String,
    /// Whether it is in the cold file rather than in the store.
    pub frozen: bool,
}

impl ReadOnlyStore {
    /// Where this store's cold file is, or would be.
    pub fn cold_path(&self) -> PathBuf {
        cold::path_for(self.path())
    }

    /// The frozen sessions, in the order of their ids. Only the cold file's index is read.
    pub fn frozen_sessions(&self) -> Result<Vec<FrozenSession>> {
        let directory = Directory::of(self);
        let entries = directory.cold()?.map(|cold| cold.entries("")).transpose()?.unwrap_or_default();
        directory.warn_of_faults()?;
        Ok(entries.into_iter().map(|entry| entry.session).collect())
    }

    /// Finds the session with this id, or else the only one whose id starts with it, in the store or the cold file.
    ///
    /// If the store has another session under a frozen one's id, the frozen one goes by that id with `_thawed` added.
    pub fn locate(&self, id_or_prefix: &str) -> Result<Located> {
        let (id, place) = Directory::of(self).resolve(id_or_prefix)?;
        Ok(Located { id, frozen: matches!(place, Place::Cold(_)) })
    }

    /// Calls `read` with a store that has the session, and its full id. See [`ReadOnlyStore::locate`].
    ///
    /// For a frozen session that is a temporary store of it alone, which costs what the session costs.
    pub fn with_session<T>(&self, id_or_prefix: &str, read: impl FnOnce(&Self, &str) -> Result<T>) -> Result<T> {
        let directory = Directory::of(self);
        let (id, place) = directory.resolve(id_or_prefix)?;
        let view = match &place {
            Place::Store => None,
            Place::Cold(entry) => Some(directory.unpack(&id, entry)?),
        };
        drop(directory);
        read(view.as_ref().unwrap_or(self), &id)
    }

    /// The same as [`ReadOnlyStore::recall`].
    pub fn recall_anywhere(&self, session_id: &str, handle: Handle) -> Result<Vec<u8>> {
        self.recall(session_id, handle)
    }

    /// As [`ReadOnlyStore::search`], in the frozen sessions, newest first. Damaged ones are logged and left out.
    ///
    /// The cold file has no search index, so this reads on until it has its hits.
    pub fn search_frozen(&self, search: &Search) -> Result<Vec<Hit>> {
        let query = Query::parse(&search.query)?;
        let directory = Directory::of(self);
        let mut sessions = directory.frozen(search.session_id.as_deref().unwrap_or_default())?;
        sessions.retain(|(name, _)| search.session_id.as_ref().is_none_or(|id| id == name));
        directory.warn_of_faults()?;
        let Some(cold) = directory.cold()? else { return Ok(Vec::new()) };
        let mut hits = Hits::new(&query, search.limit);
        sessions.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.session.last_message_at.map(f64::to_bits)));
        for (name, entry) in &sessions {
            if hits.is_full() {
                break;
            }
            match cold.with(entry, |frozen| offer_rows(frozen, name, &search.roles, &mut hits)) {
                Err(error) if error.kind() == ErrorKind::Damaged => tracing::warn!("{error}"),
                offered => offered?,
            }
        }
        Ok(hits.into_hits())
    }

    /// Reads every frozen session against its checksums and the store's record, and returns what is wrong.
    pub(crate) fn check_frozen(&self, progress: &dyn Progress) -> Result<Vec<Failure>> {
        let directory = Directory::of(self);
        let cold = match directory.cold() {
            Err(error) if error.kind() == ErrorKind::Damaged => return Ok(vec![Failure::general(&error)]),
            cold => cold?,
        };
        let mut failures = cold.map(|cold| verify(cold, progress)).transpose()?.unwrap_or_default();
        failures.extend(Mismatch::between(self, cold)?.errors(self).iter().map(Failure::general));
        for (id, _) in Note::Partial.all(&self.conn)? {
            if let Some(Place::Cold(_)) = directory.find(&id)? {
                let message = format!("a freeze or thaw of session {id:?} was cut short; the cold file has all of it");
                let error = Error::new(ErrorKind::Interrupted, message).with_hint("run that freeze or thaw again");
                failures.push(Failure::of(&id, &error));
            }
        }
        Ok(failures)
    }
}

impl Directory<'_> {
    /// Logs that an answer may lack sessions, because the cold file is damaged or is not the one that was recorded.
    pub(crate) fn warn_of_faults(&self) -> Result<()> {
        let cold = self.cold()?;
        let errors = Mismatch::between(self.store, cold)?.errors(self.store);
        let faults = cold.and_then(ColdFile::damage).into_iter().chain(errors.iter().map(Error::to_string));
        faults.for_each(|fault| tracing::warn!("{fault}"));
        Ok(())
    }

    /// The start of a session's first message. `None` if the session is damaged.
    pub(crate) fn preview(&self, name: &str) -> Result<Option<String>> {
        match self.read(name, &self.require(name)?, |store| store.preview(name)) {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            preview => preview.map(Some),
        }
    }
}

impl crate::Store {
    /// Finishes what a killed writer of the cold file left undone, such as overwriting a deleted session's text.
    /// Every write to that file does this first.
    pub fn tidy_cold_file(&mut self) -> Result<()> {
        ColdWriter::open(self.path()).map(drop)
    }
}

pub(super) fn verify(cold: &ColdFile, progress: &dyn Progress) -> Result<Vec<Failure>> {
    let entries = cold.entries("")?;
    let mut failures = Vec::from_iter(Failure::in_file(cold));
    progress.stage("Checking the cold file", Some(entries.len() as u64));
    for entry in &entries {
        failures.extend(
            cold.with(entry, |frozen| frozen.verify()).err().map(|error| Failure::of(&entry.session.id, &error)),
        );
        step(progress, 1)?;
    }
    Ok(failures)
}

fn offer_rows(frozen: &Frozen<'_>, name: &str, roles: &[String], hits: &mut Hits<'_>) -> Result<()> {
    let messages = &frozen.tables()[MESSAGES];
    hits.offer_session(name, roles, &|visit| {
        frozen.each_row(Reading::Newest(&Version::COLUMNS), |_, cells| {
            visit(&|column| messages.get(&cells, column).as_ref())
        })
    })
}
