//! The SQLite implementation of `Reader`. A frozen session is unpacked into a temporary store and read from there.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::cold::directory::{Directory, Place};
use super::cold::{inspect, pairing};
use super::ledger::Ledger;
use super::notes::Note;
use crate::engine::Reader;
use crate::engine::leftovers::Belongings;
use crate::engine::query::{
    Among, CandidateQuery, FrozenFaults, Revision, RowQuery, Select, SessionQuery, StoreVersion, StrayIds, Visit,
    VisitCandidate, VisitRow,
};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::{leases, place, rows, search, session_files, sessions, undo_file};
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::hermes::columns::Columns;
use crate::hermes::leases::Leases;
use crate::hermes::ledger::Ties;
use crate::hermes::lineage::{Family, Members};
use crate::hermes::record::{Record, SessionRecord};
use crate::hermes::session_entry::SessionEntry;

/// How many unpacked frozen sessions are cached. This is enough for a session and its ancestors.
const KEPT_UNPACKED: usize = 8;

/// One snapshot of a store. `Access` is `()` for a reader, and the transaction's state for a writer.
pub(crate) struct View<'a, Access> {
    pub(super) store: &'a Db,
    /// `None` if this view ignores frozen sessions.
    pub(super) directory: Option<Directory<'a>>,
    unpacked: RefCell<HashMap<String, Rc<Db>>>,
    pub(super) access: Access,
}

pub(crate) type SqliteReader<'a> = View<'a, ()>;

impl<'a> SqliteReader<'a> {
    /// Sees only the sessions in the store.
    pub(crate) fn of(store: &'a Db) -> Self {
        Self::new(store, None, ())
    }

    pub(super) fn with_frozen(store: &'a Db, directory: Directory<'a>) -> Self {
        Self::new(store, Some(directory), ())
    }
}

impl<'a, Access> View<'a, Access> {
    pub(super) fn new(store: &'a Db, directory: Option<Directory<'a>>, access: Access) -> Self {
        Self { store, directory, unpacked: RefCell::default(), access }
    }

    pub(super) fn unpack_if_frozen(&self, session_id: &str) -> Result<Option<Db>> {
        let Some(directory) = &self.directory else { return Ok(None) };
        match directory.find(session_id)? {
            Some(Place::Cold(entry)) => directory.unpack(session_id, &entry).map(Some),
            _ => Ok(None),
        }
    }

    /// Calls `read` with the connection that has the session's rows.
    pub(super) fn on_rows_of<T>(&self, session_id: CellRef<'_>, read: impl FnOnce(&Db) -> Result<T>) -> Result<T> {
        let Some(id) = session_id.valid_text().filter(|_| self.directory.is_some()) else { return read(self.store) };
        let kept = self.unpacked.borrow().get(id).cloned();
        if let Some(unpacked) = kept {
            return read(&unpacked);
        }
        let Some(unpacked) = self.unpack_if_frozen(id)?.map(Rc::new) else { return read(self.store) };
        let mut kept = self.unpacked.take();
        if kept.len() >= KEPT_UNPACKED {
            kept.clear();
        }
        kept.insert(id.to_owned(), unpacked.clone());
        self.unpacked.replace(kept);
        read(&unpacked)
    }
}

