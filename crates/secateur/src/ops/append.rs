//! Appending messages to a transcript, and withdrawing the last ones (rewind and pop).

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::Order;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::row::{Row, RowState, StoredRow};
use crate::message::{Message, MessageId, Origin};
use crate::ops::client::LockedSession;
use crate::time::{RowClock, now};

/// Returns the new rows. As in Hermes, an append ignores leases.
pub(crate) fn append(session: &LockedSession<'_>, messages: &[Message]) -> Result<Vec<(MessageId, Row)>> {
    session.require_open()?;
    let writer = session.writer;
    let columns = writer.columns()?;
    let mut clock = RowClock::starting_at(now());
    let mut rows = Vec::with_capacity(messages.len());
    for message in messages {
        message.validate()?;
        let mut row = Row::encode(message, &columns);
        rows.push((writer.stamp_and_insert(session.id, &mut row, RowState::Live, &mut clock)?, row));
    }
    let calls = messages.iter().map(|message| message.tool_calls().len() as u64).sum();
    writer.add_to_counters(session.id, [("message_count", messages.len() as u64), ("tool_call_count", calls)])?;
    Ok(rows)
}

/// Withdraws a live message and all later ones. Returns how many were withdrawn.
pub(crate) fn rewind(session: &LockedSession<'_>, from: MessageId) -> Result<u64> {
    session.require_open()?;
    let undone = session.writer.stored_rows(&session.rows().live().starting_at(from))?;
    if undone.first().is_none_or(|first| first.id != from) {
        let message = format!("session {:?} has no live message {from}", session.id);
        return Err(Error::new(ErrorKind::NotFound, message).with_hint("reload the session"));
    }
    withdraw(session, &undone)?;
    Ok(undone.len() as u64)
}

/// Withdraws the last live message and returns it.
pub(crate) fn pop(session: &LockedSession<'_>) -> Result<Option<Message>> {
    session.require_open()?;
    let newest_first = session.rows().live().in_order(Order::NewestFirst);
    let Some(last) = session.writer.first_row(&newest_first)? else { return Ok(None) };
    withdraw(session, std::slice::from_ref(&last))?;
    Ok(Some(Message { origin: Origin::default(), ..last.message() }))
}

fn withdraw(session: &LockedSession<'_>, undone: &[StoredRow]) -> Result<()> {
    session.require_unleased(None)?;
    let writer = session.writer;
    for stored in undone {
        for row in writer.twins_of(session.id, stored)?.iter().chain([stored]) {
            writer.update_row(session.id, row.id, &RowState::Withdrawn.flags())?;
        }
    }
    writer.add_to_counters(session.id, [("rewind_count", 1)])?;
    writer.make_hermes_reload(session.id)?;
    writer.recount(session.id).map(drop)
}
