//! Which sessions a deletion takes and which it spares, Hermes's automatic retention among them.

use serde::Serialize;

use super::family::{Family, Members, reach};
use super::{Filter, SessionEntry};
use crate::error::{Error, ErrorKind, Result};
use crate::store::sessions::no_such_session;
use crate::store::{ReadOnlyStore, now};
use crate::transfer::ledger::Ledger;

const DAY: f64 = 86_400.0;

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
    /// A later segment of their conversation stays.
    pub continued: u64,
}

/// The outcome of a [`Request`].
#[derive(Debug, Default)]
pub(crate) struct Choice {
    pub(crate) taken: Members,
    pub(crate) spared: Spared,
    /// They stay because current Hermes's ledger lists them as one conversation with a session that stays.
    pub(crate) listed_with_others: Members,
}

/// What was asked for, so that it can be worked out again inside the transaction.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Request {
    Named(Vec<String>),
    Matching(Box<Filter>),
    NeverActive(Box<Filter>),
}

impl ReadOnlyStore {
    /// The sessions that Hermes's automatic retention deletes when it next runs, the longest idle first.
    ///
    /// `retention_days` is its setting of that name. Archiving a session does not protect it; a pin does.
    pub fn past_retention(&self, retention_days: u64) -> Result<Vec<SessionEntry>> {
        self.read(|| {
            let family = Family::of(self)?;
            Ok(family.entries(&self.idle_for(&family, retention_days as f64)?))
        })
    }

    pub(crate) fn idle_for(&self, family: &Family, days: f64) -> Result<Members> {
        let filter = Filter { active_before: Some(now() - days * DAY), include_archived: true, ..Filter::default() };
        Ok(self.choose(family, &Request::Matching(filter.into()))?.taken)
    }

    /// The sessions that `prune` would take at any age, archived or not.
    pub(crate) fn finished(&self, family: &Family) -> Result<Members> {
        let filter = Filter { include_archived: true, ..Filter::default() };
        Ok(self.choose(family, &Request::Matching(filter.into()))?.taken)
    }

    pub(crate) fn choose(&self, family: &Family, request: &Request) -> Result<Choice> {
        let filter = match request {
            Request::Named(ids) => return Ok(Choice { taken: self.choose_named(family, ids)?, ..Choice::default() }),
            Request::Matching(filter) | Request::NeverActive(filter) => filter,
        };
        let mut matches = self.matches(family, filter)?;
        if let Request::NeverActive(_) = request {
            matches.taken.retain(|&at| was_never_active(&family.sessions[at]));
            matches.pinned = 0;
        }
        let leased = self.leased(family, &matches.taken)?;
        let unleased = &matches.taken - &leased;
        let mut choice = self.take_whole_conversations(family, unleased.clone())?;
        choice.spared = Spared {
            open: matches.open,
            pinned: matches.pinned,
            leased: leased.len() as u64,
            continued: (unleased.len() - choice.taken.len() - choice.listed_with_others.len()) as u64,
        };
        Ok(choice)
    }

    /// A session stays if its continuation does, or if current Hermes's ledger lists it with one that stays.
    fn take_whole_conversations(&self, family: &Family, candidates: Members) -> Result<Choice> {
        let staying = &family.those(|_| true) - &candidates;
        let keeps_chains = self.tracks_activity()?;
        let earlier = |at| family.predecessor(at).filter(|_| keeps_chains);
        let unless_continued = &candidates - &reach(staying.clone(), earlier);
        let Some(ledger) = Ledger::read(self)? else {
            return Ok(Choice { taken: unless_continued, ..Choice::default() });
        };
        let listed = |at: usize| ledger.listed_with(&family.sessions[at].id).filter_map(|id| family.position(id));
        let taken = &candidates - &reach(staying, |at| listed(at).chain(earlier(at)));
        Ok(Choice { listed_with_others: &unless_continued - &taken, taken, spared: Spared::default() })
    }

    fn choose_named(&self, family: &Family, ids: &[String]) -> Result<Members> {
        let named = ids.iter().map(|id| family.position(id).ok_or_else(|| no_such_session(id)));
        let chosen = family.with_delegates(named.collect::<Result<_>>()?);
        let Some(&busy) = self.leased(family, &chosen)?.first() else { return Ok(chosen) };
        let id = &family.sessions[busy].id;
        let holders = self.lease_holders(id)?.join(", ");
        let message = format!("an agent is working on session {id:?} ({holders}); nothing was deleted");
        Err(Error::new(ErrorKind::Leased, message).with_hint("try again when its turn has ended"))
    }

    /// Those of these sessions that an agent is working on.
    pub(crate) fn leased(&self, family: &Family, among: &Members) -> Result<Members> {
        let mut leased = Members::new();
        if self.has_any_lease()? {
            let roots = family.chain_roots();
            for &at in among {
                if !self.lease_holders_under(&family.sessions[roots[at]].id, &family.sessions[at].id)?.is_empty() {
                    leased.insert(at);
                }
            }
        }
        Ok(leased)
    }
}

fn was_never_active(session: &SessionEntry) -> bool {
    session.details.session_key.is_some() && !session.ended && session.title.is_none() && !session.details.used
}
