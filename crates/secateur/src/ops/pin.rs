//! Pinning sessions, which keeps them from being deleted, archived or frozen in bulk.

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{Reach, Scope};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::lineage::Members;
use crate::hermes::session::no_such_session;
use crate::hermes::session_entry::SessionEntry;
use crate::ops::client::Client;
use crate::ops::list::{Listing, Wanted, list_where};

pub(crate) fn set_pinned(client: &mut Client, session_ids: &[&str], pinned: bool) -> Result<()> {
    client.engine.writing(Scope::Related(session_ids, Reach::Stored), |writer| {
        if !writer.columns()?.has_session_column("pinned") {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "this store is from a Hermes before 0.22, which has no pins",
            )
            .with_hint("open it once with Hermes 0.22 or later, which upgrades it"));
        }
        let family = writer.family_of(session_ids)?;
        for id in session_ids {
            let at = family.position(id).ok_or_else(|| no_such_session(id))?;
            let mut changes = vec![("pinned", Cell::Integer(pinned.into()))];
            // A pin also brings a hidden session back into the lists.
            if pinned && !family.sessions[at].is_bot_chat() {
                changes.push(("hidden", Cell::Integer(0)));
            }
            for &segment in &family.archived_with(&Members::from([at])) {
                writer.update_session(&family.sessions[segment].id, &changes)?;
            }
        }
        Ok(())
    })
}

pub(crate) fn pinned(reader: &dyn Reader) -> Result<Vec<SessionEntry>> {
    list_where(reader, &Listing::default().with_limit(usize::MAX), Wanted::Pinned)
}
