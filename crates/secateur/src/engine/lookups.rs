//! Convenience queries for any engine, built on the methods of `Reader`.

use std::collections::{BTreeSet, HashSet};

use crate::engine::query::{Among, Flow, MORE, Order, RowQuery, Select, SessionQuery, more_if};
use crate::engine::traits::Reader;
use crate::error::{Error, Result};
use crate::hermes::cell::CellRef;
use crate::hermes::columns::HermesRelease;
use crate::hermes::lineage::Family;
use crate::hermes::owner::LineOwner;
use crate::hermes::record::{Record, RowRef};
use crate::hermes::retention::Retention;
use crate::hermes::row::{RowState, StoredRow};
use crate::hermes::session::{SessionInfo, count_calls, no_such_session};
use crate::hermes::session_entry::SessionEntry;
use crate::hermes::standing::Standings;
use crate::hermes::version::Version;
use crate::message::{Message, MessageId};

/// How many matching ids the error for an ambiguous prefix lists.
const AMBIGUOUS_IDS_SHOWN: usize = 4;

pub(crate) trait Lookups: Reader {
    fn release(&self) -> Result<HermesRelease> {
        Ok(self.columns()?.release())
    }

    fn entries(&self, query: SessionQuery<'_>) -> Result<Vec<SessionEntry>> {
        let mut entries = Vec::new();
        self.sessions(query, &mut |entry| {
            entries.push(entry);
            MORE
        })?;
        Ok(entries)
    }

    fn entry(&self, session_id: &str) -> Result<Option<SessionEntry>> {
        Ok(self.entries(SessionQuery::Named(session_id))?.pop())
    }

    fn family(&self) -> Result<Family> {
        Ok(Family::new(self.entries(SessionQuery::All)?))
    }

    /// A family that has these sessions and their relatives.
    fn family_of(&self, session_ids: &[&str]) -> Result<Family> {
        Ok(Family::new(self.entries(SessionQuery::RelatedTo(session_ids))?))
    }

    fn has_session(&self, session_id: &str) -> Result<bool> {
        Ok(self.session_row(session_id, &["id"])?.is_some())
    }

    fn is_frozen(&self, session_id: &str) -> Result<bool> {
        Ok(self.entry(session_id)?.is_some_and(|entry| entry.frozen))
    }

    fn require_session(&self, session_id: &str) -> Result<()> {
        if self.has_session(session_id)? { Ok(()) } else { Err(self.not_found(session_id)) }
    }

    /// The error for an unknown session. If the session was frozen but is missing from the cold file, it says so.
    fn not_found(&self, session_id: &str) -> Error {
        let faults = self.frozen_faults().unwrap_or_default();
        let is_missing = faults.missing_ids.iter().any(|id| id == session_id);
        faults.missing.filter(|_| is_missing).unwrap_or_else(|| no_such_session(session_id))
    }

    fn session_info(&self, session_id: &str) -> Result<SessionInfo> {
        let row = self.session_row(session_id, &SessionInfo::COLUMNS)?;
        Ok(SessionInfo::read(&row.ok_or_else(|| no_such_session(session_id))?))
    }

    /// The id of the session that has this id, or else of the only one whose id starts with it.
    fn resolve(&self, id_or_prefix: &str) -> Result<String> {
        if self.has_session(id_or_prefix)? {
            return Ok(id_or_prefix.to_owned());
        }
        let mut ids = BTreeSet::new();
        if !id_or_prefix.is_empty() {
            self.sessions(SessionQuery::StartingWith(id_or_prefix), &mut |entry| {
                // An imported subagent's id starts with its parent's, which must not make that ambiguous.
                if !entry.details.delegate_from.is_some_and(|it| ids.contains(&it) && entry.id.starts_with(&it)) {
                    ids.insert(entry.id);
                }
                more_if(ids.len() < AMBIGUOUS_IDS_SHOWN)
            })?;
        }
        if ids.len() > 1 {
            let some = Vec::from_iter(ids);
            return Err(Error::invalid(format!("several sessions start with {id_or_prefix:?}, among them {some:?}"))
                .with_hint("give more of the id"));
        }
        ids.pop_first().ok_or_else(|| self.not_found(id_or_prefix))
    }

