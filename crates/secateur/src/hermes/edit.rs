//! Editing a stored message: finding its row, checking that the row is unchanged, and working out what to write.

use super::cell::Cell;
use super::row::Row;
use crate::error::{Error, Refusal};
use crate::hermes::columns::Columns;
use crate::hermes::row::{Changes, RowState, StoredRow};
use crate::hermes::same_message::{same_body, says_the_same};
use crate::message::{Message, MessageId};

/// The columns that identify a message. An edit never changes them.
const FIXED_COLUMNS: [&str; 4] = ["role", "tool_call_id", "timestamp", "message_uid"];

/// How to find the row of a caller's message. The variants go from the most exact to the least.
pub(crate) enum Name<'a> {
    Row(MessageId),
    Uid(&'a str),
    /// By the call that it answers, the calls that it makes, or else its body: see [`looks_like`].
    Likeness,
}

pub(crate) fn name_of(held: &Message) -> Name<'_> {
    held.id().map(Name::Row).or(held.text_at("message_uid").map(Name::Uid)).unwrap_or(Name::Likeness)
}

pub(crate) fn looks_like(held: &Message, stored: &Message) -> bool {
    held.role() == stored.role()
        && match (held.tool_call_id(), held.tool_calls()) {
            (Some(call_id), _) => stored.tool_call_id() == Some(call_id),
            (None, [_, ..]) => held.call_ids().eq(stored.call_ids()),
            (None, []) => same_body(held, stored),
        }
}

/// Refuses an edit that is not a change to one existing assistant turn or tool result.
pub(crate) fn check_editable(original: &Message, replacement: &Message) -> Result<(), Refusal> {
    if !original.origin.absorbed.is_empty() {
        Err(Refusal::Merged)
    } else if !matches!(original.role(), "assistant" | "tool") {
        Err(Refusal::NotEditable)
    } else if original.role() != replacement.role()
        || original.tool_call_id() != replacement.tool_call_id()
        || !original.call_ids().eq(replacement.call_ids())
    {
        Err(Refusal::OtherMessage)
    } else {
        Ok(())
    }
}

/// Whether the message can be stored as an edited copy of this row, which needs the same role and call id.
pub(crate) fn is_version_of(stored: &Row, message: &Message) -> bool {
    stored.get("role").text().as_deref() == Some(message.role())
        && stored.get("tool_call_id").text().as_deref() == message.tool_call_id()
}

/// The columns to change in a copy of `stored` so that it holds `copy`, a message that was matched to it by content.
///
/// The message's own keys are applied, and the row's bookkeeping columns are kept. So is its text, if the message has
/// only trimmed it.
pub(crate) fn changes_for_copy(stored: &StoredRow, copy: &Message, columns: &Columns) -> Changes {
    let original = stored.message();
    let copy_with_bookkeeping = Message { bookkeeping: original.bookkeeping.clone(), ..copy.clone() };
    let mut changes = changes(&stored.row, &original, &copy_with_bookkeeping, columns);
    let was_trimmed = |text: &str| text != text.trim() && copy.content() == text.trim();
    if original.content().as_str().is_some_and(was_trimmed) {
        changes.retain(|(name, _)| !matches!(*name, "content" | "api_content"));
    }
    changes
}

/// Whether the row is unchanged since the caller read `held` from it. Changes to metadata do not count.
pub(crate) fn holds(stored: &StoredRow, held: &Message) -> bool {
    held.origin
        .version
        .map_or_else(|| says_the_same(held, &stored.message()), |version| version == stored.row.version())
}

pub(crate) fn verify(stored: &StoredRow, held: &Message) -> Result<(), Refusal> {
    match stored.state {
        RowState::Live if holds(stored, held) => Ok(()),
        RowState::Live => Err(Refusal::Changed),
        _ => Err(Refusal::NotLive),
    }
}

/// The column values that make `stored` hold `replacement`. Columns in which `replacement` equals `original` are left
/// alone.
pub(crate) fn changes(stored: &Row, original: &Message, replacement: &Message, columns: &Columns) -> Changes {
    let [old, mut new] = [original, replacement].map(|message| stored.encode_edit(message, columns, &FIXED_COLUMNS));
    let body_changed = old.get("content") != new.get("content");
    let stale_api_content = body_changed && old.get("api_content") == new.get("api_content");
    if stale_api_content {
        new.set("api_content", Cell::Null);
    }
    let differs = |name: &str, cell: &Cell| old.get(name) != cell || name == "api_content" && stale_api_content;
    let edited = new.cells().filter(|&(name, cell)| !FIXED_COLUMNS.contains(&name) && differs(name, cell));
    let changes = edited.map(|(name, cell)| match name {
        "display_metadata" => (name, merged_metadata(stored, &old, &new)),
        "observed" | "_compressed_summary" if cell.is_null() => (name, Cell::Integer(0)),
        _ => (name, cell.clone()),
    });
    changes.filter(|(name, cell)| stored.get(name) != cell).collect()
}

/// Applies the difference between `old` and `new` to the stored `display_metadata`. Other keys are kept, because
/// another process may have written them in the meantime.
fn merged_metadata(stored: &Row, old: &Row, new: &Row) -> Cell {
    let (mut merged, old, new) = (stored.metadata(), old.metadata(), new.metadata());
    old.members().filter(|(key, _)| new.get(key).is_none()).for_each(|(key, _)| merged.remove(key));
    for (key, value) in new.members().filter(|&(key, value)| old.get(key) != Some(value)) {
        merged.set(key, value.to_owned());
    }
    merged.to_stored().into()
}

/// The error for a refused edit. It names the message by its row id, or else by its call id or role.
pub(crate) fn refuse(refusal: Refusal, held: &Message) -> Error {
    let subject = match (held.id(), held.tool_call_id()) {
        (Some(id), _) => format!("message {id}"),
        (None, Some(call_id)) => format!("the result of call {call_id:?}"),
        (None, None) => format!("a message with the role {:?}", held.role()),
    };
    Error::refused(refusal, subject)
}
