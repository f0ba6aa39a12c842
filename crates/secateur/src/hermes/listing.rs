//! Hermes's rules for its session list: which sessions get an entry, and which segment of a chain is shown.

use crate::hermes::columns::HermesRelease;
use crate::hermes::session_entry::SessionEntry;

/// The reasons for which the gateway ends a session and starts afresh under the same key.
const RESETS: [&str; 6] = ["session_reset", "session_switch", "idle", "daily", "suspended", "resume_pending_expired"];

/// Whether the session gets its own entry in the list. If its parent no longer exists, `parent` is a default value.
pub(crate) fn starts_a_conversation(
    session: &SessionEntry,
    parent: Option<&SessionEntry>,
    release: HermesRelease,
) -> bool {
    if session.archived || session.details.hidden || session.details.delegate_from.is_some() {
        return false;
    }
    let Some(parent) = parent else { return true };
    let reason = parent.end_reason.as_deref().unwrap_or_default();
    // Older releases do not mark branches and resets in `model_config`, so check the parent's `end_reason` too.
    let began_after = session.started_at.zip(parent.ended_at).is_some_and(|(start, end)| start >= end);
    let is_branch = session.details.branched_from.is_some() || reason == "branched" && began_after;
    let key = session.details.session_key.as_ref().filter(|key| !key.is_empty());
    let same_key = key.is_some() && key == parent.details.session_key.as_ref();
    let is_reset = session.details.reset_from.is_some() || RESETS.contains(&reason) && same_key;
    is_branch || is_reset && release != HermesRelease::Early
}

/// The child that the list follows after a compaction: one that was compacted too, else an open one, else the latest.
///
/// Unlike [`SessionEntry::continues`], this skips a child with a branch, subagent or reset key even if the key was
/// inherited.
pub(crate) fn next_segment(children: Vec<SessionEntry>, release: HermesRelease) -> Option<SessionEntry> {
    let unmarked = children.into_iter().filter(|SessionEntry { source, details, .. }| {
        let is_reset = release != HermesRelease::Early && details.reset_from.is_some();
        details.branched_from.is_none() && details.delegate_from.is_none() && !is_reset && source != "tool"
    });
    unmarked.max_by_key(|child| {
        let times = [child.last_active, child.started_at].map(|time| time.map(f64::to_bits));
        (child.ended_in_compaction(), !child.ended, times, child.id.clone())
    })
}
