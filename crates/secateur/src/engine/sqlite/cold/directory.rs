//! Looks up sessions and their parents across both the store and its cold file.
//!
//! A session is identified by its id and its start time, since an id can be reused. The store may have another session,
//! or another version of the same session, under the id of a frozen one. The frozen one is then listed under the id
//! that a thaw would give it: its own with `_thawed` added. The id under which a session is listed is called its *name*
//! here.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use super::{ColdFile, Entry, Frozen, Reading, temp_store};
use crate::engine::query::{MORE, SessionQuery, Visit, more_if};
use crate::engine::sqlite::cold::path_for;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::notes::{self, Note};
use crate::engine::sqlite::tables::{MESSAGES, SESSIONS, Table};
use crate::engine::sqlite::{rows, sessions};
use crate::error::{ErrorKind, Failure, Result};
use crate::hermes::cell::Cell;
use crate::hermes::limits::TIMESTAMPS;
use crate::hermes::record::Record;
use crate::hermes::same_message::row_digest;
use crate::hermes::session::no_such_session;
use crate::hermes::session_entry::SessionEntry;
use crate::hermes::title::{is_title_for, title_of};

const RENAME_SUFFIX: &str = "_thawed";

/// Where a session is read from.
#[derive(Debug, Clone)]
pub(crate) enum Place {
    Store,
    Cold(Box<Entry>),
}

/// How much of a frozen session is also in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overlap {
    Nothing,
    /// Some of its rows: a freeze or a thaw is under way or was killed.
    Part,
    /// All of its rows, so the frozen copy is redundant.
    Everything,
}

/// How a frozen session relates to the store.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    /// The id under which it is listed: its own, with `_thawed` added until no other session has it.
    pub(crate) name: String,
    pub(crate) overlap: Overlap,
}

enum Cold<'a> {
    /// Opened on first use, so that a query that needs only the store does not wait for a running freeze.
    Lazy(Box<OnceCell<Option<ColdFile>>>),
    Open(Option<&'a ColdFile>),
}

/// The sessions of a store and its cold file. Once it has opened that file, it holds its lock.
pub(crate) struct Directory<'a> {
    pub(crate) store: &'a Db,
    cold: Cold<'a>,
    identities: RefCell<HashMap<String, Identity>>,
}

impl<'a> Directory<'a> {
    pub(crate) fn of(store: &'a Db) -> Self {
        Self { store, cold: Cold::Lazy(Box::default()), identities: RefCell::default() }
    }

    /// For a caller that already has the cold file open, or knows that there is none.
    pub(crate) fn with_cold(store: &'a Db, cold: Option<&'a ColdFile>) -> Self {
        Self { store, cold: Cold::Open(cold), identities: RefCell::default() }
    }

