//! A session's whole conversation as messages, for a chat UI.

use std::collections::HashSet;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::error::Result;
use crate::fit;
use crate::hermes::columns::HermesRelease;
use crate::hermes::summary::users_own_words;
use crate::message::{Message, shape};
use crate::ops::history::each_entry_as_in;
use crate::ops::originals::twins_to_adopt;
use crate::ops::results::Results;

pub(crate) fn full_history(reader: &dyn Reader, session_id: &str) -> Result<Vec<Message>> {
    full_history_rows(reader, session_id).map(shape::join_all)
}

/// The same, before the rows of a message in a provider's shape are joined.
pub(crate) fn full_history_rows(reader: &dyn Reader, session_id: &str) -> Result<Vec<Message>> {
    reader.require_session(session_id)?;
    let inherited = twins_to_adopt(reader, session_id)?;
    let results = Results::of(reader, session_id.into(), &inherited)?;
    let mut rows = Vec::new();
    // Use current Hermes's display for every store, since 0.22's shows the archived copies of an undone turn.
    each_entry_as_in(HermesRelease::Current, reader, session_id.into(), |_, row| {
        if !is_bare_summary(&row) {
            rows.push(in_full(row, &results)?);
        }
        Ok(())
    })?;
    Ok(rows)
}

/// A user may type a summary's opening too, so one that is not ours must have the flag that a compaction sets.
fn is_bare_summary(row: &Message) -> bool {
    let is_flagged = row.get("_compressed_summary").is_some_and(|flag| flag == true);
    fit::is_ours(row) || is_flagged && row.tool_calls().is_empty() && users_own_words(&row.text()).is_empty()
}

/// The row with its original body, if it is a stub. An original can be a stub itself.
fn in_full(mut row: Message, results: &Results<'_>) -> Result<Message> {
    let mut followed = HashSet::new();
    while let Some(handle) = row.handle().filter(|&handle| followed.insert(handle))
        && let Some(original) = results.original(handle, row.tool_call_id())?
        && original.tool_call_id() == row.tool_call_id()
    {
        // Only the body is taken: a provider may reuse a call id, so the original can be an equal result of another
        // turn.
        row = row.with_body(original.content().clone());
        row.verbatim.extend(original.verbatim.into_iter().filter(|(key, _)| key == "content"));
        row.exact.extend(original.exact.into_iter().filter(|(key, _)| key == "content"));
    }
    Ok(row)
}
