//! Creating and ending a session, and changing its model.

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::Arrival;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::limits::MAX_TITLE_CHARS;
use crate::hermes::record::SessionRecord;
use crate::hermes::session::{NewSession, new_session_id, no_such_session, rearm_patch};
use crate::ops::client::{Client, LockedSession};
use crate::time::now;

/// Returns the session's id.
pub(crate) fn create(client: &mut Client, session: &NewSession) -> Result<String> {
    let id = session.id.clone().unwrap_or_else(new_session_id);
    if id.is_empty() || session.title.as_ref().is_some_and(|title| title.chars().count() > MAX_TITLE_CHARS) {
        let message = format!("a session needs an id, and a title of at most {MAX_TITLE_CHARS} characters");
        return Err(Error::invalid(message));
    }
    client.write(&id, |LockedSession { writer, .. }| {
        if writer.has_session(&id)? {
            let message = format!("cannot create session {id:?}: another has that id");
            return Err(Error::new(ErrorKind::AlreadyExists, message).with_hint("choose another, or open that session"));
        }
        session.parent_id.iter().try_for_each(|parent| writer.require_session(parent))?;
        writer.insert_session(&record_for(&id, session), Arrival::New)?;
        writer.patch_model_config(&id, &session.model_config)
    })?;
    Ok(id)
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