    pub(crate) fn cold(&self) -> Result<Option<&ColdFile>> {
        match &self.cold {
            Cold::Open(cold) => Ok(*cold),
            Cold::Lazy(cell) => match cell.get() {
                Some(cold) => Ok(cold.as_ref()),
                None => {
                    let path = path_for(self.store.path());
                    // A freeze locks the cold file and then the store. Release our snapshot first, to avoid a deadlock.
                    let cold = match path.symlink_metadata() {
                        Ok(_) => self.store.between_snapshots(|| ColdFile::open(&path))?,
                        Err(_) => ColdFile::open(&path)?,
                    };
                    Ok(cell.get_or_init(|| cold).as_ref())
                }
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

    /// How much of the frozen session the store has under `name`. `None` if another session or version has that id.
    fn overlap(&self, entry: &Entry, name: &str) -> Result<Option<Overlap>> {
        let store = self.store;
        let Some(session) = sessions::info(store, name)? else {
            return Ok((!rows::exist(store, name)?).then_some(Overlap::Nothing));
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

    /// The frozen sessions whose name starts with `prefix`, with their names. Redundant copies of sessions in the store
    /// are left out.
    pub(crate) fn frozen(&self, prefix: &str) -> Result<Vec<(String, Entry)>> {
        let Some(cold) = self.cold()? else { return Ok(Vec::new()) };
        // The prefix may include part of `_thawed`, which the ids in the file do not have.
        let suffix_at = prefix.match_indices('_').map(|(at, _)| at).find(|&at| {
            let rest = prefix[at..].trim_start_matches(RENAME_SUFFIX);
            RENAME_SUFFIX.starts_with(rest)
        });
        let mut found = Vec::new();
        if prefix.is_empty() {
            // Cache the whole index, so that the lookups below do not each read a page.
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

    /// Where the session with exactly this name is.
    pub(crate) fn find(&self, name: &str) -> Result<Option<Place>> {
        let is_in_store = sessions::exists(self.store, name)?;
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
        Ok(sessions::exists(self.store, name)?.then_some(Place::Store))
    }

    pub(crate) fn unpack(&self, name: &str, entry: &Entry) -> Result<Db> {
        temp_store::of_frozen(self.cold()?.ok_or_else(|| no_such_session(name))?, entry, name)
    }

    /// The parent that an export must write for this session. `None` keeps the value in its row, and `Some(None)`
    /// clears it.
    pub(crate) fn parent_for_export(&self, name: &str) -> Result<Option<Option<String>>> {
        if let Some(parent) = self.entry(name)?.and_then(|entry| entry.parent_id) {
            return Ok(Some(Some(parent)));
        }
        let Some(Place::Cold(entry)) = self.find(name)? else { return Ok(None) };
        // The parent is gone. If another session has its id now, clear the link, or an import would attach it there.
        let namesake = entry.session.parent_id.map(|id| self.find(&id)).transpose()?.flatten();
        Ok(namesake.map(|_| None))
    }

    /// Sets the parent of a stored session to the frozen session with the stored id `noted`. The session's own row
    /// cannot refer to a parent outside the store.
    fn link_to_frozen_parent(&self, session: &mut SessionEntry, noted: &str) -> Result<()> {
        // The note may be left from an earlier session with this id, which Hermes deleted.
        let parent = self.cold_entry(noted)?.filter(|parent| began_by(session.started_at, parent.session.frozen_at));
        session.parent_id = Some(noted.to_owned());
        session.relink(noted, parent.map(|parent| self.identity(&parent)).transpose()?.map(|identity| identity.name));
        Ok(())
    }

    /// The current name of the session that a frozen session's row refers to as `id`. `None` if it no longer exists.
    fn meant_by_frozen(&self, child: &Entry, id: &str) -> Result<Option<String>> {
        Ok(match self.relative_of(child, id)? {
            Some(Place::Cold(entry)) => Some(self.identity(&entry)?.name),
            place => place.map(|_| id.to_owned()),
        })
    }

    /// Finds the session that a frozen session's row refers to as `id`. A session with that id that started after the
    /// freeze does not count.
    pub(crate) fn relative_of(&self, child: &Entry, id: &str) -> Result<Option<Place>> {
        let existed = |started_at| began_by(started_at, child.session.frozen_at);
        let in_store = sessions::info(self.store, id)?.filter(|session| existed(session.started_at));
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

    /// A frozen session's row of `sessions`, without its prompt. If that is damaged, it is filled in from the index.
    pub(crate) fn summary_row(&self, name: &str, entry: &Entry, failures: &mut Vec<Failure>) -> Result<Record> {
        let cold = self.cold()?.ok_or_else(|| no_such_session(name))?;
        let about = &entry.session;
        let mut row = match cold.with(entry, |frozen| Ok(frozen.head(Reading::Summary)?.0)) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                failures.push(Failure::of(name, &error));
                let started_at = about.started_at.map_or(Cell::Null, Cell::Real);
                [
                    ("source", about.source.clone().into()),
                    ("title", about.title.clone().into()),
                    ("started_at", started_at),
                ]
                .into()
            }
            row => row?,
        };
        row.set("id", name.to_owned());
        about.correct_parent(&mut row);
        Ok(row)
    }

    fn frozen_entry(&self, entry: &Entry, failures: &mut Vec<Failure>) -> Result<SessionEntry> {
        let Identity { name, overlap } = self.identity(entry)?;
        let about = &entry.session;
        let row = self.summary_row(&name, entry, failures)?;
        let newest_message = about.last_message_at.filter(|time| TIMESTAMPS.contains(time));
        let mut session = SessionEntry::read(|column| row.get(column).as_ref(), newest_message, about.rows > 0);
        session.ended = true;
        session.frozen = true;
        session.details.frozen_as = Some(about.id.clone());
        session.details.frozen_conversation.clone_from(&about.conversation);
        session.details.is_partly_stored = overlap == Overlap::Part;
        for stored_id in session.linked_ids() {
            session.relink(&stored_id, self.meant_by_frozen(entry, &stored_id)?);
        }
        Ok(session)
    }

    fn stored_entries(&self, query: SessionQuery<'_>) -> Result<Vec<SessionEntry>> {
        let mut entries = Vec::new();
        sessions::each_entry(self.store, query, &mut |entry| {
            entries.push(entry);
            MORE
        })?;
        Ok(entries)
    }

    /// The session with exactly this name, whether stored or frozen.
    pub(crate) fn entry(&self, name: &str) -> Result<Option<SessionEntry>> {
        if let Some(Place::Cold(entry)) = self.find(name)? {
            return self.frozen_entry(&entry, &mut Vec::new()).map(Some);
        }
        let Some(mut session) = self.stored_entries(SessionQuery::Named(name))?.pop() else { return Ok(None) };
        if session.parent_id.is_none()
            && let Some(noted) = Note::Parent.get(self.store, name)?
        {
            self.link_to_frozen_parent(&mut session, &noted)?;
        }
        Ok(Some(session))
    }

    pub(crate) fn each_starting_with(&self, start: &str, visit: &mut Visit<'_, SessionEntry>) -> Result<()> {
        let frozen = self.frozen(start)?;
        let mut wants_more = true;
        sessions::each_entry(self.store, SessionQuery::StartingWith(start), &mut |session| {
            wants_more = frozen.iter().any(|(name, _)| *name == session.id) || visit(session)?.is_continue();
            more_if(wants_more)
        })?;
        for (_, entry) in &frozen {
            wants_more = wants_more && visit(self.frozen_entry(entry, &mut Vec::new())?)?.is_continue();
        }
        Ok(())
    }

    /// Every session in the store and the cold file. A damaged frozen one is included, and also added to `failures`.
    pub(crate) fn all_entries(&self, failures: &mut Vec<Failure>) -> Result<Vec<SessionEntry>> {
        // Lock the cold file first, so that no session is frozen or thawed while the store is read.
        let has_cold_file = self.cold()?.is_some();
        self.store.read(|| {
            let mut sessions = self.stored_entries(SessionQuery::All)?;
            if !has_cold_file {
                return Ok(sessions);
            }
            let frozen = self.frozen("")?;
            let frozen_names: BTreeSet<_> = frozen.iter().map(|(name, _)| name.as_str()).collect();
            sessions.retain(|session| !frozen_names.contains(session.id.as_str()));
            let noted_parents: HashMap<_, _> = Note::Parent.all(&self.store.conn)?.into_iter().collect();
            for session in &mut sessions {
                if let Some(noted) = noted_parents.get(&session.id).filter(|_| session.parent_id.is_none()) {
                    self.link_to_frozen_parent(session, noted)?;
                }
                if let Some(version) =
                    self.cold_entry(&session.id)?.filter(|it| it.session.started_like(session.started_at))
                {
                    session.details.frozen_version = Some(self.identity(&version)?.name);
                }
            }
            for (_, entry) in &frozen {
                sessions.push(self.frozen_entry(entry, failures)?);
            }
            Ok(sessions)
        })
    }
}

/// Whether a session had started by `time`. True if its start time is missing or implausible.
fn began_by(started_at: Option<f64>, time: f64) -> bool {
    started_at.filter(|at| TIMESTAMPS.contains(at)).is_none_or(|at| at <= time)
}

/// Whether the store's session has the frozen one's title and prompt, and each of its rows in the same state.
fn holds_all_of(store: &Db, name: &str, frozen: &Frozen<'_>) -> Result<bool> {
    let (frozen_row, _) = frozen.head(Reading::Head)?;
    let sessions = Table::read(&store.conn, &frozen.tables()[SESSIONS].name, "id")?;
    let stored_row = sessions.rows(store, &name)?.pop().unwrap_or_default();
    let has_prompt = ["system_prompt", "system_prompt_hash"]
        .iter()
        .all(|column| frozen_row.get(column).is_null() || frozen_row.get(column) == stored_row.get(column));
    let stored_title = title_of(&stored_row).unwrap_or_default();
    if !has_prompt || title_of(&frozen_row).is_some_and(|title| !is_title_for(&stored_title, &title)) {
        return Ok(false);
    }
    let columns = &frozen.tables()[MESSAGES];
    let digest = |row: Record| row_digest(&row, columns.columns.iter().map(|column| column.name.as_str()));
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
