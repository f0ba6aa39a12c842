//! Giving a session a title.

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::{Reach, Scope, SessionQuery};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::lineage::reach;
use crate::hermes::session::{ConfigPatch, no_such_session};
use crate::hermes::title::{SHARED_TITLE_KEY, SHARING_COLUMNS, clean_title, may_share_title};
use crate::ops::client::Client;

/// Returns the title as it is stored.
pub(crate) fn rename(client: &mut Client, session_id: &str, title: &str) -> Result<String> {
    let title = clean_title(title)?;
    client.engine.writing(Scope::Related(&[session_id], Reach::Stored), |writer| {
        let family = writer.family_of(&[session_id])?;
        let at = family.position(session_id).ok_or_else(|| no_such_session(session_id))?;
        if family.sessions[at].is_bot_chat() && family.sessions[at].title.as_ref() != Some(&title) {
            return Err(Error::invalid(format!("Hermes finds session {session_id:?} by its title, so that must stay"))
                .with_hint("create a new bot in Hermes instead"));
        }
        let earlier_segments = reach([at].into(), |at| family.predecessor(at));
        let holder = writer.entries(SessionQuery::Titled(&title))?.into_iter().find(|other| other.id != session_id);
        let row = writer.session_row(session_id, &SHARING_COLUMNS)?.unwrap_or_default();
        let is_shared = holder.is_some() && may_share_title(&row);
        if let Some(holder) = holder.filter(|_| !is_shared) {
            let is_earlier_segment = family.position(&holder.id).is_some_and(|other| earlier_segments.contains(&other));
            // Lists show neither of these, so the user could not find them to free the title.
            let is_abandoned =
                holder.ended && !holder.archived && !holder.details.hidden && !writer.has_rows(&holder.id)?;
            let is_retired_bot_chat = holder.is_bot_chat() && holder.archived;
            if !(is_earlier_segment || is_abandoned || is_retired_bot_chat) {
                let message = format!("session {:?} has the title {title:?} already", holder.id);
                return Err(
                    Error::new(ErrorKind::AlreadyExists, message).with_hint("choose another, or rename that one")
                );
            }
            writer.update_session(&holder.id, &vec![("title", Cell::Null), ("title_source", Cell::Null)])?;
        }
        if may_share_title(&row) {
            let shared = (SHARED_TITLE_KEY.to_owned(), is_shared.then_some(title.as_str()).into());
            writer.patch_model_config(session_id, &ConfigPatch::from_iter([shared]))?;
        }
        // Hermes never replaces a title whose source is the user.
        writer.update_session(
            session_id,
            &vec![("title", (!is_shared).then(|| title.clone()).into()), ("title_source", "user".to_owned().into())],
        )
    })?;
    Ok(title)
}
