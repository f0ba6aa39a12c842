//! The query and result types of the engine traits.

use std::collections::HashSet;
use std::ops::ControlFlow;

use crate::error::{Error, Failure, Result};
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::ledger::Marker;
use crate::hermes::record::RowRef;
use crate::hermes::session_entry::SessionEntry;
use crate::message::{MessageId, handle};
use crate::terms::Terms;

/// What a visitor returns: continue, stop early, or an error.
pub(crate) type Flow = Result<ControlFlow<()>>;
pub(crate) const MORE: Flow = Ok(ControlFlow::Continue(()));

pub(crate) fn more_if(wants_more: bool) -> Flow {
    Ok(if wants_more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
}

pub(crate) type Visit<'v, T> = dyn FnMut(T) -> Flow + 'v;
pub(crate) type VisitRow<'v> = dyn FnMut(RowRef<'_>) -> Flow + 'v;
pub(crate) type VisitCandidate<'v> = dyn FnMut(Candidate<'_>) -> Flow + 'v;

/// Which sessions a read sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Only the sessions in the store, which are those that Hermes sees.
    Stored,
    /// The frozen sessions too. The first query that needs the cold file waits for any running freeze or thaw, and then
    /// starts a new snapshot.
    WithFrozen,
}

/// What a write locks. An engine may lock more.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Scope<'a> {
    /// These sessions. They need not exist.
    Sessions(&'a [&'a str]),
    /// The sessions of [`SessionQuery::RelatedTo`]. Changes to frozen ones are committed separately, after the store's
    /// transaction.
    Related(&'a [&'a str], Reach),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum SessionQuery<'a> {
    All,
    Named(&'a str),
    /// The sessions whose id has this prefix. Those in the store come first, in id order.
    StartingWith(&'a str),
    /// The children of this session that are in the store.
    ChildrenOf(&'a str),
    /// The sessions in the store, the most recently started first.
    NewestFirst(Sources<'a>),
    /// These sessions, and all that are linked to them through parents and subagents. An engine may give more.
    RelatedTo(&'a [&'a str]),
    /// The sessions of this owner. Those in the store come in the order of `NewestFirst`.
    OwnedBy(&'a str),
    /// The session in the store that keeps others from having this in their `title` column.
    Titled(&'a str),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Sources<'a> {
    Any,
    Only(&'a str),
    Except(&'a str),
}

impl Sources<'_> {
    pub(crate) fn include(self, source: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Only(only) => source == only,
            Self::Except(other) => source != other,
        }
    }
}

/// Selects rows of one session. Start from [`RowQuery::of`], which selects all of them, oldest first.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RowQuery<'a> {
    pub(crate) session_id: CellRef<'a>,
    pub(crate) is_live: Option<bool>,
    pub(crate) role: Option<&'a str>,
    pub(crate) ids: Ids,
    pub(crate) timestamp: Option<CellRef<'a>>,
    pub(crate) body_contains: Option<&'a str>,
    pub(crate) order: Order,
    /// Fail if a damaged index may be hiding rows. This takes extra queries, so set it only when the result is
    /// presented as the whole session.
    pub(crate) must_be_complete: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Ids {
    Any,
    Only(MessageId),
    From(MessageId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    OldestFirst,
    NewestFirst,
    ByTimestamp,
    /// Whichever is cheapest.
    Any,
}

impl<'a> RowQuery<'a> {
    pub(crate) fn of(session_id: impl Into<CellRef<'a>>) -> Self {
        Self {
            session_id: session_id.into(),
            is_live: None,
            role: None,
            ids: Ids::Any,
            timestamp: None,
            body_contains: None,
            order: Order::OldestFirst,
            must_be_complete: false,
        }
    }

    pub(crate) fn live(self) -> Self {
        Self { is_live: Some(true), ..self }
    }

    pub(crate) fn not_live(self) -> Self {
        Self { is_live: Some(false), ..self }
    }

    pub(crate) fn with_role(self, role: &'a str) -> Self {
        Self { role: Some(role), ..self }
    }

    /// Tool results.
    pub(crate) fn results(self) -> Self {
        self.with_role("tool")
    }

    /// Tool results that mention a handle. Every stub is among them.
    pub(crate) fn likely_stubs(self) -> Self {
        Self { body_contains: Some(handle::PREFIX), ..self.results() }
    }

    pub(crate) fn with_id(self, id: MessageId) -> Self {
        Self { ids: Ids::Only(id), ..self }
    }

    pub(crate) fn starting_at(self, id: MessageId) -> Self {
        Self { ids: Ids::From(id), ..self }
    }

    pub(crate) fn at_time(self, timestamp: impl Into<CellRef<'a>>) -> Self {
        Self { timestamp: Some(timestamp.into()), ..self }
    }

    pub(crate) fn in_order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    pub(crate) fn complete(self) -> Self {
        Self { must_be_complete: true, ..self }
    }
}

/// The columns to read. One that the store lacks reads as NULL.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Select<'a> {
    All,
    These(&'a [&'a str]),
}

#[derive(Clone, Copy)]
pub(crate) struct CandidateQuery<'a> {
    pub(crate) terms: &'a Terms,
    pub(crate) session_id: Option<&'a str>,
    /// If set, the caller wants only rows of these sessions. An engine may use that to skip the others.
    pub(crate) wanted_sessions: Option<&'a HashSet<String>>,
    /// Empty means all.
    pub(crate) roles: &'a [String],
    pub(crate) among: Among,
    /// The caller sets this once it has a match of whole words. It then needs no match inside a longer word.
    pub(crate) has_word_match: &'a std::cell::Cell<bool>,
}

/// Where a search looks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Among {
    /// Only the text that a search index covers.
    Indexed,
    /// The indexed text first, then a scan of the rest of the store.
    Stored,
    Frozen,
}

/// A row that may match a search.
pub(crate) struct Candidate<'a> {
    pub(crate) session_id: CellRef<'a>,
    /// Its [`Version::COLUMNS`](crate::hermes::version::Version::COLUMNS).
    pub(crate) row: RowRef<'a>,
    /// Whether an index has already found every term in it as a whole word.
    pub(crate) matched_by_index: bool,
}

/// Session ids that cannot be looked up in the usual way. Only a full export needs them.
#[derive(Debug, Default)]
pub(crate) struct StrayIds {
    /// The ids that are not valid UTF-8 text.
    pub(crate) unnameable: Vec<Cell>,
    /// The ids that have messages but no row in `sessions`.
    pub(crate) orphaned: Vec<Cell>,
}

/// A cheap fingerprint of one session. It changes with appends, prunes, restores, rewinds and compactions.
#[derive(Debug, PartialEq)]
pub(crate) struct Revision {
    /// No row of the session has a higher id.
    pub(crate) last_id: MessageId,
    /// Its `message_count`.
    pub(crate) live_rows: i64,
    /// Values that an append leaves as they are.
    pub(crate) edits: Vec<Cell>,
}

/// A value that changes with every write to the store, in any session.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct StoreVersion {
    /// Identifies the connection. The two counters can only be compared within one connection.
    pub(crate) connection: u64,
    pub(crate) foreign_commits: i64,
    pub(crate) own_commits: u64,
}

