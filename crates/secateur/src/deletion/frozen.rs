//! Planning a delete when some of the sessions that it concerns are frozen.

use std::collections::{BTreeSet, HashSet};

use super::DeletePlan;
use crate::catalog::{Family, Members, Request, SessionEntry, StrandedStubs, reach};
use crate::error::Result;
use crate::message::{Handle, Message};
use crate::store::ReadOnlyStore;
use crate::store::sessions::no_such_session;

impl ReadOnlyStore {
    /// A session and its delegates go from wherever they are. `frozen` is all that the cold file has.
    pub(super) fn plan_delete_across(&self, session_id: &str, mut frozen: Vec<SessionEntry>) -> Result<DeletePlan> {
        let mut sessions = self.read(|| Family::of(self))?.sessions;
        for session in sessions.iter_mut().filter(|session| session.parent_id.is_none()) {
            session.parent_id = self.absent_parent(&session.id)?;
        }
        let in_store = Family::new(sessions.clone());
        let namesake = |frozen: &SessionEntry| in_store.position(&frozen.id).map(|at| &in_store.sessions[at]);
        // A kill can leave one session in both places. A different one that merely has its id is not meant.
        frozen.retain(|frozen| namesake(frozen).is_none_or(|other| other.started_at == frozen.started_at));
        sessions.extend(frozen.iter().filter(|frozen| namesake(frozen).is_none()).cloned());

        let family = Family::new(sessions);
        let going =
            family.with_delegates([family.position(session_id).ok_or_else(|| no_such_session(session_id))?].into());
        frozen.retain(|frozen| family.position(&frozen.id).is_some_and(|at| going.contains(&at)));
        let ids = going.iter().map(|&at| family.sessions[at].id.clone()).filter(|id| in_store.position(id).is_some());
        let plan = self.plan_request(Request::Named(ids.collect()))?;
        Ok(DeletePlan { frozen, stranded: self.stranded_across(&family, &going)?, ..plan })
    }

    fn stranded_across(&self, family: &Family, going: &Members) -> Result<Vec<StrandedStubs>> {
        let mut stranded = Vec::new();
        for &heir in reach(going.clone(), |at| family.children(at)).difference(going) {
            let session_id = family.sessions[heir].id.clone();
            // A damaged session has nothing more to lose.
            let messages = self.with_session(&session_id, |store, id| store.messages(id)).unwrap_or_default();
            let stubs: BTreeSet<_> = messages.iter().filter_map(Message::handle).collect();
            if stubs.is_empty() {
                continue;
            }
            let kept = reach([heir].into(), |at| family.parent(at).filter(|parent| !going.contains(parent)));
            let lost = &reach([heir].into(), |at| family.parent(at)) - &kept;
            let [kept, lost] = [kept, lost].map(|line| {
                line.iter()
                    .flat_map(|&at| self.originals_in(&family.sessions[at].id).unwrap_or_default())
                    .collect::<HashSet<_>>()
            });
            let handles = Vec::from_iter(stubs.into_iter().filter(|stub| lost.contains(stub) && !kept.contains(stub)));
            stranded.extend((!handles.is_empty()).then_some(StrandedStubs { session_id, handles }));
        }
        Ok(stranded)
    }

    fn originals_in(&self, session_id: &str) -> Result<Vec<Handle>> {
        self.with_session(session_id, |store, id| {
            let mut handles = Vec::new();
            store.each_row("session_id = ?1 AND role = 'tool'", [id], |stored| {
                handles.extend(stored.row.get("content").bytes().map(Handle::of));
            })?;
            Ok(handles)
        })
    }
}
