//! The report of a check, and the checks of sessions that are the same on any engine.

mod finding;

use std::collections::BTreeSet;

pub use finding::{Finding, FindingKind};
use serde::Serialize;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{RowQuery, more_if};
use crate::error::Result;
use crate::message::{Handle, Message};
use crate::progress::{Progress, step};

/// Everything that a check found.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// Empty for a sound store. The gravest kinds come first.
    pub findings: Vec<Finding>,
    /// Observations that are not faults, and anything that could not be checked.
    pub notes: Vec<String>,
}

/// A check of one session that only its engine can make. It gives the fault, if there is one.
pub(crate) type OwnCheck<'a> = dyn Fn(&str) -> Result<Option<(FindingKind, String)>> + 'a;

/// Checks each session's counters, its parent and the originals of its stubs. `with_frozen` also sees frozen sessions.
pub(crate) fn sessions(
    reader: &dyn Reader,
    with_frozen: &dyn Reader,
    own_check: &OwnCheck<'_>,
    progress: &dyn Progress,
) -> Result<Vec<Finding>> {
    let family = reader.family()?;
    let mut findings = Vec::new();
    progress.stage("Checking the sessions", Some(family.sessions.len() as u64));
    for (at, session) in family.sessions.iter().enumerate() {
        let mut found = |kind, fault: String| {
            findings.push(Finding::new(kind, format!("session {}: {fault}", session.id)).in_session(&session.id));
        };
        if let Some(fault) = miscounted(reader, &session.id)? {
            found(FindingKind::Counters, fault);
        }
        if let Some((kind, fault)) = own_check(&session.id)? {
            found(kind, fault);
        }
        for handle in lost_originals(reader, with_frozen, &session.id)? {
            found(FindingKind::LostOriginal, format!("the original behind the stub {handle} is not in the store"));
        }
        if let Some(parent) = session.parent_id.as_ref().filter(|_| family.parent(at).is_none()) {
            found(FindingKind::Orphans, format!("its parent {parent} does not exist"));
        }
        step(progress, 1)?;
    }
    Ok(findings)
}

pub(crate) fn orphaned_rows(session_id: &str, rows: u64) -> Finding {
    let message = format!("session {session_id} does not exist, but rows name it: {rows}");
    Finding::new(FindingKind::Orphans, message).in_session(session_id)
}

/// The handles of a session's live stubs whose original is in neither the session nor its ancestors.
fn lost_originals(stored: &dyn Reader, with_frozen: &dyn Reader, session_id: &str) -> Result<BTreeSet<Handle>> {
    let stubs = stored.messages(&RowQuery::of(session_id).live().likely_stubs())?;
    let mut wanted: BTreeSet<_> = stubs.iter().filter_map(Message::handle).collect();
    let mut look_through = |reader: &dyn Reader| {
        if wanted.is_empty() {
            return Ok(());
        }
        reader.each_result_in_line(session_id, |_, result| {
            wanted.remove(&Handle::of(result.bytes("content")));
            more_if(!wanted.is_empty())
        })
    };
    look_through(stored)?;
    // Ignore errors here: damage to the cold file is reported separately.
    _ = look_through(with_frozen);
    Ok(wanted)
}

fn miscounted(reader: &dyn Reader, session_id: &str) -> Result<Option<String>> {
    let info = reader.session_info(session_id)?;
    let (messages, calls) = reader.count_live(session_id)?;
    let counters = [("message_count", info.message_count, messages), ("tool_call_count", info.tool_call_count, calls)];
    let wrong = counters.iter().filter(|(_, stored, right)| stored != right);
    let faults: Vec<_> =
        wrong.map(|(name, stored, right)| format!("{name} is {stored} and should be {right}")).collect();
    Ok((!faults.is_empty()).then(|| faults.join(", ")))
}