    /// Visits a session and then its ancestors, nearest first, up to one of another owner. The session's own row may be
    /// missing.
    fn each_in_line(&self, session_id: &str, mut visit: impl FnMut(&str) -> Flow) -> Result<()> {
        let mut seen = HashSet::new();
        let mut owner = LineOwner::default();
        let mut next = Some(session_id.to_owned());
        while let Some(id) = next.take().filter(|id| seen.insert(id.clone())) {
            if visit(&id)?.is_continue()
                && let Some(SessionEntry { parent_id: Some(parent), user_id, .. }) = self.entry(&id)?
                && let Some(parents_row) = self.session_row(&parent, &["user_id"])?
                && [user_id, parents_row.text("user_id")].iter().all(|user| owner.enters(user.as_deref()))
            {
                next = Some(parent);
            }
        }
        Ok(())
    }

    /// Visits the tool results of a session and then of its ancestors, in any state, newest first within each session.
    ///
    /// `visit` gets the session's id, and a row with the columns `id`, `content` and `tool_call_id`.
    fn each_result_in_line(&self, session_id: &str, mut visit: impl FnMut(&str, RowRef<'_>) -> Flow) -> Result<()> {
        self.each_in_line(session_id, |id| self.each_result(id, |result| visit(id, result)))
    }

    /// Visits the tool results of one session, newest first. Returns `Break` if `visit` stopped early.
    fn each_result<'a>(&self, session_id: impl Into<CellRef<'a>>, mut visit: impl FnMut(RowRef<'_>) -> Flow) -> Flow {
        let results = RowQuery::of(session_id).results().in_order(Order::NewestFirst);
        let mut wants_more = true;
        self.rows(&results, Select::These(&["id", "content", "tool_call_id"]), &mut |result| {
            wants_more = visit(result)?.is_continue();
            more_if(wants_more)
        })?;
        more_if(wants_more)
    }

    /// The id of the first segment of the session's chain. Hermes records turn leases under that id.
    fn chain_root(&self, session_id: &str) -> Result<String> {
        let Some(mut root) = self.entry(session_id)? else { return Ok(session_id.to_owned()) };
        let mut seen = HashSet::from([root.id.clone()]);
        while let Some(parent_id) = root.parent_id.clone().filter(|id| seen.insert(id.clone()))
            && let Some(parent) = self.entry(&parent_id)?.filter(|parent| root.continues(parent))
        {
            root = parent;
        }
        Ok(root.id)
    }

    /// Fails if another agent holds a lease on the session. Call it before editing, withdrawing or deleting rows.
    ///
    /// `own_names` are the names under which the caller itself may hold leases.
    fn require_unleased(&self, session_id: &str, own_names: &[&str]) -> Result<()> {
        let root = self.chain_root(session_id)?;
        self.leases(Some(&[&root, session_id]))?.require_only(own_names, &root, session_id)
    }

    fn retention(&self) -> Result<Retention> {
        Ok(Retention { release: self.release()?, leases: self.leases(None)?, ties: self.ties()? })
    }

    fn each_row(&self, query: &RowQuery<'_>, mut visit: impl FnMut(StoredRow) -> Flow) -> Result<()> {
        self.rows(query, Select::These(&StoredRow::COLUMNS), &mut |row| visit(StoredRow::read(row)))
    }

    /// The rows, each turned into a `T`.
    fn collect_rows<T>(
        &self,
        query: &RowQuery<'_>,
        select: Select<'_>,
        mut convert: impl FnMut(RowRef<'_>) -> T,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.rows(query, select, &mut |row| {
            all.push(convert(row));
            MORE
        })?;
        Ok(all)
    }

