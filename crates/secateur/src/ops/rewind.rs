//! Withdrawing the last messages of a transcript.

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::Order;
use crate::error::{Error, ErrorKind, Refusal, Result};
use crate::fit::FoldRecord;
use crate::hermes::row::{RowState, StoredRow};
use crate::message::{Message, MessageId, Origin, shape};
use crate::ops::client::LockedSession;
use crate::ops::fit::unfold_after;

/// Withdraws a live message and all later ones. Returns how many were withdrawn.
pub(crate) fn rewind(session: &LockedSession<'_>, from: MessageId) -> Result<u64> {
    session.require_open()?;
    let Some(mut first) = session.writer.first_row(&session.rows().live().with_id(from))? else {
        let message = format!("session {:?} has no live message {from}", session.id);
        return Err(Error::new(ErrorKind::NotFound, message).with_hint("reload the session"));
    };
    let is_summary = FoldRecord::of_summary(&first.message()).is_some();
    while !is_summary && unfold_after(session, &first)? {
        // Undoing a compaction can give a row another id.
        let live = session.writer.stored_rows(&session.rows().live())?;
        let is_same = |stored: &&StoredRow| stored.row.cells().eq(first.row.cells());
        let same = live.iter().find(|stored| stored.id == first.id).or_else(|| live.iter().rfind(is_same));
        first = same.cloned().ok_or_else(|| Error::refused(Refusal::NotLive, format_args!("message {from}")))?;
    }
    let undone = session.writer.stored_rows(&session.rows().live().starting_at(first.id))?;
    withdraw(session, &undone)?;
    Ok(shape::by_message(&Vec::from_iter(undone.iter().map(StoredRow::message))).count() as u64)
}

/// Withdraws the last live message and returns it.
pub(crate) fn pop(session: &LockedSession<'_>) -> Result<Option<Message>> {
    session.require_open()?;
    let newest_first = session.rows().live().in_order(Order::NewestFirst);
    while let Some(last) = session.writer.first_row(&newest_first)?
        && unfold_after(session, &last)?
    {}
    let stored = session.writer.last_rows(session.id, 1)?;
    let rows = Vec::from_iter(stored.iter().map(StoredRow::message));
    let Some(last) = shape::by_message(&rows).last() else { return Ok(None) };
    withdraw(session, &stored[stored.len() - last.len()..])?;
    Ok(Some(Message { origin: Origin::default(), ..shape::join(last) }))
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
