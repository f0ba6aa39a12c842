//! Which sessions exist, where each is and who descends from whom, over both the store and its cold file.
//!
//! A session is identified by its id and its start time, since an id can be used again. If the store has another
//! session under the id of a frozen one, or another version of the same session, the frozen one goes by the id that a
//! thaw would give it: its own with `_thawed` added.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use super::cold::{ColdFile, Entry, Frozen, Reading};
use super::notes::{self, Note};
use super::tables::{DISPLAY_COLUMNS, MESSAGES, Record, SESSIONS, Table};
use super::{Failure, place, view};
use crate::catalog::{Family, SessionEntry};
use crate::error::{Error, ErrorKind, Result};
use crate::store::ReadOnlyStore;
use crate::store::cell::{Cell, hash_value};
use crate::store::row::TIMESTAMPS;
use crate::store::sessions::no_such_session;

const RENAME_SUFFIX: &str = "_thawed";

/// Where a session is read from.
#[derive(Debug, Clone)]
pub(crate) enum Place {
    Store,
    Cold(Box<Entry>),
}

/// What the store has of a frozen session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overlap {
    Nothing,
    /// Some of its rows: a freeze or a thaw is under way or was killed.
    Part,
    /// All that the frozen copy says, so that copy is redundant.
    Everything,
}

/// How a frozen session relates to the store.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    /// The id that it goes by.
    pub(crate) name: String,
    pub(crate) overlap: Overlap,
}

enum Cold<'a> {
    /// Opened when first needed, so that a question about the store alone does not wait for a freeze.
    Lazy(Box<OnceCell<Option<ColdFile>>>),
    Open(Option<&'a ColdFile>),
}

/// The sessions of a store and its cold file. Once it has opened that file, it holds its lock.
pub(crate) struct Directory<'a> {
    pub(crate) store: &'a ReadOnlyStore,
    cold: Cold<'a>,
    identities: RefCell<HashMap<String, Identity>>,
}

impl<'a> Directory<'a> {
    pub(crate) fn of(store: &'a ReadOnlyStore) -> Self {
        Self { store, cold: Cold::Lazy(Box::default()), identities: RefCell::default() }
    }

    /// For a caller that already has the cold file open, or knows that there is none.
    pub(crate) fn with_cold(store: &'a ReadOnlyStore, cold: Option<&'a ColdFile>) -> Self {
        Self { store, cold: Cold::Open(cold), identities: RefCell::default() }
    }

    pub(crate) fn cold(&self) -> Result<Option<&ColdFile>> {
        match &self.cold {
            Cold::Open(cold) => Ok(*cold),
            Cold::Lazy(cell) => match cell.get() {
                Some(cold) => Ok(cold.as_ref()),
                None => ColdFile::open(&self.store.cold_path()).map(|cold| cell.get_or_init(|| cold).as_ref()),
            },
        }
    }

    pub(crate) fn cold_entry(&self, id: &str) -> Result<Option<Entry>> {
        self.cold()?.map_or(Ok(None), |cold| cold.entry(id))
    }

    pub(crate) fn identity(&self, entry: &Entry) -> Result<Identity> {
        if let Some(known) = self.identities.borrow().get(&entry.session.id) {
            return Ok(known.clone());
        }
        let mut name = entry.session.id.clone();
        let overlap = loop {
            let is_another_frozen_id = name != entry.session.id && self.cold_entry(&name)?.is_some();
            if !is_another_frozen_id && let Some(overlap) = self.overlap(entry, &name)? {
                break overlap;
            }
            name += RENAME_SUFFIX;
        };
        let identity = Identity { name, overlap };
        self.identities.borrow_mut().insert(entry.session.id.clone(), identity.clone());
        Ok(identity)
    }

    /// `None` if the store uses this name for something else.
    fn overlap(&self, entry: &Entry, name: &str) -> Result<Option<Overlap>> {
        let store = self.store;
        let Some(session) = store.find_session(name)? else {
            let mut orphans = store.conn.prepare_cached("SELECT 1 FROM messages WHERE session_id = ?1")?;
            return Ok((!orphans.exists([name])?).then_some(Overlap::Nothing));
        };
        if !entry.session.started_like(session.started_at) {
            return Ok(None);
        }
        let is_this_version =
            notes::frozen_at(store, &entry.session.id)?.is_none_or(|at| at == entry.session.frozen_at);
        if is_this_version && Note::Partial.get(store, name)?.is_some() {
            return Ok(Some(Overlap::Part));
        }
        let Some(cold) = self.cold()? else { return Ok(None) };
        match cold.with(entry, |frozen| store.read(|| holds_all_of(store, name, frozen))) {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            held => Ok(held?.then_some(Overlap::Everything)),
        }
    }

