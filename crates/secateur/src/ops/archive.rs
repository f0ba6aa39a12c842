//! Archiving sessions, which hides them from lists. It frees no space, and is unrelated to archived rows.

use serde::Serialize;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{Reach, Scope};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::columns::HermesRelease;
use crate::hermes::filter::Filter;
use crate::hermes::lineage::Members;
use crate::hermes::retention::Spared;
use crate::hermes::session::no_such_session;
use crate::hermes::session_entry::SessionEntry;
use crate::ops::client::Client;

/// The sessions that a filter selects for archiving.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct ArchivePlan {
    /// The selected sessions, longest idle first. The other segments of their conversations are archived too.
    pub sessions: Vec<SessionEntry>,
    /// Sessions that match the filter but are not archived.
    pub spared: Spared,
}

pub(crate) fn plan(reader: &dyn Reader, filter: &Filter) -> Result<ArchivePlan> {
    let family = reader.family()?;
    let release = reader.release()?;
    let mut matches = filter.apply_to_stored(&family, release);
    // Since 0.22, only its last segment decides whether a conversation is archived.
    if release != HermesRelease::Early {
        matches.taken.retain(|&at| !family.sessions[at].ended_in_compaction());
    }
    let spared = Spared { open: matches.open, pinned: matches.pinned, ..Spared::default() };
    Ok(ArchivePlan { sessions: family.entries(&matches.taken), spared })
}

pub(crate) fn set_archived(client: &mut Client, session_ids: &[&str], archived: bool) -> Result<()> {
    // Clear `auto_archived`: Hermes unarchives a session on resume only if it was archived automatically.
    let changes = vec![("archived", Cell::Integer(archived.into())), ("auto_archived", Cell::Integer(0))];
    client.engine.writing(Scope::Related(session_ids, Reach::Stored), |writer| {
        let family = writer.family_of(session_ids)?;
        let position = |id: &&str| family.position(id).ok_or_else(|| no_such_session(id));
        let named: Members = session_ids.iter().map(position).collect::<Result<_>>()?;
        family.archived_with(&named).iter().try_for_each(|&at| writer.update_session(&family.sessions[at].id, &changes))
    })
}
