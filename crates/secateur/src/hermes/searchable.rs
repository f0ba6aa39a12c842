//! The text of a row that a search looks at, decoded from the way in which it is stored.

use std::borrow::Cow;

use serde_json::Value;

use crate::json;
use crate::message::content;

/// The columns that are searched.
pub(crate) const SEARCHED_COLUMNS: [&str; 3] = ["content", "tool_calls", "tool_name"];

/// The text to search in a stored value. For multipart content that is the text parts, without JSON syntax or images.
/// JSON with `\u` escapes gets its decoded strings in front.
pub(crate) fn searchable(stored: &[u8]) -> Cow<'_, [u8]> {
    if stored.starts_with(content::MARKER.as_bytes()) {
        return content::text(&content::decode(stored)).into_owned().into_bytes().into();
    }
    match memchr::memmem::find(stored, b"\\u").and_then(|_| parsed(stored)) {
        Some(value) => [spelled_out(&value, 1).as_bytes(), b" ", stored].concat().into(),
        None => stored.into(),
    }
}

/// Stored JSON as a person would read it, without quotes, brackets and escapes. Empty for any other value.
pub(crate) fn readable_json(stored: &[u8]) -> String {
    parsed(stored).map(|value| spelled_out(&value, 1)).unwrap_or_default()
}

/// Stored `tool_calls` as a person would read them, such as `terminal command: ls`.
pub(crate) fn readable_calls(stored: &[u8]) -> String {
    let readable = |call: &Value| {
        let function = call.get("function").unwrap_or(call);
        format!("{} {}", spelled_out(&function["name"], 0), spelled_out(&function["arguments"], 1))
    };
    let calls = parsed(stored).unwrap_or_default();
    Vec::from_iter(calls.as_array().into_iter().flatten().map(readable)).join("; ")
}

fn parsed(stored: &[u8]) -> Option<Value> {
    let is_json = stored.starts_with(b"{\"") || stored.starts_with(b"[{");
    is_json.then(|| json::parse(&String::from_utf8_lossy(stored)).ok())?
}

/// `depth` is how many levels of JSON inside strings are spelled out too.
fn spelled_out(value: &Value, depth: u8) -> String {
    match value {
        Value::String(text) => match (depth > 0 && text.starts_with(['{', '['])).then(|| json::parse(text)) {
            Some(Ok(inner)) => spelled_out(&inner, depth - 1),
            _ => text.clone(),
        },
        Value::Array(items) => Vec::from_iter(items.iter().map(|item| spelled_out(item, depth))).join(" "),
        Value::Object(members) => {
            let member = |(key, value)| format!("{key}: {}", spelled_out(value, depth));
            Vec::from_iter(members.iter().map(member)).join(", ")
        }
        other => other.to_string(),
    }
}