impl StoreVersion {
    /// The version that the store will have once the current write has committed.
    pub(crate) fn after_commit(self) -> Self {
        Self { own_commits: self.own_commits + 1, ..self }
    }
}

/// Problems with the cold file, which can make results about frozen sessions incomplete.
#[derive(Debug, Default)]
pub(crate) struct FrozenFaults {
    /// The cold file is damaged.
    pub(crate) damage: Option<Error>,
    /// Some sessions that were frozen are missing from the cold file.
    pub(crate) missing: Option<Error>,
    pub(crate) missing_ids: Vec<String>,
    /// The cold file is older than the store, or belongs to another store.
    pub(crate) mismatch: Option<Error>,
}

impl FrozenFaults {
    /// The faults that make sessions unreadable.
    pub(crate) fn losses(&self) -> impl Iterator<Item = Failure> {
        self.damage.iter().chain(&self.missing).map(Failure::general)
    }

    pub(crate) fn log(&self) {
        self.damage.iter().chain(&self.missing).chain(&self.mismatch).for_each(|fault| tracing::warn!("{fault}"));
    }
}

/// How a session comes into the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    New,
    /// Copied from elsewhere. It is linked to its parent and children whichever of them is imported first.
    Imported,
}

/// What had to be changed or left out to insert a session.
#[derive(Debug, Default)]
pub(crate) struct Inserted {
    /// The title that it got instead, if another session already had its own.
    pub(crate) new_title: Option<String>,
    /// The values that the store has no column for, each with its table and column.
    pub(crate) skipped_values: Vec<(String, String, Cell)>,
    /// For each row that the store has no table for, that table's name.
    pub(crate) skipped_rows: Vec<String>,
}

/// Sessions to delete.
#[derive(Default)]
pub(crate) struct Deletion<'a> {
    /// Those in the store, each with how long its id stays retired.
    pub(crate) stored: Vec<(&'a str, Marker)>,
    pub(crate) frozen: Vec<&'a SessionEntry>,
    /// Frozen sessions that are kept, but whose parent is being deleted.
    pub(crate) frozen_orphans: Vec<&'a SessionEntry>,
    /// Also drop the gateway's routes to the sessions.
    pub(crate) drops_routes: bool,
}
