//! Which sessions a bulk operation is about.

use serde::Deserialize;

use super::SessionEntry;
use super::family::{Family, Members};
use crate::error::Result;
use crate::store::ReadOnlyStore;

/// Conditions that a session must all meet. The default takes every ended session that is neither archived nor pinned.
///
/// Times are Unix seconds. A session whose time is nonsense meets no condition on it. Empty text is no condition.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Filter {
    /// Last active before this time.
    pub active_before: Option<f64>,
    /// Last active at or after this time.
    pub active_after: Option<f64>,
    /// Started before this time.
    pub started_before: Option<f64>,
    /// Started at or after this time.
    pub started_after: Option<f64>,
    /// From exactly this source.
    pub source: Option<String>,
    /// The title contains this, in any letter case.
    pub title: Option<String>,
    /// Ended for exactly this reason.
    pub end_reason: Option<String>,
    /// The working folder is this one or below it.
    pub cwd: Option<String>,
    /// The model's name contains this, in any letter case.
    pub model: Option<String>,
    /// Billed through this provider, in any letter case.
    pub provider: Option<String>,
    /// With exactly this user id.
    pub user: Option<String>,
    /// With exactly this chat id.
    pub chat_id: Option<String>,
    /// With exactly this chat type.
    pub chat_type: Option<String>,
    /// The Git branch contains this, in any letter case.
    pub branch: Option<String>,
    /// At least so many live messages.
    pub min_messages: Option<u64>,
    /// At most so many live messages.
    pub max_messages: Option<u64>,
    /// At least so many input and output tokens.
    pub min_tokens: Option<u64>,
    /// At most so many input and output tokens.
    pub max_tokens: Option<u64>,
    /// At least so many dollars, billed or else estimated.
    pub min_cost: Option<f64>,
    /// At most so many dollars.
    pub max_cost: Option<f64>,
    /// At least so many tool calls.
    pub min_tool_calls: Option<u64>,
    /// At most so many tool calls.
    pub max_tool_calls: Option<u64>,
    /// Also take sessions that have not ended.
    pub include_open: bool,
    /// Also take archived sessions.
    pub include_archived: bool,
    /// Also take pinned sessions and their continuations.
    pub include_pinned: bool,
}

impl Filter {
    /// Whether the session meets the conditions, be it open or pinned.
    pub(super) fn describes(&self, session: &SessionEntry, tracks_activity: bool) -> bool {
        (self.include_archived || !session.archived)
            && self.fits_times(session, tracks_activity)
            && self.fits_texts(session)
            && self.fits_amounts(session)
    }

    fn fits_times(&self, session: &SessionEntry, tracks_activity: bool) -> bool {
        let between = |time: Option<f64>, from: Option<f64>, until: Option<f64>| {
            from.is_none_or(|from| time.is_some_and(|time| time >= from))
                && until.is_none_or(|until| time.is_some_and(|time| time < until))
        };
        // A session that Hermes closed after a crash gets its full term from then on, so that it can be recovered.
        let reaped = tracks_activity && session.end_reason.as_deref() == Some("startup_orphan_reap");
        let active = if tracks_activity { session.last_active } else { session.started_at };
        between(session.started_at, self.started_after, self.started_before)
            && between(active, self.active_after, self.active_before)
            && (!reaped || between(session.ended_at, None, self.active_before))
    }

    fn fits_texts(&self, session: &SessionEntry) -> bool {
        type Test = fn(&str, &str) -> bool;
        let is: Test = |stored, wanted| stored == wanted;
        let reads: Test = |stored, wanted| stored.to_lowercase() == wanted.to_lowercase();
        let contains: Test = |stored, wanted| stored.to_lowercase().contains(&wanted.to_lowercase());
        let details = &session.details;
        let tests = [
            (Some(&session.source), is, &self.source),
            (session.title.as_ref(), contains, &self.title),
            (session.end_reason.as_ref(), is, &self.end_reason),
            (details.cwd.as_ref(), is_under, &self.cwd),
            (session.model.as_ref(), contains, &self.model),
            (details.provider.as_ref(), reads, &self.provider),
            (details.user.as_ref(), is, &self.user),
            (details.chat_id.as_ref(), is, &self.chat_id),
            (details.chat_type.as_ref(), is, &self.chat_type),
            (details.branch.as_ref(), contains, &self.branch),
        ];
        tests.iter().all(|(stored, test, wanted)| {
            let wanted = wanted.as_deref().filter(|wanted| !wanted.is_empty());
            wanted.is_none_or(|wanted| stored.is_some_and(|stored| test(stored, wanted)))
        })
    }

    fn fits_amounts(&self, session: &SessionEntry) -> bool {
        fn within<T: PartialOrd>(amount: T, least: Option<T>, most: Option<T>) -> bool {
            least.is_none_or(|least| amount >= least) && most.is_none_or(|most| amount <= most)
        }
        within(session.message_count, self.min_messages, self.max_messages)
            && within(session.details.tokens, self.min_tokens, self.max_tokens)
            && within(session.details.cost, self.min_cost, self.max_cost)
            && within(session.details.tool_calls, self.min_tool_calls, self.max_tool_calls)
    }
}

fn is_under(path: &str, folder: &str) -> bool {
    let folder = Some(folder.trim_end_matches(['/', '\\'])).filter(|trimmed| !trimmed.is_empty()).unwrap_or(folder);
    let starts_alike =
        |(start, rest): (&str, &str)| start.eq_ignore_ascii_case(folder) && rest.starts_with(['/', '\\']);
    path == folder || path.split_at_checked(folder.len()).is_some_and(starts_alike)
}

/// The sessions that a filter takes, and those that it describes but must leave.
pub(crate) struct Matches {
    pub(crate) taken: Members,
    pub(super) open: u64,
    pub(super) pinned: u64,
}

impl ReadOnlyStore {
    /// The sessions that the filter takes, each on its own merits, the longest idle first.
    pub fn select_sessions(&self, filter: &Filter) -> Result<Vec<SessionEntry>> {
        self.read(|| {
            let family = Family::of(self)?;
            Ok(family.entries(&self.matches(&family, filter)?.taken))
        })
    }

    /// Among the sessions in the store. Freezing is a decision to keep, so no clean-up selects a frozen session.
    pub(super) fn matches(&self, family: &Family, filter: &Filter) -> Result<Matches> {
        self.matches_among(family, filter, |session| !session.frozen)
    }

    pub(crate) fn matches_among(
        &self,
        family: &Family,
        filter: &Filter,
        is_candidate: impl Fn(&SessionEntry) -> bool,
    ) -> Result<Matches> {
        let (tracks_activity, under_a_pin) = (self.tracks_activity()?, family.under_a_pin());
        let mut matches = Matches { taken: Members::new(), open: 0, pinned: 0 };
        for at in family.those(|session| is_candidate(session) && filter.describes(session, tracks_activity)) {
            if !filter.include_open && !family.sessions[at].ended {
                matches.open += 1;
            } else if !filter.include_pinned && under_a_pin.contains(&at) {
                matches.pinned += 1;
            } else {
                matches.taken.insert(at);
            }
        }
        Ok(matches)
    }
}
