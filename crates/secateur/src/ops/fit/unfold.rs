//! Undoing a compaction: making its folded rows live again, and bringing back the summary before it.

use std::collections::{HashMap, HashSet};

use super::folded::{Found, NamedRows};
use super::placing::copy_to_end;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::Select;
use crate::error::{Error, ErrorKind, Result};
use crate::fit::{Fate, FoldRecord, RowKey};
use crate::hermes::record::RowRef;
use crate::hermes::row::{RowState, StoredRow};
use crate::hermes::session::rearm_patch;
use crate::hermes::twin::{before_retirement, retirement};
use crate::message::MessageId;
use crate::ops::client::LockedSession;

fn live_summary(session: &LockedSession<'_>) -> Result<Option<(StoredRow, FoldRecord)>> {
    let candidates = session.writer.stored_rows(&session.rows().live().with_role("user"))?;
    let with_record = |stored: StoredRow| {
        FoldRecord::in_metadata(stored.row.get("display_metadata").as_ref()).map(|record| (stored, record))
    };
    Ok(candidates.into_iter().rev().find_map(with_record))
}

/// Undoes the compaction that wrote the live summary, and returns how many rows are live again.
pub(crate) fn unfold(session: &LockedSession<'_>) -> Result<u64> {
    session.require_open()?;
    let refusal = |why: &str, hint| {
        let message = format!("session {:?} {why}; nothing was written", session.id);
        Error::new(ErrorKind::NotFound, message).with_hint(hint)
    };
    let Some((summary, record)) = live_summary(session)? else {
        return Err(refusal("has no live summary that a fit wrote", "Hermes's own compactions cannot be undone"));
    };
    undo(session, &summary, &record)?.ok_or_else(|| {
        refusal("lacks the messages that its summary stands for", "undo the compaction in the session that made it")
    })
}

/// Undoes the latest compaction if any has folded something that came after this live row, or if its summary is this row
/// or follows it. Returns whether it did. A row must not be withdrawn before that, or its answers would stay folded and
/// the messages before it would lose their summary.
pub(crate) fn unfold_after(session: &LockedSession<'_>, row: &StoredRow) -> Result<bool> {
    let Some((summary, record)) = live_summary(session)? else { return Ok(false) };
    let keys = FoldRecord::keys_of(&row.message());
    let is_in_the_way = summary.id >= row.id || has_folded_after(session, &record, &keys)?;
    Ok(is_in_the_way && undo(session, &summary, &record)?.is_some())
}

/// Whether this compaction, or an earlier one that also kept the row with these keys, has folded a later row.
fn has_folded_after(session: &LockedSession<'_>, latest: &FoldRecord, keys: &[RowKey]) -> Result<bool> {
    let fates_from_row = |record: &FoldRecord| {
        Vec::from_iter(record.rows().skip_while(|(_, key)| !keys.iter().any(|own| own == key)).map(|(fate, _)| fate))
    };
    let has_folded = |record: &FoldRecord| fates_from_row(record).iter().any(|&fate| fate != Fate::Kept);
    if has_folded(latest) || fates_from_row(latest).is_empty() || latest.earlier.is_none() {
        return Ok(has_folded(latest));
    }
    let of_row = |row: RowRef<'_>| FoldRecord::in_metadata(row.get("display_metadata"));
    let records =
        session.writer.collect_rows(&session.rows().with_role("user"), Select::These(&["display_metadata"]), of_row)?;
    let mut by_handle: HashMap<_, _> = records.into_iter().flatten().map(|it| (it.handle().to_string(), it)).collect();
    let mut next = latest.earlier.clone();
    while let Some(record) = next.and_then(|handle| by_handle.remove(&handle)) {
        if has_folded(&record) {
            return Ok(true);
        }
        next = record.earlier;
    }
    Ok(false)
}