impl<Access> Reader for View<'_, Access> {
    fn columns(&self) -> Result<Arc<Columns>> {
        Ok(self.store.schema()?.columns.clone())
    }

    fn sessions(&self, query: SessionQuery<'_>, visit: &mut Visit<'_, SessionEntry>) -> Result<()> {
        let entries = match (&self.directory, query) {
            (Some(directory), SessionQuery::RelatedTo(_) | SessionQuery::OwnedBy(_)) if directory.cold()?.is_none() => {
                return sessions::each_entry(self.store, query, visit);
            }
            (Some(directory), SessionQuery::All | SessionQuery::RelatedTo(_)) => {
                directory.all_entries(&mut Vec::new())?
            }
            (Some(directory), SessionQuery::OwnedBy(owner)) => {
                let mut entries = directory.all_entries(&mut Vec::new())?;
                entries.retain(|entry| entry.user_id.as_deref() == Some(owner));
                entries.sort_by_key(|entry| std::cmp::Reverse(entry.started_at.map(f64::to_bits)));
                entries
            }
            (Some(directory), SessionQuery::Named(id)) => Vec::from_iter(directory.entry(id)?),
            (Some(directory), SessionQuery::StartingWith(start)) => return directory.each_starting_with(start, visit),
            _ => return sessions::each_entry(self.store, query, visit),
        };
        for entry in entries {
            if visit(entry)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn session_row(&self, session_id: &str, columns: &[&str]) -> Result<Option<Record>> {
        if let Some(directory) = &self.directory
            && let Some(Place::Cold(entry)) = directory.find(session_id)?
        {
            let mut row = directory.summary_row(session_id, &entry, &mut Vec::new())?;
            return Ok(Some(Record(columns.iter().map(|&name| (name.to_owned(), row.take(name))).collect())));
        }
        sessions::row(self.store, session_id, columns)
    }

    fn session_record(&self, session_id: CellRef<'_>) -> Result<Option<SessionRecord>> {
        let linked = self.directory.as_ref().zip(session_id.valid_text());
        let parent = linked.map(|(directory, id)| directory.parent_for_export(id)).transpose()?.flatten();
        let Some(mut record) = self.on_rows_of(session_id, |store| place::session_record(store, session_id))? else {
            return Ok(None);
        };
        if let Some(parent) = parent {
            record.row.set("parent_session_id", parent);
        }
        Ok(Some(record))
    }

    fn readable_ids(&self) -> Result<Vec<String>> {
        let mut ids = sessions::readable_ids(self.store)?;
        if let Some(cold) = self.directory.as_ref().map(Directory::cold).transpose()?.flatten() {
            ids.extend(cold.all_entries()?.keys().cloned());
        }
        Ok(ids.into_iter().collect())
    }

    fn stray_ids(&self) -> Result<StrayIds> {
        sessions::stray_ids(self.store)
    }

    fn rows(&self, query: &RowQuery<'_>, select: Select<'_>, visit: &mut VisitRow<'_>) -> Result<()> {
        self.on_rows_of(query.session_id, |store| rows::each(store, query, select, visit))
    }

    fn candidates(&self, query: &CandidateQuery<'_>, visit: &mut VisitCandidate<'_>) -> Result<()> {
        match (query.among, &self.directory) {
            (Among::Frozen, Some(directory)) => inspect::candidates(directory, query, visit),
            (Among::Frozen, None) => Ok(()),
            (Among::Indexed | Among::Stored, _) => search::candidates(self.store, query, visit),
        }
    }

    fn titles(&self, among: Among) -> Result<Vec<(String, String)>> {
        match (among, &self.directory) {
            (Among::Frozen, Some(directory)) => inspect::titles(directory),
            (Among::Frozen, None) => Ok(Vec::new()),
            (Among::Indexed | Among::Stored, _) => sessions::titles(self.store),
        }
    }

    fn revision(&self, session_id: &str) -> Result<Option<Revision>> {
        sessions::revision(self.store, session_id)
    }

    fn store_version(&self) -> Result<Option<StoreVersion>> {
        self.store.version().map(Some)
    }

    fn leases(&self, session_ids: Option<&[&str]>) -> Result<Leases> {
        leases::read(self.store, session_ids)
    }

    fn ties(&self) -> Result<Ties> {
        Ok(Ledger::read(self.store)?.unwrap_or_default().ties)
    }

    fn belongings(&self, family: &Family, sessions: &Members) -> Result<Belongings> {
        let stored_ids: Vec<_> = sessions.iter().map(|&at| family.sessions[at].stored_id().to_owned()).collect();
        let ids = sessions.iter().map(|&at| family.sessions[at].id.as_str()).collect();
        Ok(Belongings {
            files: session_files::of_sessions(self.store.path(), self, &ids)?,
            undo_files: undo_file::erase::files_holding(self.store.path(), &stored_ids)?,
            stored_ids,
        })
    }

    fn frozen_faults(&self) -> Result<FrozenFaults> {
        let Some(directory) = &self.directory else { return Ok(FrozenFaults::default()) };
        pairing::faults(self.store, directory.cold()?)
    }

    fn import_marks(&self) -> Result<Vec<(String, String)>> {
        Note::Imported.all(&self.store.conn)
    }
}
