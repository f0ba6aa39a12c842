//! Reading and replacing a session's system prompt: the transcript's first message, or else one kept outside it.

use crate::engine::Reader;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::RowQuery;
use crate::error::Result;
use crate::hermes::edit;
use crate::hermes::row::{Row, RowState, StoredRow};
use crate::hermes::session::no_such_session;
use crate::hermes::twin::retirement;
use crate::message::Message;
use crate::ops::client::LockedSession;
use crate::time::{RowClock, now};

fn in_transcript(reader: &dyn Reader, session_id: &str) -> Result<Option<StoredRow>> {
    Ok(reader.first_row(&RowQuery::of(session_id).live())?.filter(|first| first.message().is_instruction()))
}

pub(crate) fn read(reader: &dyn Reader, session_id: &str) -> Result<Option<String>> {
    reader.require_session(session_id)?;
    if let Some(first) = in_transcript(reader, session_id)? {
        return Ok(Some(first.message().text().into_owned()));
    }
    let record = reader.session_record(session_id.into())?.ok_or_else(|| no_such_session(session_id))?;
    Ok(record.system_prompt().text().map(String::from))
}

/// The earlier prompt is kept in an archived row.
pub(crate) fn replace(session: &LockedSession<'_>, prompt: &str) -> Result<()> {
    let LockedSession { writer, id, .. } = *session;
    let earlier = read(writer, id)?;
    if earlier.as_deref() == Some(prompt) {
        return Ok(());
    }
    let columns = writer.columns()?;
    if let Some(first) = in_transcript(writer, id)? {
        let message = first.message();
        writer.insert_twins(id, [&first].into_iter())?;
        let changes = edit::changes(&first.row, &message, &message.with_body(prompt.into()), &columns);
        return writer.update_row(id, first.id, &changes);
    }
    if let Some(earlier) = earlier {
        let mut row = Row::encode(&Message::new("system", earlier), &columns);
        row.apply(&retirement(&row, &columns));
        writer.stamp_and_insert(id, &mut row, RowState::Archived, &mut RowClock::starting_at(now()))?;
    }
    writer.set_system_prompt(id, prompt)
}
