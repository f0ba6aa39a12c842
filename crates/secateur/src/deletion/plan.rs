//! The plan of a deletion.

use serde::Serialize;

use crate::catalog::{Family, Filter, Request, SessionEntry, Spared, StrandedStubs};
use crate::error::Result;
use crate::store::ReadOnlyStore;

/// The sessions that [`Store::delete_sessions`](crate::Store::delete_sessions) will delete.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct DeletePlan {
    /// The longest idle first.
    pub sessions: Vec<SessionEntry>,
    /// Those that go from the cold file. One that a kill left in both places is in both lists.
    pub frozen: Vec<SessionEntry>,
    /// Sessions that met the conditions, but stay.
    pub spared: Spared,
    /// Surviving sessions with stubs whose originals would be out of reach.
    pub stranded: Vec<StrandedStubs>,
    #[serde(skip)]
    pub(super) request: Request,
}

impl DeletePlan {
    /// Each session that goes, once.
    pub fn all(&self) -> Vec<SessionEntry> {
        let only_frozen =
            self.frozen.iter().filter(|frozen| self.sessions.iter().all(|session| session.id != frozen.id));
        self.sessions.iter().chain(only_frozen).cloned().collect()
    }
}

impl ReadOnlyStore {
    /// Plans to delete one session, pinned or frozen or not, with its delegates. Fails if an agent is working on one.
    pub fn plan_delete(&self, session_id: &str) -> Result<DeletePlan> {
        match self.frozen_entries()? {
            frozen if frozen.is_empty() => self.plan_request(Request::Named(vec![session_id.to_owned()])),
            frozen => self.plan_delete_across(session_id, frozen),
        }
    }

    /// Plans to delete the sessions that the filter takes, as `hermes sessions prune` does.
    ///
    /// It spares those that an agent is working on, and every segment of a conversation whose continuation stays.
    pub fn plan_delete_matching(&self, filter: &Filter) -> Result<DeletePlan> {
        self.plan_request(Request::Matching(filter.clone().into()))
    }

    /// Plans to delete the gateway sessions that the filter describes and that were opened but never used.
    pub fn plan_delete_never_active(&self, filter: &Filter) -> Result<DeletePlan> {
        self.plan_request(Request::NeverActive(Filter { include_open: true, ..filter.clone() }.into()))
    }

    pub(super) fn plan_request(&self, request: Request) -> Result<DeletePlan> {
        self.read(|| {
            let family = Family::of(self)?;
            let (chosen, spared) = self.choose(&family, &request)?;
            let stranded = self.stranded_by(&family, &chosen)?;
            let mut sessions = family.entries(&chosen);
            self.preview_untitled(&mut sessions)?;
            Ok(DeletePlan { sessions, frozen: Vec::new(), spared, stranded, request })
        })
    }
}
