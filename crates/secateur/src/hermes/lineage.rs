//! The parent and child links between all sessions of a store, held in memory.
//!
//! When Hermes ends a session in a compaction, the conversation goes on in a child. Such sessions form a *chain*, and
//! each is a *segment* of it. Any other child is a branch or a subagent.

use std::collections::{BTreeSet, HashMap};

use crate::hermes::owner::LineOwner;
use crate::hermes::session_entry::SessionEntry;

/// A set of indexes into [`Family::sessions`]. It iterates from the least recently active session.
pub(crate) type Members = BTreeSet<usize>;

pub(crate) struct Family {
    /// Sorted by last activity, oldest first.
    pub(crate) sessions: Vec<SessionEntry>,
    positions: HashMap<String, usize>,
    children: Vec<Vec<usize>>,
}

impl Family {
    pub(crate) fn new(mut sessions: Vec<SessionEntry>) -> Self {
        sessions.retain(|session| session.details.nameable);
        let age = |session: &SessionEntry| [session.last_active, session.started_at].map(|at| at.map(f64::to_bits));
        sessions.sort_by_key(age);
        let positions = sessions.iter().enumerate().map(|(at, session)| (session.id.clone(), at)).collect();
        let mut family = Self { children: vec![Vec::new(); sessions.len()], sessions, positions };
        for child in 0..family.sessions.len() {
            if let Some(parent) = family.parent(child) {
                family.children[parent].push(child);
            }
        }
        family
    }

    pub(crate) fn position(&self, session_id: &str) -> Option<usize> {
        self.positions.get(session_id).copied()
    }

    pub(crate) fn those(&self, wanted: impl Fn(&SessionEntry) -> bool) -> Members {
        (0..self.sessions.len()).filter(|&at| wanted(&self.sessions[at])).collect()
    }

    pub(crate) fn entries<'a>(&self, members: impl IntoIterator<Item = &'a usize>) -> Vec<SessionEntry> {
        members.into_iter().map(|&at| self.sessions[at].clone()).collect()
    }

    pub(crate) fn parent(&self, child: usize) -> Option<usize> {
        self.position(self.sessions[child].parent_id.as_ref()?)
    }

    pub(crate) fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        self.children[parent].iter().copied()
    }

    /// The previous segment of this session's chain, if there is one.
    pub(crate) fn predecessor(&self, at: usize) -> Option<usize> {
        self.parent(at).filter(|&parent| self.sessions[at].continues(&self.sessions[parent]))
    }

    pub(crate) fn continuations(&self, at: usize) -> impl Iterator<Item = usize> {
        self.children(at).filter(move |&child| self.sessions[child].continues(&self.sessions[at]))
    }

    /// For each session, the first segment of its conversation.
    pub(crate) fn chain_roots(&self) -> Vec<usize> {
        let mut roots = Vec::from_iter(0..self.sessions.len());
        for root in (0..self.sessions.len()).filter(|&at| self.predecessor(at).is_none()) {
            reach([root].into(), |at| self.continuations(at)).into_iter().for_each(|at| roots[at] = root);
        }
        roots
    }

    /// The chains that these sessions are part of, each with its first segment first.
    pub(crate) fn chains_of(&self, members: &Members) -> Vec<Vec<usize>> {
        let mut chains = Vec::new();
        let mut seen = Members::new();
        for &member in members {
            if !seen.contains(&member) {
                let mut chain =
                    Vec::from_iter(reach([member].into(), |at| self.continuations(at).chain(self.predecessor(at))));
                seen.extend(&chain);
                chain.sort_by_key(|&at| {
                    (self.predecessor(at).is_some(), self.sessions[at].started_at.map(f64::to_bits))
                });
                chains.push(chain);
            }
        }
        chains
    }

    /// Orders these sessions so that each comes before its parent. Those in or below a cycle of parent links come last.
    pub(crate) fn children_first(&self, members: &Members) -> Vec<usize> {
        let mut order: Vec<_> = members
            .iter()
            .copied()
            .filter(|&at| self.parent(at).is_none_or(|parent| !members.contains(&parent)))
            .collect();
        let mut next = 0;
        while let Some(&at) = order.get(next) {
            order.extend(self.children(at).filter(|child| members.contains(child)));
            next += 1;
        }
        order.reverse();
        let in_cycles = members - &order.iter().copied().collect();
        order.into_iter().chain(in_cycles).collect()
    }

    /// The pinned sessions and the later segments of their conversations.
    pub(crate) fn under_a_pin(&self) -> Members {
        reach(self.those(|session| session.pinned), |at| self.continuations(at))
    }

    /// These sessions and their subagent sessions, recursively, but none of another owner.
    pub(crate) fn with_delegates(&self, start: Members) -> Members {
        let mut served_by = vec![Vec::new(); self.sessions.len()];
        for (at, session) in self.sessions.iter().enumerate() {
            let Some(named) = &session.details.delegate_from else { continue };
            self.position(named).into_iter().chain(self.parent(at)).for_each(|served| served_by[served].push(at));
        }
        reach(start, |at| served_by[at].iter().copied().filter(move |&delegate| self.may_link(at, delegate)))
    }

    /// The sessions of this owner, and their descendants that have none, such as the branches that Hermes makes.
    pub(crate) fn ids_owned_by(&self, owner: &str) -> Vec<String> {
        let owned = self.those(|session| session.user_id.as_deref() == Some(owner));
        let theirs = reach(owned, |at| self.children(at).filter(|&child| self.sessions[child].user_id.is_none()));
        theirs.iter().map(|&at| self.sessions[at].id.clone()).collect()
    }

    pub(crate) fn may_link(&self, one: usize, other: usize) -> bool {
        LineOwner::of(self.sessions[one].user_id.as_deref()).enters(self.sessions[other].user_id.as_deref())
    }

    /// The sessions that Hermes archives together with these. It follows parent links in both directions wherever the
    /// parent ended in a compaction.
    pub(crate) fn archived_with(&self, start: &Members) -> Members {
        let compacted = |at: usize| self.sessions[at].ended_in_compaction();
        let up = reach(start.clone(), |at| self.parent(at).filter(|&parent| compacted(parent)));
        &up | &reach(start.clone(), |at| self.children(at).filter(move |_| compacted(at)))
    }
}

/// The sessions in `start`, and all that can be reached from them by repeating `step`. Cycles are allowed.
pub(crate) fn reach<I: IntoIterator<Item = usize>>(start: Members, step: impl Fn(usize) -> I) -> Members {
    let (mut pending, mut reached) = (Vec::from_iter(start.iter().copied()), start);
    while let Some(at) = pending.pop() {
        pending.extend(step(at).into_iter().filter(|&next| reached.insert(next)));
    }
    reached
}
