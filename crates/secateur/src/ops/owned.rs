//! Reading a store as one owner sees it: as if no other session existed.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use crate::engine::Reader;
use crate::engine::leftovers::Belongings;
use crate::engine::lookups::{Lookups, titles_of};
use crate::engine::query::{
    Among, CandidateQuery, FrozenFaults, MORE, Revision, RowQuery, Select, SessionQuery, StoreVersion, StrayIds, Visit,
    VisitCandidate, VisitRow,
};
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::hermes::columns::Columns;
use crate::hermes::leases::Leases;
use crate::hermes::ledger::Ties;
use crate::hermes::lineage::{Family, Members};
use crate::hermes::record::{Record, SessionRecord};
use crate::hermes::session_entry::SessionEntry;

/// Runs `work` with a reader that sees only this owner's sessions, or all sessions if there is no owner.
pub(crate) fn as_owner<T>(
    reader: &dyn Reader,
    owner: Option<&str>,
    work: impl FnOnce(&dyn Reader) -> Result<T>,
) -> Result<T> {
    match owner {
        Some(owner) => work(&Owned { all: reader, owner, known: RefCell::default() }),
        None => work(reader),
    }
}

struct Owned<'a> {
    all: &'a dyn Reader,
    owner: &'a str,
    /// The sessions that have been found to be the owner's.
    known: RefCell<HashSet<String>>,
}

impl Owned<'_> {
    fn owns<'a>(&self, session_id: impl Into<CellRef<'a>>) -> Result<bool> {
        let Some(id) = session_id.into().valid_text() else { return Ok(false) };
        if self.known.borrow().contains(id) {
            return Ok(true);
        }
        let row = self.all.session_row(id, &["user_id"])?;
        let is_owned = row.is_some_and(|row| row.text("user_id").as_deref() == Some(self.owner));
        if is_owned {
            self.known.borrow_mut().insert(id.to_owned());
        }
        Ok(is_owned)
    }
}

impl Reader for Owned<'_> {
    fn columns(&self) -> Result<Arc<Columns>> {
        self.all.columns()
    }

    fn sessions(&self, query: SessionQuery<'_>, visit: &mut Visit<'_, SessionEntry>) -> Result<()> {
        let asked = match query {
            SessionQuery::All | SessionQuery::NewestFirst(_) => SessionQuery::OwnedBy(self.owner),
            query => query,
        };
        self.all.sessions(asked, &mut |mut session| {
            let is_left_out =
                matches!(query, SessionQuery::NewestFirst(of) if session.frozen || !of.include(&session.source));
            if is_left_out || session.user_id.as_deref() != Some(self.owner) {
                return MORE;
            }
            self.known.borrow_mut().insert(session.id.clone());
            if let Some(parent) = &session.parent_id
                && !self.owns(parent)?
            {
                session.parent_id = None;
            }
            visit(session)
        })
    }

    fn session_row(&self, session_id: &str, columns: &[&str]) -> Result<Option<Record>> {
        if self.owns(session_id)? { self.all.session_row(session_id, columns) } else { Ok(None) }
    }

    fn session_record(&self, session_id: CellRef<'_>) -> Result<Option<SessionRecord>> {
        if self.owns(session_id)? { self.all.session_record(session_id) } else { Ok(None) }
    }

    fn readable_ids(&self) -> Result<Vec<String>> {
        Ok(self.entries(SessionQuery::All)?.into_iter().map(|session| session.id).collect())
    }

    fn stray_ids(&self) -> Result<StrayIds> {
        Ok(StrayIds::default())
    }

    fn rows(&self, query: &RowQuery<'_>, select: Select<'_>, visit: &mut VisitRow<'_>) -> Result<()> {
        if self.owns(query.session_id)? { self.all.rows(query, select, visit) } else { Ok(()) }
    }

    fn candidates(&self, query: &CandidateQuery<'_>, visit: &mut VisitCandidate<'_>) -> Result<()> {
        let scope = query.session_id.map_or(SessionQuery::All, SessionQuery::Named);
        let mut owned: HashSet<_> = self.entries(scope)?.into_iter().map(|session| session.id).collect();
        owned.retain(|id| query.wanted_sessions.is_none_or(|wanted| wanted.contains(id)));
        if owned.is_empty() {
            return Ok(());
        }
        self.all.candidates(&CandidateQuery { wanted_sessions: Some(&owned), ..*query }, &mut |candidate| {
            let is_owned = candidate.session_id.valid_text().is_some_and(|id| owned.contains(id));
            if is_owned { visit(candidate) } else { MORE }
        })
    }

    fn titles(&self, among: Among) -> Result<Vec<(String, String)>> {
        Ok(titles_of(self.entries(SessionQuery::All)?, among))
    }

    fn revision(&self, session_id: &str) -> Result<Option<Revision>> {
        if self.owns(session_id)? { self.all.revision(session_id) } else { Ok(None) }
    }

    fn store_version(&self) -> Result<Option<StoreVersion>> {
        self.all.store_version()
    }

    fn leases(&self, session_ids: Option<&[&str]>) -> Result<Leases> {
        self.all.leases(session_ids)
    }

    fn ties(&self) -> Result<Ties> {
        self.all.ties()
    }

    fn belongings(&self, family: &Family, sessions: &Members) -> Result<Belongings> {
        self.all.belongings(family, sessions)
    }

    /// These would name the sessions of others.
    fn frozen_faults(&self) -> Result<FrozenFaults> {
        Ok(FrozenFaults::default())
    }

    fn import_marks(&self) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }
}
