//! The PostgreSQL implementation of `Reader`. Hermes never uses such a store, so it has no leases, ledger or cold file.

use std::sync::{Arc, LazyLock};

use super::held::{Held, SessionState};
use super::link::{Statement, Transaction, column};
use super::{rows, search, sessions};
use crate::engine::Reader;
use crate::engine::leftovers::Belongings;
use crate::engine::query::{
    Among, CandidateQuery, FrozenFaults, Revision, RowQuery, Select, SessionQuery, StoreVersion, StrayIds, Visit,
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
use crate::hermes::usual_columns::{MESSAGE_COLUMNS, SESSION_COLUMNS};

static COLUMNS: LazyLock<Arc<Columns>> = LazyLock::new(|| {
    let [messages, sessions] =
        [MESSAGE_COLUMNS, SESSION_COLUMNS].map(|usual| usual.iter().map(|&(name, _)| name.to_owned()).collect());
    Arc::new(Columns { messages, sessions, message_referrers: Vec::new(), takes_any: true })
});

/// The store within one transaction. In one that only reads, no session is held.
pub(super) struct View<'a> {
    pub(super) tx: &'a Transaction<'a>,
    pub(super) held: Held<'a>,
}

impl<'a> View<'a> {
    pub(super) fn new(tx: &'a Transaction<'a>, token: i64) -> Self {
        Self { tx, held: Held::new(tx, token) }
    }

    fn look<T>(&self, session_id: &str, read: impl Fn(&SessionState) -> T) -> Result<Option<T>> {
        match self.held.look(session_id, &read) {
            Some(known) => Ok(known),
            None => Ok(SessionState::read(self.tx, session_id)?.as_ref().map(read)),
        }
    }

    /// The first `N` columns of each result, as text.
    pub(super) fn texts<const N: usize>(&self, select: Statement) -> Result<Vec<[String; N]>> {
        self.held.save()?;
        let texts = |row| {
            let mut texts = [const { String::new() }; N];
            for (at, text) in texts.iter_mut().enumerate() {
                *text = String::from_utf8_lossy(column(row, at)?).into_owned();
            }
            Ok(texts)
        };
        self.tx.query(select)?.iter().map(texts).collect()
    }

    fn pairs(&self, select: &str) -> Result<Vec<(String, String)>> {
        Ok(self.texts::<2>(Statement::new(select))?.into_iter().map(Into::into).collect())
    }
}

impl Reader for View<'_> {
    fn columns(&self) -> Result<Arc<Columns>> {
        Ok(COLUMNS.clone())
    }

    fn sessions(&self, query: SessionQuery<'_>, visit: &mut Visit<'_, SessionEntry>) -> Result<()> {
        self.held.save()?;
        sessions::each_entry(self.tx, query, visit)
    }

    fn session_row(&self, session_id: &str, columns: &[&str]) -> Result<Option<Record>> {
        self.look(session_id, |state| Record(columns.iter().map(|&it| (it.to_owned(), state.get(it).into())).collect()))
    }

    fn session_record(&self, session_id: CellRef<'_>) -> Result<Option<SessionRecord>> {
        self.held.save()?;
        sessions::record(self.tx, session_id.bytes().unwrap_or_default())
    }

    fn readable_ids(&self) -> Result<Vec<String>> {
        Ok(self.texts::<1>(Statement::new("SELECT id FROM secateur.sessions"))?.concat())
    }

    /// Only we write to the tables, and we make no such ids.
    fn stray_ids(&self) -> Result<StrayIds> {
        Ok(StrayIds::default())
    }

    fn rows(&self, query: &RowQuery<'_>, select: Select<'_>, visit: &mut VisitRow<'_>) -> Result<()> {
        rows::each(self.tx, query, select, visit)
    }

    fn candidates(&self, query: &CandidateQuery<'_>, visit: &mut VisitCandidate<'_>) -> Result<()> {
        if query.among == Among::Frozen { Ok(()) } else { search::candidates(self.tx, query, visit) }
    }

    fn titles(&self, among: Among) -> Result<Vec<(String, String)>> {
        match among {
            Among::Frozen => Ok(Vec::new()),
            _ => self.pairs("SELECT id, title FROM secateur.sessions WHERE title IS NOT NULL ORDER BY started_at DESC"),
        }
    }

    fn revision(&self, session_id: &str) -> Result<Option<Revision>> {
        self.look(session_id, SessionState::revision)
    }

    fn store_version(&self) -> Result<Option<StoreVersion>> {
        Ok(None)
    }

    fn leases(&self, _session_ids: Option<&[&str]>) -> Result<Leases> {
        Ok(Leases::default())
    }

    fn ties(&self) -> Result<Ties> {
        Ok(Ties::default())
    }

    fn belongings(&self, _family: &Family, _sessions: &Members) -> Result<Belongings> {
        Ok(Belongings::default())
    }

    fn frozen_faults(&self) -> Result<FrozenFaults> {
        Ok(FrozenFaults::default())
    }

    fn import_marks(&self) -> Result<Vec<(String, String)>> {
        self.pairs("SELECT key, mark FROM secateur.import_marks")
    }
}
