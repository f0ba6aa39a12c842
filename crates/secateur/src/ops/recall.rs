//! Reading what a handle stands for: a message's body, or the messages that a compaction folded.

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{Order, RowQuery, Select, more_if};
use crate::error::{Error, ErrorKind, Result};
use crate::fit::FoldRecord;
use crate::hermes::record::RowRef;
use crate::hermes::row::StoredRow;
use crate::json::RawObject;
use crate::message::content;
use crate::message::handle::Handle;
use crate::ops::fit::NamedRows;

/// The key in `display_metadata` of a row that a branch was given for a handle in its summary. It holds that handle.
pub(super) const STANDS_FOR_KEY: &str = "secateur_recalls";

pub(crate) fn recall(reader: &dyn Reader, session_id: &str, handle: Handle) -> Result<Vec<u8>> {
    stored_body(reader, session_id, handle).map(|stored| recalled(&stored))
}

/// Looks in the session and then in its ancestors, in rows of any state.
pub(crate) fn stored_body(reader: &dyn Reader, session_id: &str, handle: Handle) -> Result<Vec<u8>> {
    reader.require_session(session_id)?;
    let mut found = None;
    reader.each_result_in_line(session_id, |_, result| {
        let body = result.bytes("content");
        found = (Handle::of(body) == handle).then(|| body.to_vec());
        more_if(found.is_none())
    })?;
    if found.is_none() {
        reader.each_in_line(session_id, |id| {
            found = in_other_rows(reader, id, handle)?;
            more_if(found.is_none())
        })?;
    }
    found.ok_or_else(|| no_such_original(session_id, handle))
}

/// Looks for the handles that only a summary gives out: those of other messages than results, and of compactions.
fn in_other_rows(reader: &dyn Reader, session_id: &str, handle: Handle) -> Result<Option<Vec<u8>>> {
    let (mut body, mut record) = (None, None);
    let newest_first = RowQuery::of(session_id).in_order(Order::NewestFirst);
    reader.rows(&newest_first, Select::These(&StoredRow::COLUMNS), &mut |row| {
        body = Some(body_with_handle(row)).filter(|(_, own)| *own == handle).map(|(body, _)| body);
        record =
            record.take().or(FoldRecord::in_metadata(row.get("display_metadata")).filter(|it| it.handle() == handle));
        more_if(body.is_none())
    })?;
    match record.filter(|_| body.is_none()) {
        Some(record) => Ok(NamedRows::of(reader, session_id, [&record])?.folded_text(&record).map(String::into_bytes)),
        None => Ok(body),
    }
}

/// What a recall reads from this row, and the handle that does so. The row must have [`StoredRow::COLUMNS`].
pub(super) fn body_with_handle(row: RowRef<'_>) -> (Vec<u8>, Handle) {
    let metadata = row.get("display_metadata").text().unwrap_or_default();
    let has_no_body = row.bytes("content").is_empty() && !metadata.is_empty();
    let in_note = has_no_body.then(|| StoredRow::read(row).message().body_in_note()?.stored_body().map(Vec::from));
    let body = in_note.flatten().unwrap_or_else(|| row.bytes("content").to_vec());
    let stands_for = metadata.contains(STANDS_FOR_KEY).then(|| RawObject::parse(&metadata)).flatten();
    let given = stands_for.and_then(|it| Handle::all_in(it.get(STANDS_FOR_KEY)?.as_bytes()).next());
    let handle = given.unwrap_or_else(|| Handle::of(&body));
    (body, handle)
}

/// What a recall returns for a stored body: text as it is, and a list of parts as its JSON.
fn recalled(stored: &[u8]) -> Vec<u8> {
    match stored.strip_prefix(content::MARKER.as_bytes()).map(|json| (json, content::decode(stored))) {
        Some((_, serde_json::Value::String(text))) if text != String::from_utf8_lossy(stored) => text.into_bytes(),
        Some((json, body)) if !body.is_string() => json.to_vec(),
        _ => stored.to_vec(),
    }
}

pub(super) fn no_such_original(session_id: &str, handle: Handle) -> Error {
    let message = format!("neither session {session_id:?} nor its ancestors hold the original of {handle}");
    Error::new(ErrorKind::NotFound, message)
        .with_hint("check the handle and the session; a parent that Hermes deleted takes its originals along")
}