    fn stored_rows(&self, query: &RowQuery<'_>) -> Result<Vec<StoredRow>> {
        self.collect_rows(query, Select::These(&StoredRow::COLUMNS), StoredRow::read)
    }

    fn messages(&self, query: &RowQuery<'_>) -> Result<Vec<Message>> {
        self.collect_rows(query, Select::These(&StoredRow::COLUMNS), |row| StoredRow::read(row).message())
    }

    fn records(&self, query: &RowQuery<'_>) -> Result<Vec<Record>> {
        self.collect_rows(query, Select::All, |row| row.to_record())
    }

    fn versions(&self, query: &RowQuery<'_>) -> Result<Vec<Version>> {
        self.collect_rows(query, Select::These(&Version::COLUMNS), |row| Version::read(|name| row.get(name)))
    }

    fn first_row(&self, query: &RowQuery<'_>) -> Result<Option<StoredRow>> {
        let mut first = None;
        self.each_row(query, |stored| {
            first = Some(stored);
            more_if(false)
        })?;
        Ok(first)
    }

    /// The rows of the last `count` live messages, in order.
    fn last_rows(&self, session_id: &str, count: usize) -> Result<Vec<StoredRow>> {
        let (mut rows, mut missing) = (Vec::new(), count);
        if count > 0 {
            self.each_row(&RowQuery::of(session_id).live().in_order(Order::NewestFirst), |row| {
                missing -= usize::from(!row.message().continues());
                rows.push(row);
                more_if(missing > 0)
            })?;
        }
        rows.reverse();
        Ok(rows)
    }

    fn has_rows(&self, session_id: &str) -> Result<bool> {
        let mut has_any = false;
        self.rows(&RowQuery::of(session_id).in_order(Order::Any), Select::These(&["id"]), &mut |_| {
            has_any = true;
            more_if(false)
        })?;
        Ok(has_any)
    }

    /// Counts the live rows and their tool calls: the correct values of `message_count` and `tool_call_count`.
    fn count_live(&self, session_id: &str) -> Result<(u64, u64)> {
        let live = RowQuery::of(session_id).live();
        let calls =
            self.collect_rows(&live, Select::These(&["tool_calls"]), |row| count_calls(row.get("tool_calls")))?;
        Ok((calls.len() as u64, calls.iter().sum()))
    }

    /// The twins of this row, oldest first. Twins of an earlier copy of the message have lower ids, and are left out.
    fn twins_of(&self, session_id: &str, of: &StoredRow) -> Result<Vec<StoredRow>> {
        let session = RowQuery::of(session_id);
        let next_id = MessageId(of.id.0.saturating_add(1));
        let mut later = self.versions(&session.not_live().at_time(of.row.get("timestamp")).starting_at(next_id))?;
        if later.is_empty() {
            return Ok(Vec::new());
        }
        let Some(edited) = self.versions(&session.with_id(of.id))?.pop() else { return Ok(Vec::new()) };
        later.retain(|row| row.event_key == edited.event_key);
        let standings = Standings::of([&edited].into_iter().chain(&later));
        let is_own = |row: &&Version| {
            row.state == RowState::Archived
                && standings.is_twin(row)
                && standings.message(row) == standings.message(&edited)
        };
        let mut twins = Vec::new();
        for twin in later.iter().filter(is_own) {
            twins.extend(self.first_row(&session.with_id(MessageId(twin.id)))?);
        }
        Ok(twins)
    }
}

impl<R: Reader + ?Sized> Lookups for R {}

/// What [`Reader::titles`] would give if there were only these sessions.
pub(crate) fn titles_of(sessions: impl IntoIterator<Item = SessionEntry>, among: Among) -> Vec<(String, String)> {
    let wanted = sessions.into_iter().filter(|session| session.frozen == (among == Among::Frozen));
    wanted.filter_map(|session| Some((session.id, session.title?))).collect()
}
