//! Creating and ending a session, and changing its model.

use crate::engine::Reader;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::{Arrival, SessionQuery, more_if};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::limits::MAX_TITLE_CHARS;
use crate::hermes::record::SessionRecord;
use crate::hermes::session::{NewSession, new_session_id, no_such_session, rearm_patch};
use crate::hermes::title::free_title;
use crate::ops::client::{Client, LockedSession};
use crate::ops::owned::as_owner;
use crate::time::now;

/// Returns the session's id.
pub(crate) fn create(client: &mut Client, session: &NewSession) -> Result<String> {
    let id = session.id.clone().unwrap_or_else(new_session_id);
    client.write(&id, |locked| insert(locked, session, TakenTitle::Refuse))?;
    Ok(id)
}

/// What to do if a new session's title is taken, and it may not share one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TakenTitle {
    Refuse,
    AddNumber,
}

/// Creates the session that is locked.
pub(crate) fn insert(locked: &LockedSession<'_>, session: &NewSession, taken_title: TakenTitle) -> Result<()> {
    let LockedSession { writer, id, .. } = *locked;
    if id.is_empty() || session.title.as_ref().is_some_and(|title| title.chars().count() > MAX_TITLE_CHARS) {
        let message = format!("a session needs an id, and a title of at most {MAX_TITLE_CHARS} characters");
        return Err(Error::invalid(message));
    }
    let taken = |what: &str| {
        Error::new(ErrorKind::AlreadyExists, format!("cannot create session {id:?}: another has that {what}"))
            .with_hint("choose another, or open that session")
    };
    if writer.has_session(id)? {
        return Err(taken("id"));
    }
    let mut record = record_for(id, session);
    let owner = owner_for(writer, session)?;
    // Messages that have lost their session may be another user's.
    if owner.is_some() && writer.has_rows(id)? {
        return Err(taken("id"));
    }
    record.row.set("user_id", owner);
    let is_taken = |title: &str| Ok(!writer.entries(SessionQuery::Titled(title))?.is_empty());
    if free_title(&mut record.row, is_taken)?.is_some() && taken_title == TakenTitle::Refuse {
        return Err(taken("title"));
    }
    writer.insert_session(&record, Arrival::New)?;
    writer.patch_model_config(id, &session.model_config)
}

/// A child has its parent's owner. To a caller who names another owner, the parent does not exist.
fn owner_for(reader: &dyn Reader, session: &NewSession) -> Result<Option<String>> {
    if session.owner.as_deref() == Some("") {
        return Err(Error::invalid("the owner is empty").with_hint("give the user's id, or no owner"));
    }
    let Some(parent) = &session.parent_id else { return Ok(session.owner.clone()) };
    as_owner(reader, session.owner.as_deref(), |reader| {
        reader.require_session(parent)?;
        Ok(reader.session_info(parent)?.owner)
    })
}

/// The session's owner, or else that of its nearest ancestor with one. Hermes gives a branch none.
pub(crate) fn owner_of_line(reader: &dyn Reader, session_id: &str) -> Result<Option<String>> {
    let mut owner = None;
    reader.each_in_line(session_id, |id| {
        owner = reader.entry(id)?.and_then(|session| session.user_id).filter(|owner| !owner.is_empty());
        more_if(owner.is_none())
    })?;
    Ok(owner)
}

fn record_for(id: &str, session: &NewSession) -> SessionRecord {
    let row = [
        ("id", id.to_owned().into()),
        ("source", session.source.as_deref().unwrap_or("cli").to_owned().into()),
        ("model", session.model.clone().into()),
        ("title", session.title.clone().into()),
        ("parent_session_id", session.parent_id.clone().into()),
        ("started_at", Cell::Real(now())),
    ];
    let mut record = SessionRecord { row: row.into(), ..SessionRecord::default() };
    if let Some(prompt) = &session.system_prompt {
        record.set_system_prompt(prompt);
    }
    record
}

/// Marks the session as ended. If it has ended already, its end time and reason are kept.
pub(crate) fn end(session: &LockedSession<'_>, reason: &str) -> Result<()> {
    let LockedSession { writer, id, .. } = *session;
    let row = writer.session_row(id, &["ended_at"])?.ok_or_else(|| no_such_session(id))?;
    if !row.get("ended_at").is_null() {
        return Ok(());
    }
    writer.update_session(id, &vec![("ended_at", Cell::Real(now())), ("end_reason", reason.to_owned().into())])
}

/// This also deletes the re-arm mark, since the new model has no prompt cache to protect.
pub(crate) fn set_model(session: &LockedSession<'_>, model: &str) -> Result<()> {
    let LockedSession { writer, id, .. } = *session;
    writer.require_session(id)?;
    writer.update_session(id, &vec![("model", model.to_owned().into())])?;
    writer.patch_model_config(id, &rearm_patch(None))
}