    /// The frozen sessions with the ids that they go by, but for redundant copies of sessions in the store.
    pub(crate) fn frozen(&self, prefix: &str) -> Result<Vec<(String, Entry)>> {
        let Some(cold) = self.cold()? else { return Ok(Vec::new()) };
        // A prefix can reach into the suffix of a renamed session, which the file does not have.
        let suffix_at = prefix.match_indices('_').map(|(at, _)| at).find(|&at| {
            let rest = prefix[at..].trim_start_matches(RENAME_SUFFIX);
            RENAME_SUFFIX.starts_with(rest)
        });
        let mut found = Vec::new();
        if prefix.is_empty() {
            // Later look-ups then need not read a page each.
            cold.all_entries()?;
        }
        for entry in cold.entries(&prefix[..suffix_at.unwrap_or(prefix.len())])? {
            let Identity { name, overlap } = self.identity(&entry)?;
            if overlap != Overlap::Everything && name.starts_with(prefix) {
                found.push((name, entry));
            }
        }
        Ok(found)
    }

    /// The session that goes by exactly this id.
    pub(crate) fn find(&self, name: &str) -> Result<Option<Place>> {
        let is_in_store = self.store.find_session(name)?.is_some();
        if is_in_store && Note::Partial.get(self.store, name)?.is_none() {
            return Ok(Some(Place::Store));
        }
        for id in std::iter::successors(Some(name), |id| id.strip_suffix(RENAME_SUFFIX)) {
            if let Some(entry) = self.cold_entry(id)? {
                let identity = self.identity(&entry)?;
                if identity.name == name && identity.overlap != Overlap::Everything {
                    return Ok(Some(Place::Cold(entry.into())));
                }
            }
        }
        // A thaw may have finished while we waited for the cold file.
        Ok(self.store.find_session(name)?.map(|_| Place::Store))
    }

    pub(crate) fn require(&self, name: &str) -> Result<Place> {
        self.find(name)?.ok_or_else(|| self.not_found(name))
    }

    fn not_found(&self, name: &str) -> Error {
        match notes::frozen_at(self.store, name) {
            Ok(Some(_)) => super::cold_record::missing_sessions(self.store, &[name.to_owned()]),
            _ => no_such_session(name),
        }
    }

    /// The session with this id, or else the only one whose id starts with it.
    pub(crate) fn resolve(&self, typed: &str) -> Result<(String, Place)> {
        if let Some(place) = self.find(typed)? {
            return Ok((typed.to_owned(), place));
        }
        let mut names: BTreeSet<_> = self.frozen(typed)?.into_iter().map(|(name, _)| name).collect();
        match self.store.resolve_session(typed) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            id => _ = names.insert(id?),
        }
        match names.first() {
            Some(name) if names.len() == 1 && !typed.is_empty() => Ok((name.clone(), self.require(name)?)),
            Some(_) if !typed.is_empty() => {
                let some: Vec<_> = names.iter().take(4).collect();
                Err(Error::invalid(format!("several sessions start with {typed:?}, among them {some:?}"))
                    .with_hint("give more of the id"))
            }
            _ => Err(self.not_found(typed)),
        }
    }

    /// Calls `read` with a store that has the session under this name. A frozen one is unpacked for that.
    pub(crate) fn read<T>(
        &self,
        name: &str,
        place: &Place,
        read: impl FnOnce(&ReadOnlyStore) -> Result<T>,
    ) -> Result<T> {
        match place {
            Place::Store => read(self.store),
            Place::Cold(entry) => read(&self.unpack(name, entry)?),
        }
    }

    pub(crate) fn unpack(&self, name: &str, entry: &Entry) -> Result<ReadOnlyStore> {
        view::of_frozen(self.cold()?.ok_or_else(|| no_such_session(name))?, entry, name)
    }

    /// The id of a session's parent, if that parent still exists.
    pub(crate) fn parent_of(&self, name: &str, place: &Place) -> Result<Option<String>> {
        match place {
            Place::Cold(child) => match &child.session.parent_id {
                Some(parent) => self.meant_by_frozen(child, parent),
                None => Ok(None),
            },
            Place::Store => {
                let Some(child) = self.store.find_session(name)? else { return Ok(None) };
                match child.parent_id {
                    Some(parent) => Ok(self.store.find_session(&parent)?.map(|parent| parent.id)),
                    None => self.frozen_parent_of(name, child.started_at),
                }
            }
        }
    }

    /// For a session in the store. The note may be left from a namesake that Hermes deleted.
    fn frozen_parent_of(&self, name: &str, started_at: Option<f64>) -> Result<Option<String>> {
        let Some(parent) = Note::Parent.get(self.store, name)? else { return Ok(None) };
        match self.cold_entry(&parent)? {
            Some(entry) if began_by(started_at, entry.session.frozen_at) => Ok(Some(self.identity(&entry)?.name)),
            _ => Ok(None),
        }
    }

    /// The id that the session goes by which a frozen one knows as `id`.
    fn meant_by_frozen(&self, child: &Entry, id: &str) -> Result<Option<String>> {
        Ok(match self.relative_of(child, id)? {
            Some(Place::Cold(entry)) => Some(self.identity(&entry)?.name),
            place => place.map(|_| id.to_owned()),
        })
    }

    /// Where the session is that a frozen one knows as `id`. One that began after the freeze only shares that id.
    pub(super) fn relative_of(&self, child: &Entry, id: &str) -> Result<Option<Place>> {
        let existed = |started_at| began_by(started_at, child.session.frozen_at);
        let in_store = self.store.find_session(id)?.filter(|session| existed(session.started_at));
        let frozen = self.cold_entry(id)?.filter(|entry| existed(entry.session.started_at));
        Ok(match (in_store, frozen) {
            (Some(later), Some(earlier))
                if later.started_at > earlier.session.started_at && later.started_at <= child.session.started_at =>
            {
                Some(Place::Store)
            }
            (_, Some(entry)) => Some(Place::Cold(entry.into())),
            (in_store, None) => in_store.map(|_| Place::Store),
        })
    }

    /// Visits a session and then its ancestors, nearest first, until `visit` breaks.
    pub(crate) fn each_in_line(
        &self,
        name: &str,
        mut visit: impl FnMut(&str, &Place) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut seen = BTreeSet::new();
        let mut next = Some(name.to_owned());
        while let Some(name) = next.filter(|name| seen.insert(name.clone())) {
            let place = self.require(&name)?;
            if visit(&name, &place)?.is_break() {
                break;
            }
            next = self.parent_of(&name, &place)?;
        }
        Ok(())
    }

    /// Every session of both files. Of a damaged frozen one there is only what the index says, and a failure.
    pub(crate) fn family(&self, failures: &mut Vec<Failure>) -> Result<Family> {
        // The cold file's lock comes first, so that no session moves while the store is read.
        let Some(cold) = self.cold()? else { return self.store.read(|| Family::of(self.store)) };
        self.store.read(|| {
            let frozen = self.frozen("")?;
            let frozen_names: BTreeSet<_> = frozen.iter().map(|(name, _)| name.as_str()).collect();
            let mut sessions = Family::of(self.store)?.sessions;
            sessions.retain(|session| !frozen_names.contains(session.id.as_str()));
            let awaited: HashMap<_, _> = Note::Parent.all(&self.store.conn)?.into_iter().collect();
            for session in sessions.iter_mut().filter(|session| session.parent_id.is_none()) {
                if let Some(stored_id) = awaited.get(&session.id) {
                    session.parent_id = Some(stored_id.clone());
                    session.relink(stored_id, self.frozen_parent_of(&session.id, session.started_at)?);
                }
            }
            for (name, entry) in &frozen {
                let mut session = match cold.with(entry, |frozen| Ok(frozen.head(Reading::Summary)?.0)) {
                    Ok(row) => SessionEntry::of_frozen(&entry.session, |column| row.get(column)),
                    Err(error) if error.kind() == ErrorKind::Damaged => {
                        failures.push(Failure::of(name, &error));
                        SessionEntry::of_frozen(&entry.session, |_| &Cell::Null)
                    }
                    Err(error) => return Err(error),
                };
                session.id.clone_from(name);
                for stored_id in session.linked_ids() {
                    session.relink(&stored_id, self.meant_by_frozen(entry, &stored_id)?);
                }
                sessions.push(session);
            }
            Ok(Family::new(sessions))
        })
    }
}

