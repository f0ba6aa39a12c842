//! Giving a summary an id between those of its neighbours, since a transcript is read in id order.
//!
//! The summary takes a *slot* if there is one: the id of the earlier summary or of a twin, which goes to a new id. If
//! there is none, the summary is appended and the rows that follow it move behind it. A vacant id is never used,
//! because undoing a dedupe may need it.

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::error::Result;
use crate::hermes::row::{Changes, Row, RowState, StoredRow};
use crate::hermes::standing::Standings;
use crate::hermes::twin::retirement;
use crate::hermes::version::Version;
use crate::message::MessageId;
use crate::ops::client::LockedSession;
use crate::time::{RowClock, now};

/// Puts the summary after the row `before` and ahead of the rows `after`. Returns the old and new ids of moved rows.
pub(super) fn place_summary(
    session: &LockedSession<'_>,
    mut summary: Row,
    earlier_summary: Option<&StoredRow>,
    before: Option<MessageId>,
    after: &[&StoredRow],
) -> Result<Vec<(MessageId, MessageId)>> {
    let LockedSession { writer, id: session_id, .. } = *session;
    let columns = writer.columns()?;
    writer.stamp(&mut summary, &mut RowClock::starting_at(now()))?;
    // A summary that ends the transcript takes a new id, so that an append that expects the old end fails.
    let is_between = |id: MessageId| before < Some(id) && after.first().is_some_and(|next| id < next.id);
    let take_slot = |id: MessageId, changes: &Changes| {
        writer.copy_rows(session_id, &[id], changes)?;
        writer.replace_row(session_id, id, &summary).map(|()| Vec::new())
    };
    if let Some(earlier) = earlier_summary {
        let retired = retirement(&earlier.row, &columns);
        if is_between(earlier.id) {
            return take_slot(earlier.id, &retired);
        }
        writer.update_row(session_id, earlier.id, &retired)?;
    }
    let rows = writer.versions(&session.rows())?;
    let standings = Standings::of(&rows);
    let archived = || rows.iter().filter(|row| row.state == RowState::Archived);
    let is_our_twin = |row: &Version| row.is_model_only && standings.is_twin(row);
    if let Some(twin) = archived().rfind(|row| is_our_twin(row) && is_between(MessageId(row.id))) {
        return take_slot(MessageId(twin.id), &Changes::new());
    }
    writer.insert_row(session_id, &summary, RowState::Live)?;
    let last_displayed = archived().rfind(|row| !row.is_model_only).map(|row| MessageId(row.id));
    // A row is displayed at the place of its first copy. So one that a folded row follows must leave a copy behind.
    let to_end = |row: &&StoredRow| {
        if Some(row.id) < last_displayed { copy_to_end(session, row) } else { move_to_end(session, row) }
    };
    after.iter().map(|row| Ok((row.id, to_end(row)?))).collect()
}

/// Appends a live copy of the row, and archives the row.
pub(crate) fn copy_to_end(session: &LockedSession<'_>, row: &StoredRow) -> Result<MessageId> {
    let copy = session.writer.copy_rows(session.id, &[row.id], &RowState::Live.flags())?;
    session.writer.update_row(session.id, row.id, &RowState::Archived.flags())?;
    Ok(copy)
}

/// Gives a row a new id by copying and deleting it, since updating an id would break the search indexes. Its twins move
/// too, because a twin must follow its row.
pub(crate) fn move_to_end(session: &LockedSession<'_>, row: &StoredRow) -> Result<MessageId> {
    let LockedSession { writer, id: session_id, .. } = *session;
    let mut old_ids = Vec::from_iter(writer.twins_of(session_id, row)?.iter().map(|twin| twin.id));
    let new_id = writer.copy_rows(session_id, &[row.id], &Changes::new())?;
    if !old_ids.is_empty() {
        writer.copy_rows(session_id, &old_ids, &Changes::new())?;
    }
    old_ids.push(row.id);
    writer.delete_rows(session_id, &old_ids)?;
    Ok(new_id)
}