/// Returns how many rows are live again, or `None` if the session has none of the folded rows.
fn undo(session: &LockedSession<'_>, summary: &StoredRow, record: &FoldRecord) -> Result<Option<u64>> {
    let LockedSession { writer, id, .. } = *session;
    session.require_unleased(None)?;
    let columns = writer.columns()?;
    columns.require_no_message_referrers()?;
    let mut found = NamedRows::of(writer, id, [record])?.find(record);
    if found.iter().all(|it| it.fate == Fate::Kept || it.row.is_none()) {
        return Ok(None);
    }
    // A kept message that is no longer live was undone by another program, and so was everything after it.
    let has_left = |it: &Found| it.fate == Fate::Kept && it.row.as_ref().is_none_or(|row| row.state != RowState::Live);
    let first_undone = found.iter().position(has_left).unwrap_or(found.len());
    for it in found[first_undone..].iter_mut().filter(|it| it.fate != Fate::Replaced) {
        it.row.take_if(|row| row.state != RowState::Live);
    }
    let restored = found.iter().filter(|it| it.fate == Fate::Folded && it.row.is_some()).count() as u64;

    let retired = retirement(&summary.row, &columns);
    let earlier = found.iter_mut().find(|it| it.fate == Fate::Replaced).and_then(|it| it.row.as_mut());
    // The earlier summary has a later id only if it gave its own to this one.
    let has_its_id = earlier.as_ref().is_some_and(|earlier| earlier.id > summary.id);
    match has_its_id {
        true => _ = writer.copy_rows(id, &[summary.id], &retired)?,
        false => writer.update_row(id, summary.id, &retired)?,
    }
    if let Some(earlier) = earlier {
        let row = before_retirement(earlier.row.clone());
        let place = earlier.id.min(summary.id);
        writer.replace_row(id, place, &row)?;
        if has_its_id {
            writer.delete_rows(id, &[earlier.id])?;
        }
        *earlier = StoredRow { id: place, state: RowState::Live, row };
    }
    drop_own_copies(session, &mut found)?;
    let mut wanted = Vec::from_iter(found.into_iter().filter_map(|it| it.row));
    let placed: HashSet<_> = wanted.iter().map(|stored| stored.id).collect();
    wanted.extend(writer.stored_rows(&session.rows().live())?.into_iter().filter(|row| !placed.contains(&row.id)));
    make_live_in_order(session, &wanted)?;

    writer.patch_model_config(id, &rearm_patch(None))?;
    writer.make_hermes_reload(id)?;
    writer.raise_revision(id)?;
    writer.recount(id)?;
    Ok(Some(restored))
}

/// Where the compaction copied a kept row behind the folded ones, goes back to the original if the two are still equal.
fn drop_own_copies(session: &LockedSession<'_>, found: &mut [Found]) -> Result<()> {
    let mut next_folded: Option<MessageId> = None;
    for it in found.iter_mut().rev() {
        match (it.fate, &it.row, it.earlier_copy.take()) {
            (Fate::Folded, Some(row), _) => next_folded = Some(row.id),
            (Fate::Kept, Some(copy), Some(original))
                if next_folded.is_some_and(|next| original.id < next && next < copy.id)
                    && copy.row.cells().eq(original.row.cells())
                    && session.writer.twins_of(session.id, copy)?.is_empty() =>
            {
                session.writer.delete_rows(session.id, &[copy.id])?;
                it.row = Some(original);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Only flags change as long as the ids rise. From the first row that is out of order, the rows are copied to the end.
fn make_live_in_order(session: &LockedSession<'_>, rows: &[StoredRow]) -> Result<()> {
    let (rising, rest) = rows.split_at(rows.chunk_by(|row, next| row.id < next.id).next().map_or(0, <[_]>::len));
    let flags = RowState::Live.flags();
    let archived = rising.iter().filter(|stored| stored.state != RowState::Live);
    session.writer.update_rows(session.id, &Vec::from_iter(archived.map(|stored| (stored.id, &flags))))?;
    rest.iter().try_for_each(|stored| copy_to_end(session, stored).map(drop))
}
