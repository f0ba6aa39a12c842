//! Reading and deleting frozen sessions without thawing them.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::path::PathBuf;

use super::cold::{self, ColdFile, ColdWriter, Frozen, FrozenSession, Reading};
use super::tables::MESSAGES;
use super::{Failure, place, view};
use crate::catalog::{Family, SessionEntry};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Handle, MessageId};
use crate::progress::{Progress, step};
use crate::store::cell::Cell;
use crate::store::recall::{no_such_original, recalled};
use crate::store::rows::RowState;
use crate::store::search::hits::{Candidate, Hits};
use crate::store::search::query::Query;
use crate::store::sessions::no_such_session;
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

    pub(super) fn cold(&self) -> Result<Option<ColdFile>> {
        ColdFile::open(&self.cold_path())
    }

    /// The frozen sessions, in the order of their ids. Only the cold file's index is read.
    pub fn frozen_sessions(&self) -> Result<Vec<FrozenSession>> {
        let Some(cold) = self.cold()? else { return Ok(Vec::new()) };
        let entries = cold.entries("")?;
        cold.damage().inspect(|damage| tracing::warn!("{damage}"));
        Ok(entries.into_iter().map(|entry| entry.session).collect())
    }

    /// Every frozen session as filters and lineage see it. Of a damaged one there is only what the index says.
    pub(crate) fn frozen_entries(&self) -> Result<Vec<SessionEntry>> {
        let (Some(cold), mut failures) = (self.cold()?, Vec::new()) else { return Ok(Vec::new()) };
        let summaries = view::of_summaries(&cold, &mut failures)?;
        let mut entries =
            summaries.map(|summaries| Family::of(&summaries)).transpose()?.map_or(Vec::new(), |it| it.sessions);
        for id in failures.into_iter().filter_map(|failure| failure.session_id) {
            let FrozenSession { source, title, parent_id, started_at, .. } =
                cold.entry(&id)?.map(|it| it.session).unwrap_or_default();
            let mut entry = SessionEntry::default();
            (entry.id, entry.source, entry.title, entry.parent_id, entry.started_at) =
                (id, source, title, parent_id, started_at);
            entries.push(entry);
        }
        Ok(entries)
    }

    /// The parent of a session in the store, while that parent is not in it.
    pub(crate) fn absent_parent(&self, session_id: &str) -> Result<Option<String>> {
        place::absent_parent(self, session_id)
    }

    /// Finds the session with this id, or else the only one whose id starts with it, in the store or the cold file.
    pub fn locate(&self, id_or_prefix: &str) -> Result<Located> {
        if place::has_whole(self, id_or_prefix)? {
            return Ok(Located { id: id_or_prefix.to_owned(), frozen: false });
        }
        let entries = self.cold()?.map(|cold| cold.entries(id_or_prefix)).transpose()?.unwrap_or_default();
        let frozen: BTreeSet<_> = entries.into_iter().map(|entry| entry.session.id).collect();
        let mut ids = frozen.clone();
        if !frozen.contains(id_or_prefix) {
            match self.resolve_session(id_or_prefix) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                id => drop(ids.insert(id?)),
            }
        }
        let id = only_one(ids, id_or_prefix)?;
        Ok(Located { frozen: frozen.contains(&id) && !place::has_whole(self, &id)?, id })
    }

    /// Calls `read` with a store that has the session, and its full id. See [`ReadOnlyStore::locate`].
    ///
    /// For a frozen session that is a temporary store of it alone, which costs what the session costs.
    pub fn with_session<T>(&self, id_or_prefix: &str, read: impl FnOnce(&Self, &str) -> Result<T>) -> Result<T> {
        let Located { id, frozen } = self.locate(id_or_prefix)?;
        if !frozen {
            return read(self, &id);
        }
        let cold = self.cold()?.ok_or_else(|| no_such_session(&id))?;
        let view = view::of_session(&cold, &cold.entry(&id)?.ok_or_else(|| no_such_session(&id))?)?;
        drop(cold);
        read(&view, &id)
    }

    /// As [`ReadOnlyStore::recall`], where the session and any of its ancestors may be frozen.
    pub fn recall_anywhere(&self, session_id: &str, handle: Handle) -> Result<Vec<u8>> {
        let (mut next, mut seen) = (Some(session_id.to_owned()), HashSet::new());
        while let Some(id) = next.take().filter(|id| seen.insert(id.clone())) {
            if place::has_whole(self, &id)? {
                match self.recall(&id, handle) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    body => return body,
                }
                next = place::absent_parent(self, self.ancestry(&id)?.last().map_or(&id, |eldest| &eldest.id))?;
            } else if let Some(cold) = self.cold()?
                && let Some(entry) = cold.entry(&id)?
            {
                match cold.with(&entry, |frozen| find_original(frozen, handle))? {
                    Some(body) => return Ok(body),
                    None => next = entry.session.parent_id,
                }
            } else if id == session_id {
                return Err(no_such_session(session_id));
            }
        }
        Err(no_such_original(session_id, handle))
    }

    /// As [`ReadOnlyStore::search`], in the frozen sessions, newest first. Damaged ones are logged and left out.
    ///
    /// The cold file has no search index, so this reads on until it has its hits.
    pub fn search_frozen(&self, search: &Search) -> Result<Vec<Hit>> {
        let query = Query::parse(&search.query)?;
        let (Some(cold), mut hits) = (self.cold()?, Hits::new(&query, search.limit)) else { return Ok(Vec::new()) };
        let mut entries = match &search.session_id {
            Some(id) => Vec::from_iter(cold.entry(id)?),
            None => cold.entries("")?,
        };
        cold.damage().inspect(|damage| tracing::warn!("{damage}"));
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.session.last_message_at.map(f64::to_bits)));
        for entry in &entries {
            if hits.is_full() || place::has_whole(self, &entry.session.id)? {
                continue;
            }
            match cold.with(entry, |frozen| offer_rows(frozen, &search.roles, &mut hits)) {
                Err(error) if error.kind() == ErrorKind::Damaged => tracing::warn!("{error}"),
                offered => offered?,
            }
        }
        Ok(hits.into_hits())
    }

    /// Reads every frozen session against its checksums, and returns what is wrong.
    pub(crate) fn check_frozen(&self, progress: &dyn Progress) -> Result<Vec<Failure>> {
        let cold = match self.cold() {
            Err(error) if error.kind() == ErrorKind::Damaged => return Ok(vec![Failure::general(&error)]),
            cold => cold?,
        };
        let Some(cold) = cold else { return Ok(Vec::new()) };
        let mut failures = verify(&cold, progress)?;
        for entry in cold.entries("")? {
            if place::is_partial(self, &entry.session.id)? {
                let id = &entry.session.id;
                let message = format!("a freeze or thaw of session {id:?} was cut short; the cold file has all of it");
                let error = Error::new(ErrorKind::Interrupted, message).with_hint("run that freeze or thaw again");
                failures.push(Failure::of(id, &error));
            }
        }
        Ok(failures)
    }
}

