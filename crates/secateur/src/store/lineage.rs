//! How sessions descend from one another.

use super::ReadOnlyStore;
use super::sessions::SessionInfo;
use crate::error::Result;

const FORK_KEYS: [&str; 3] = ["_branched_from", "_delegate_from", "_reset_from"];

impl SessionInfo {
    pub(crate) fn ended_in_compaction(&self) -> bool {
        self.end_reason.as_deref() == Some("compression")
    }

    /// Whether this session carries on its parent's conversation, rather than branching from it or serving it.
    pub(crate) fn continues(&self, parent: &Self) -> bool {
        // A continuation inherits `model_config`, so a key counts only if it names this very parent.
        let forked = FORK_KEYS.iter().any(|key| self.model_config.get(*key).is_some_and(|from| from == &parent.id));
        parent.ended_in_compaction() && !forked && self.source != "tool"
    }
}

impl ReadOnlyStore {
    /// The session and its ancestors of any kind, nearest first. Empty if there is no such session.
    pub(crate) fn ancestry(&self, session_id: &str) -> Result<Vec<SessionInfo>> {
        self.ancestry_while(session_id, |_, _| true)
    }

    /// The first session of the chain of continuations that leads to this one. Turn leases are taken in its name.
    pub(crate) fn chain_root(&self, session_id: &str) -> Result<String> {
        let chain = self.ancestry_while(session_id, SessionInfo::continues)?;
        Ok(chain.last().map_or(session_id, |root| &root.id).to_owned())
    }

    fn ancestry_while(
        &self,
        session_id: &str,
        follows: fn(&SessionInfo, &SessionInfo) -> bool,
    ) -> Result<Vec<SessionInfo>> {
        let mut line: Vec<SessionInfo> = Vec::new();
        let mut seen = std::collections::HashSet::new();
        let mut next = Some(session_id.to_owned());
        while let Some(id) = next.take().filter(|id| seen.insert(id.clone())) {
            if let Some(session) =
                self.find_session(&id)?.filter(|it| line.last().is_none_or(|child| follows(child, it)))
            {
                next.clone_from(&session.parent_id);
                line.push(session);
            }
        }
        Ok(line)
    }
}
