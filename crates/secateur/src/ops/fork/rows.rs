//! The rows of a fork: all that its transcript refers to, and nothing that was said after its last message.

use std::collections::HashSet;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::RowQuery;
use crate::error::{Error, ErrorKind, Result};
use crate::fit::FoldRecord;
use crate::hermes::columns::HermesRelease;
use crate::hermes::history;
use crate::hermes::record::Record;
use crate::hermes::row::{Row, RowState, StoredRow};
use crate::hermes::standing::Standings;
use crate::hermes::version::Version;
use crate::message::{Handle, MessageId};
use crate::ops::full_history::full_history_rows;
use crate::ops::originals::{rows_for_summaries, twins_to_adopt};

pub(super) fn up_to(reader: &dyn Reader, session_id: &str, at: Option<MessageId>) -> Result<Vec<Record>> {
    let rows = reader.records(&RowQuery::of(session_id).complete())?;
    let mut kept = vec![true; rows.len()];
    if let Some(at) = at {
        let versions = Vec::from_iter(rows.iter().map(|row| Version::read(|name| row.get(name).as_ref())));
        let standings = Standings::of(&versions);
        let named = versions.iter().find(|row| row.id == at.0).filter(|row| !standings.is_undone(row));
        let named = named.ok_or_else(|| no_such_message(session_id, at))?;
        match cut_off(&rows, &versions, &standings, named) {
            Some(before_cut) => kept = before_cut,
            None => {
                let is_named = |row: &&Version| standings.message(row) == standings.message(named);
                return uncompacted(
                    reader,
                    session_id,
                    at,
                    &versions.iter().filter(is_named).map(|row| row.id).collect(),
                );
            }
        }
    }
    let mut kept = kept.into_iter();
    let (mut rows, mut cut): (Vec<_>, Vec<_>) = rows.into_iter().partition(|_| kept.next() == Some(true));
    for row in &mut cut {
        RowState::Withdrawn.flags().into_iter().for_each(|(name, cell)| row.set(name, cell));
    }
    add_originals(&mut rows, twins_to_adopt(reader, session_id)?);
    add_originals(&mut rows, cut);
    rows.extend(rows_for_summaries(reader, session_id)?);
    Ok(rows)
}

fn no_such_message(session_id: &str, at: MessageId) -> Error {
    Error::new(ErrorKind::NotFound, format!("session {session_id:?} has no message {at} in its history"))
        .with_hint("take the id from the transcript or from the full history")
}

/// Whether each row stays if the live transcript ends with the message of `named`. `None` if it cannot simply end there,
/// because that message or a later one has been compacted.
fn cut_off(rows: &[Record], versions: &[Version], standings: &Standings, named: &Version) -> Option<Vec<bool>> {
    let message = |row: &Version| standings.message(row);
    let live = Vec::from_iter((0..rows.len()).filter(|&at| versions[at].state == RowState::Live));
    let own_row = || live.iter().position(|&at| versions[at].id == named.id);
    let last = own_row().or_else(|| live.iter().rposition(|&at| message(&versions[at]) == message(named)))?;
    let continuing = live[last + 1..].iter().take_while(|&&at| StoredRow::of_record(&rows[at]).message().continues());
    let (staying, later) = live.split_at(last + 1 + continuing.count());

    let is_summary = |&at: &usize| FoldRecord::in_metadata(rows[at].get("display_metadata").as_ref()).is_some();
    let displayed = history::of(versions, HermesRelease::Current);
    let mut displayed_later = displayed.iter().skip_while(|entry| message(entry.latest) != message(named));
    let is_compacted = displayed_later.any(|entry| entry.latest.state != RowState::Live);
    if later.iter().any(is_summary) || is_compacted && !is_summary(&live[last]) {
        return None;
    }
    let mut going: HashSet<_> = later.iter().map(|&at| message(&versions[at])).collect();
    staying.iter().for_each(|&at| _ = going.remove(&message(&versions[at])));
    let stays =
        |(at, row)| !(going.contains(&message(row)) || standings.is_undone(row) || later.binary_search(&at).is_ok());
    Some(versions.iter().enumerate().map(stays).collect())
}

/// The history up to the message that has one of these rows, all of it live and in full.
fn uncompacted(reader: &dyn Reader, session_id: &str, at: MessageId, own_rows: &HashSet<i64>) -> Result<Vec<Record>> {
    let history = full_history_rows(reader, session_id)?;
    let by_id = history.iter().position(|row| row.id() == Some(at));
    let last = by_id.or_else(|| history.iter().position(|row| row.id().is_some_and(|id| own_rows.contains(&id.0))));
    let last = last.ok_or_else(|| no_such_message(session_id, at))?;
    let end = last + 1 + history[last + 1..].iter().take_while(|row| row.continues()).count();
    let columns = reader.columns()?;
    let record = |row: Row| {
        Record(row.cells().filter(|(_, it)| !it.is_null()).map(|(name, it)| (name.into(), it.clone())).collect())
    };
    Ok(history[..end].iter().map(|message| record(Row::encode_whole(message, &columns))).collect())
}

/// Adds the spare rows that hold the original of a stub which has none.
fn add_originals(rows: &mut Vec<Record>, mut spare: Vec<Record>) {
    let is_result = |row: &&Record| row.get("role").bytes() == Some(b"tool");
    let own_handle = |row: &Record| Handle::of(row.get("content").bytes().unwrap_or_default());
    let mut present: HashSet<_> = rows.iter().filter(is_result).map(own_handle).collect();
    let mut checked = 0;
    // An original can be a stub itself.
    while checked < rows.len() {
        let stubs =
            rows[checked..].iter().filter(is_result).filter_map(|row| StoredRow::of_record(row).message().handle());
        let needed: HashSet<_> = stubs.filter(|handle| !present.contains(handle)).collect();
        checked = rows.len();
        for row in spare.extract_if(.., |row| is_result(&&*row) && needed.contains(&own_handle(row))) {
            present.insert(own_handle(&row));
            rows.push(row);
        }
    }
}
