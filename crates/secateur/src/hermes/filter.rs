//! Filters that select the sessions for a bulk operation, such as a delete or an export.

use serde::Deserialize;

use super::lineage::{Family, Members};
use crate::hermes::columns::HermesRelease;
use crate::hermes::session_entry::SessionEntry;
use crate::setters::setters;

/// Conditions that a session must all meet. The default selects every ended session that is not archived or pinned.
///
/// Times are Unix seconds. A session with a missing or implausible time fails every condition on that time. An empty
/// string is treated as no condition.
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
    /// The workspace, which is the root of the Git repository or else the working folder, contains this, in any case.
    pub workspace: Option<String>,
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
    /// At least this many live messages.
    pub min_messages: Option<u64>,
    /// At most this many live messages.
    pub max_messages: Option<u64>,
    /// At least this many tokens, input and output combined.
    pub min_tokens: Option<u64>,
    /// At most this many tokens, input and output combined.
    pub max_tokens: Option<u64>,
    /// Cost at least this many dollars. The estimated cost is used if the billed cost is unknown.
    pub min_cost: Option<f64>,
    /// Cost at most this many dollars.
    pub max_cost: Option<f64>,
    /// At least this many tool calls.
    pub min_tool_calls: Option<u64>,
    /// At most this many tool calls.
    pub max_tool_calls: Option<u64>,
    /// Also select sessions that have not ended.
    pub include_open: bool,
    /// Also select archived sessions.
    pub include_archived: bool,
    /// Also select pinned sessions and their continuations.
    pub include_pinned: bool,
}

setters!(Filter {
    with_active_before => active_before: some f64,
    with_active_after => active_after: some f64,
    with_started_before => started_before: some f64,
    with_started_after => started_after: some f64,
    with_source => source: some_into String,
    with_title => title: some_into String,
    with_end_reason => end_reason: some_into String,
    with_cwd => cwd: some_into String,
    with_workspace => workspace: some_into String,
    with_model => model: some_into String,
    with_provider => provider: some_into String,
    with_user => user: some_into String,
    with_chat_id => chat_id: some_into String,
    with_chat_type => chat_type: some_into String,
    with_branch => branch: some_into String,
    with_min_messages => min_messages: some u64,
    with_max_messages => max_messages: some u64,
    with_min_tokens => min_tokens: some u64,
    with_max_tokens => max_tokens: some u64,
    with_min_cost => min_cost: some f64,
    with_max_cost => max_cost: some f64,
    with_min_tool_calls => min_tool_calls: some u64,
    with_max_tool_calls => max_tool_calls: some u64,
    with_include_open => include_open: bool,
    with_include_archived => include_archived: bool,
    with_include_pinned => include_pinned: bool,
});

impl Filter {
    /// Applies the filter to the sessions for which `is_candidate` holds, by the rules of this release.
    pub(crate) fn apply(
        &self,
        family: &Family,
        release: HermesRelease,
        is_candidate: impl Fn(&SessionEntry) -> bool,
    ) -> Matches {
        let under_a_pin = family.under_a_pin();
        let mut matches = Matches { taken: Members::new(), open: 0, pinned: 0 };
        for at in family.those(|session| is_candidate(session) && self.describes(session, release)) {
            if !self.include_open && !family.sessions[at].ended {
                matches.open += 1;
            } else if !self.include_pinned && under_a_pin.contains(&at) {
                matches.pinned += 1;
            } else {
                matches.taken.insert(at);
            }
        }
        matches
    }

    /// Applies the filter for a clean-up. Frozen sessions are skipped, because the user chose to keep them.
    pub(crate) fn apply_to_stored(&self, family: &Family, release: HermesRelease) -> Matches {
        self.apply(family, release, |session| !session.frozen)
    }

    /// Whether the session meets the conditions. The caller checks whether it is open or pinned.
    fn describes(&self, session: &SessionEntry, release: HermesRelease) -> bool {
        let tracks_activity = release != HermesRelease::Early;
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
        // If Hermes closed the session after a crash, its age counts from then, which leaves time to recover it.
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
            (session.workspace.as_ref(), contains, &self.workspace),
            (session.model.as_ref(), contains, &self.model),
            (details.provider.as_ref(), reads, &self.provider),
            (session.user_id.as_ref(), is, &self.user),
            (session.chat_id.as_ref(), is, &self.chat_id),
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

/// The sessions that a filter selects, and how many more matched but were skipped as open or pinned.
pub(crate) struct Matches {
    pub(crate) taken: Members,
    pub(crate) open: u64,
    pub(crate) pinned: u64,
}

/// Which sessions to transfer.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Selection {
    /// All sessions.
    All,
    /// These sessions, each given by its id or by a unique prefix of it.
    Ids(Vec<String>),
    /// The sessions that match the filter.
    Matching(Box<Filter>),
}