/// A start time that is nonsense rules nothing out.
fn began_by(started_at: Option<f64>, time: f64) -> bool {
    started_at.filter(|at| TIMESTAMPS.contains(at)).is_none_or(|at| at <= time)
}

/// Whether the store's session has the frozen one's title and prompt, and each of its rows in the same state.
fn holds_all_of(store: &ReadOnlyStore, name: &str, frozen: &Frozen<'_>) -> Result<bool> {
    let (frozen_row, _) = frozen.head(Reading::Head)?;
    let sessions = Table::read(&store.conn, &frozen.tables()[SESSIONS].name, "id")?;
    let stored_row = sessions.rows(store, &name)?.pop().unwrap_or_default();
    let has_prompt = ["system_prompt", "system_prompt_hash"]
        .iter()
        .all(|column| frozen_row.get(column).is_null() || frozen_row.get(column) == stored_row.get(column));
    let stored_title = stored_row.text("title").unwrap_or_default();
    if !has_prompt || frozen_row.text("title").is_some_and(|title| !place::is_title_for(&stored_title, &title)) {
        return Ok(false);
    }
    let columns = &frozen.tables()[MESSAGES];
    let digest = |row: Record| {
        let mut hasher = blake3::Hasher::new();
        let names = columns.columns.iter().map(|column| column.name.as_str());
        for name in names.filter(|name| !["id", "session_id"].contains(name) && !DISPLAY_COLUMNS.contains(name)) {
            hash_value(&mut hasher, row.get(name).as_ref());
        }
        hasher.finalize()
    };
    let mut stored: HashMap<_, u64> = HashMap::new();
    let messages = Table::read(&store.conn, "messages", "session_id")?;
    messages.each_row(store, &name, |cells| {
        *stored.entry(digest(messages.record(cells))).or_default() += 1;
        Ok(())
    })?;
    let mut has_all = true;
    frozen.each_row(Reading::Messages, |_, cells| {
        match stored.get_mut(&digest(columns.record(cells))) {
            Some(count @ 1..) => *count -= 1,
            _ => has_all = false,
        }
        Ok(if has_all { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(has_all)
}
