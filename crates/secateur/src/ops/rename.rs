//! Giving a session a title. Titles are unique in a store.

use crate::engine::lookups::Lookups;
use crate::engine::query::Scope;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::lineage::reach;
use crate::hermes::session::{clean_title, no_such_session};
use crate::ops::client::Client;

/// Returns the title as it is stored.
pub(crate) fn rename(client: &mut Client, session_id: &str, title: &str) -> Result<String> {
    let title = clean_title(title)?;
    client.engine.writing(Scope::Stored, |writer| {
        let family = writer.family()?;
        let at = family.position(session_id).ok_or_else(|| no_such_session(session_id))?;
        if family.sessions[at].is_bot_chat() && family.sessions[at].title.as_ref() != Some(&title) {
            return Err(Error::invalid(format!("Hermes finds session {session_id:?} by its title, so that must stay"))
                .with_hint("create a new bot in Hermes instead"));
        }
        let earlier_segments = reach([at].into(), |at| family.predecessor(at));
        for &other in family.those(|it| it.title.as_ref() == Some(&title) && it.id != session_id).iter() {
            let holder = &family.sessions[other];
            // Lists show neither of these, so the user could not find them to free the title.
            let is_abandoned =
                holder.ended && !holder.archived && !holder.details.hidden && !writer.has_rows(&holder.id)?;
            let is_retired_bot_chat = holder.is_bot_chat() && holder.archived;
            if !(earlier_segments.contains(&other) || is_abandoned || is_retired_bot_chat) {
                let message = format!("session {:?} has the title {title:?} already", holder.id);
                return Err(
                    Error::new(ErrorKind::AlreadyExists, message).with_hint("choose another, or rename that one")
                );
            }
            writer.update_session(&holder.id, &vec![("title", Cell::Null), ("title_source", Cell::Null)])?;
        }
        // Hermes never replaces a title whose source is the user.
        writer.update_session(
            session_id,
            &vec![("title", title.clone().into()), ("title_source", "user".to_owned().into())],
        )
    })?;
    Ok(title)
}