impl crate::Store {
    /// Finishes what a killed writer of the cold file left undone, such as overwriting a deleted session's text.
    /// Every write to that file does this first.
    pub fn tidy_cold_file(&mut self) -> Result<()> {
        ColdWriter::open(self.path()).map(drop)
    }

    /// Deletes frozen sessions for good, overwriting their text in the cold file. Returns how many rows they had.
    pub(crate) fn delete_frozen(&mut self, session_ids: &[&str]) -> Result<u64> {
        let Some(mut cold) = ColdWriter::open(self.path())? else { return Ok(0) };
        let rows = session_ids.iter().filter_map(|id| cold.get(id)).map(|entry| entry.session.rows).sum();
        cold.remove(session_ids).map(|()| rows)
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

/// Of the ids that start with what was typed, the one that is meant.
pub(super) fn only_one(ids: BTreeSet<String>, typed: &str) -> Result<String> {
    match ids.first() {
        Some(first) if first == typed || ids.len() == 1 && !typed.is_empty() => Ok(first.clone()),
        Some(_) if !typed.is_empty() => {
            let some: Vec<_> = ids.iter().take(4).collect();
            Err(Error::invalid(format!("several sessions start with {typed:?}, among them {some:?}"))
                .with_hint("give more of the id"))
        }
        _ => Err(no_such_session(typed)),
    }
}

fn find_original(frozen: &Frozen<'_>, handle: Handle) -> Result<Option<Vec<u8>>> {
    let (messages, mut found) = (&frozen.tables()[MESSAGES], None);
    frozen.each_row(Reading::Newest(&["role", "content"]), |_, cells| {
        let [role, body] = ["role", "content"].map(|name| messages.get(&cells, name).bytes().unwrap_or_default());
        found = (role == b"tool" && Handle::of(body) == handle).then(|| recalled(body));
        Ok(if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(found)
}

fn offer_rows(frozen: &Frozen<'_>, roles: &[String], hits: &mut Hits<'_>) -> Result<()> {
    const SEARCHED: [&str; 10] = [
        "id",
        "role",
        "timestamp",
        "active",
        "compacted",
        "display_kind",
        "tool_call_id",
        "content",
        "tool_name",
        "tool_calls",
    ];
    let messages = &frozen.tables()[MESSAGES];
    frozen.each_row(Reading::Newest(&SEARCHED), |_, cells| {
        let cell = |name| messages.get(&cells, name);
        let bytes = |name| cell(name).bytes().unwrap_or_default();
        let state = RowState::of(cell("active"), cell("compacted"));
        let is_wanted = roles.is_empty() || roles.iter().any(|role| role.as_bytes() == bytes("role"));
        if let Cell::Integer(id) = *cell("id")
            && is_wanted
            && state != RowState::Withdrawn
            && bytes("display_kind") != b"hidden"
        {
            let row = Candidate {
                id: MessageId(id),
                session_id: frozen.about().id.as_bytes(),
                role: bytes("role"),
                timestamp: cell("timestamp").number(),
                live: state == RowState::Live,
                tool_call_id: bytes("tool_call_id"),
                content: bytes("content"),
                tool_name: bytes("tool_name"),
                tool_calls: bytes("tool_calls"),
            };
            hits.offer(&row, false);
        }
        Ok(if hits.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })
}
