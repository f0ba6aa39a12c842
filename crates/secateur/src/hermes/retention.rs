//! Chooses which sessions a deletion removes and which it spares. Also predicts Hermes's automatic retention.

use serde::Serialize;

use super::filter::Filter;
use super::lineage::{Family, Members, reach};
use crate::error::Result;
use crate::hermes::columns::HermesRelease;
use crate::hermes::filter::Matches;
use crate::hermes::leases::{Leases, in_use};
use crate::hermes::ledger::Ties;
use crate::hermes::session::no_such_session;
use crate::hermes::session_entry::SessionEntry;
use crate::time::now;

const DAY: f64 = 86_400.0;

/// How many days before Hermes's retention would delete a session it is reported, and frozen by default.
pub const RETENTION_NOTICE_DAYS: u64 = 7;

/// How many sessions met the conditions but are left alone, by reason.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Spared {
    /// They have not ended.
    pub open: u64,
    /// They are pinned, or continue a pinned session.
    pub pinned: u64,
    /// An agent holds their turn lease or compaction lock.
    pub leased: u64,
    /// A later segment of their conversation is kept.
    pub continued: u64,
}

/// The outcome of a [`Request`].
#[derive(Debug, Default)]
pub(crate) struct Choice {
    pub(crate) taken: Members,
    pub(crate) spared: Spared,
    /// Sessions that are kept because the ledger lists them in one conversation with a session that is kept.
    pub(crate) listed_with_others: Members,
}

/// Which sessions the user asked to delete. It is kept so that the choice can be repeated inside the transaction.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Request {
    Named(Vec<String>),
    Matching(Box<Filter>),
    NeverActive(Box<Filter>),
}

/// Chooses sessions to delete, by the rules of the Hermes release that the store belongs to.
pub(crate) struct Retention {
    pub(crate) release: HermesRelease,
    pub(crate) leases: Leases,
    pub(crate) ties: Ties,
}

impl Retention {
    /// The sessions that Hermes's retention would delete if it were set to `days`.
    pub(crate) fn idle_for(&self, family: &Family, days: f64) -> Members {
        self.idle_since(family, now() - days * DAY)
    }

    /// The same, for a cut-off in Unix seconds.
    pub(crate) fn idle_since(&self, family: &Family, time: f64) -> Members {
        let finished = Filter { include_archived: true, ..Filter::default() };
        let idle = Filter { active_before: Some(time), ..finished.clone() };
        let mut matches = idle.apply_to_stored(family, self.release);
        // Our own clean-ups distrust such a time, but Hermes takes it at its word.
        let seems_ancient = |session: &SessionEntry| {
            let counts_from_start = self.release == HermesRelease::Early || session.last_active.is_none();
            !session.frozen && session.details.started_too_early && counts_from_start
        };
        matches.taken.extend(finished.apply(family, self.release, seems_ancient).taken);
        self.choose_among(family, matches).taken
    }

    /// The sessions that Hermes's retention would delete once they are old enough.
    pub(crate) fn finished(&self, family: &Family) -> Members {
        let filter = Filter { include_archived: true, ..Filter::default() };
        self.choose_among(family, filter.apply_to_stored(family, self.release)).taken
    }

    pub(crate) fn choose(&self, family: &Family, request: &Request) -> Result<Choice> {
        Ok(match request {
            Request::Named(ids) => Choice { taken: self.choose_named(family, ids)?, ..Choice::default() },
            Request::Matching(filter) => self.choose_among(family, filter.apply_to_stored(family, self.release)),
            Request::NeverActive(filter) => {
                let mut matches = filter.apply_to_stored(family, self.release);
                matches.taken.retain(|&at| family.sessions[at].was_never_active());
                self.choose_among(family, Matches { pinned: 0, ..matches })
            }
        })
    }

    /// Spares a matching session if it is leased, if a later segment of it is kept, or if the ledger lists it in one
    /// conversation with a session that is kept.
    fn choose_among(&self, family: &Family, matches: Matches) -> Choice {
        let leased = self.leases.among(family, &matches.taken);
        let candidates = &matches.taken - &leased;
        let staying = &family.those(|_| true) - &candidates;
        // Hermes 0.19 selects each segment of a chain on its own.
        let earlier = |at| family.predecessor(at).filter(|_| self.release != HermesRelease::Early);
        let listed = |at: usize| self.ties.listed_with(&family.sessions[at].id).filter_map(|id| family.position(id));
        let unless_continued = &candidates - &reach(staying.clone(), earlier);
        let taken = &candidates - &reach(staying, |at| listed(at).chain(earlier(at)));
        let spared = Spared {
            open: matches.open,
            pinned: matches.pinned,
            leased: leased.len() as u64,
            continued: (candidates.len() - unless_continued.len()) as u64,
        };
        Choice { listed_with_others: &unless_continued - &taken, taken, spared }
    }

    fn choose_named(&self, family: &Family, ids: &[String]) -> Result<Members> {
        let named = ids.iter().map(|id| family.position(id).ok_or_else(|| no_such_session(id)));
        let chosen = family.with_delegates(named.collect::<Result<_>>()?);
        let Some(&busy) = self.leases.among(family, &chosen).first() else { return Ok(chosen) };
        let id = &family.sessions[busy].id;
        let holders = self.leases.holders(&family.sessions[family.chain_roots()[busy]].id, id);
        Err(in_use(id, &holders.join(", "), "nothing was deleted"))
    }
}
