//! The leases and locks by which a Hermes agent claims a session. Other writers must wait until they are released.

use crate::error::{Error, ErrorKind, Result};
use crate::hermes::lineage::{Family, Members};

/// Shown in place of a holder for a [`LeaseKind::TurnInFlight`], which has none.
const TURN_IN_FLIGHT: &str = "a turn in flight";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeaseKind {
    /// Held for a whole turn. It names the first session of a chain, and covers all of that chain.
    Turn,
    /// Held while one session is compacted.
    Compaction,
    /// An unfinished request or worker in current Hermes's ledger. It names the session, or the first of its chain.
    TurnInFlight,
}

/// A lease that has not expired, and whose holder is still running.
#[derive(Debug, Clone)]
pub(crate) struct Lease {
    pub(crate) kind: LeaseKind,
    pub(crate) session_id: String,
    pub(crate) holder: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Leases(pub(crate) Vec<Lease>);

impl Leases {
    /// Everyone who is working on this session. `chain_root` is the first session of its chain.
    pub(crate) fn holders(&self, chain_root: &str, session_id: &str) -> Vec<&str> {
        let covers = |lease: &&Lease| match lease.kind {
            LeaseKind::Turn => lease.session_id == chain_root,
            LeaseKind::Compaction => lease.session_id == session_id,
            LeaseKind::TurnInFlight => lease.session_id == chain_root || lease.session_id == session_id,
        };
        let mut holders: Vec<_> =
            self.0.iter().filter(covers).map(|lease| lease.holder.as_deref().unwrap_or(TURN_IN_FLIGHT)).collect();
        holders.dedup();
        holders
    }

    pub(crate) fn compaction_holder(&self, session_id: &str) -> Option<&str> {
        let lock = self.0.iter().find(|lease| lease.kind == LeaseKind::Compaction && lease.session_id == session_id);
        lock?.holder.as_deref()
    }

    /// Fails if anyone but the caller holds a lease on the session.
    ///
    /// A holder is the caller if it equals one of `own_names`, or starts with one that is followed by `:`.
    pub(crate) fn require_only(&self, own_names: &[&str], chain_root: &str, session_id: &str) -> Result<()> {
        let is_ours = |holder: &str| {
            let rest_after = |name| holder.strip_prefix(name);
            own_names.iter().copied().filter_map(rest_after).any(|rest| rest.is_empty() || rest.starts_with(':'))
        };
        let holders = self.holders(chain_root, session_id);
        // A turn in flight has no recorded holder. If the caller holds a lease, the turn is the caller's too.
        let is_our_turn = holders.iter().any(|holder| is_ours(holder));
        match holders.into_iter().find(|&holder| !(is_ours(holder) || is_our_turn && holder == TURN_IN_FLIGHT)) {
            None => Ok(()),
            Some(holder) => Err(in_use(session_id, holder, "nothing was written")),
        }
    }

    /// Those of these sessions that an agent is working on.
    pub(crate) fn among(&self, family: &Family, sessions: &Members) -> Members {
        if self.0.is_empty() {
            return Members::new();
        }
        let roots = family.chain_roots();
        let id = |at: usize| family.sessions[at].id.as_str();
        sessions.iter().copied().filter(|&at| !self.holders(id(roots[at]), id(at)).is_empty()).collect()
    }
}

pub(crate) fn in_use(session_id: &str, holder: &str, outcome: &str) -> Error {
    Error::new(ErrorKind::Leased, format!("an agent is working on session {session_id:?} ({holder}); {outcome}"))
        .with_hint("try again when its turn has ended")
}
