//! Hiding sessions from lists. It frees nothing, and has no bearing on archived rows.

use serde::Serialize;

use super::family::{Family, Members};
use super::{Filter, SessionEntry, Spared};
use crate::error::Result;
use crate::store::sessions::no_such_session;
use crate::store::{ReadOnlyStore, Store};

/// The sessions that a filter takes for archiving.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct ArchivePlan {
    /// The longest idle first. The other segments of their conversations go with them.
    pub sessions: Vec<SessionEntry>,
    /// Sessions that met the conditions, but stay in the lists.
    pub spared: Spared,
}

impl ReadOnlyStore {
    /// Chooses as `hermes sessions archive` does: a conversation goes by its last segment alone.
    pub fn plan_archive(&self, filter: &Filter) -> Result<ArchivePlan> {
        self.read(|| {
            let family = Family::of(self)?;
            let mut matches = self.matches(&family, filter)?;
            if self.tracks_activity()? {
                matches.taken.retain(|&at| !family.sessions[at].ended_in_compaction());
            }
            let spared = Spared { open: matches.open, pinned: matches.pinned, ..Spared::default() };
            Ok(ArchivePlan { sessions: family.entries(&matches.taken), spared })
        })
    }
}

impl Store {
    /// Hides these sessions from lists or shows them again, each with the other segments of its conversation.
    pub fn set_archived(&mut self, session_ids: &[impl AsRef<str>], archived: bool) -> Result<()> {
        self.write(|tx| {
            let family = Family::of(tx)?;
            let position = |id: &str| family.position(id).ok_or_else(|| no_such_session(id));
            let named: Members = session_ids.iter().map(|id| position(id.as_ref())).collect::<Result<_>>()?;
            // Hermes undoes its own automatic archiving when a session is resumed, but not a deliberate one.
            let deliberate = if tx.schema()?.has_session_column("auto_archived") { ", auto_archived = 0" } else { "" };
            let mut update =
                tx.conn.prepare(&format!("UPDATE sessions SET archived = ?2{deliberate} WHERE id = ?1"))?;
            for at in family.lineage(&named) {
                update.execute((&family.sessions[at].id, archived))?;
            }
            Ok(())
        })
    }
}
