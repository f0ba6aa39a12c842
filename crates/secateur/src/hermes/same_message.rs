//! When two messages or rows count as the same.
//!
//! The caller picks the strictness that its job needs, from the loosest to the strictest:
//!
//! | Function | Ignores | Used to |
//! |---|---|---|
//! | [`says_the_same`] | Times, bookkeeping, and space around what people wrote | Match a caller's message to a row |
//! | [`message_digest`] | Bookkeeping, and how JSON is spelled | Tell whether a store has a message already |
//! | [`row_digest`] | Only where the row is placed | Tell whether a frozen copy is redundant |
//!
//! Which rows Hermes displays as one is a rule of its own: see
//! [`Version::identity`](super::version::Version::identity).

use serde_json::Value;

use crate::hermes::cell::{Cell, hash_value};
use crate::hermes::columns::DISPLAY_COLUMNS;
use crate::hermes::record::Record;
use crate::json;
use crate::message::Message;
use crate::message::content::MARKER;

pub(crate) fn says_the_same(one: &Message, other: &Message) -> bool {
    one.role() == other.role()
        && one.tool_call_id() == other.tool_call_id()
        && one.tool_calls() == other.tool_calls()
        && same_body(one, other)
}

/// Compares two bodies. Space around user and assistant text is ignored, because Hermes trims it on loading.
pub(crate) fn same_body(one: &Message, other: &Message) -> bool {
    match (one.content(), other.content()) {
        (Value::String(a), Value::String(b)) if matches!(one.role(), "user" | "assistant") => a.trim() == b.trim(),
        (a, b) => a == b,
    }
}

/// A hash of a row's role, call id, content, calls and timestamp. JSON key order and formatting do not affect it.
pub(crate) fn message_digest(row: &Record) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for (name, marker) in [("role", None), ("tool_call_id", None), ("content", Some(MARKER)), ("tool_calls", Some(""))]
    {
        let respelled = marker.and_then(|marker| {
            let text = row.get(name).text()?;
            let text = text.strip_prefix(marker)?;
            Some(Cell::from(json::canonical(json::parse(text).ok()?) + &json::rounded_numbers(text).join(" ")))
        });
        hash_value(&mut hasher, respelled.as_ref().unwrap_or(row.get(name)).as_ref());
    }
    hasher.update(&row.get("timestamp").number().unwrap_or(f64::NAN).to_le_bytes()).finalize()
}

/// A hash of the exact values in these columns, except for `id`, `session_id` and the display columns.
pub(crate) fn row_digest<'a>(row: &Record, columns: impl Iterator<Item = &'a str>) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for name in columns.filter(|name| !["id", "session_id"].contains(name) && !DISPLAY_COLUMNS.contains(name)) {
        hash_value(&mut hasher, row.get(name));
    }
    hasher.finalize()
}
