//! The facts about a row's contents that the keep rules need. They are computed once for each set of exact copies.

use serde_json::Value;

use crate::hermes::cell::{CellRef, bytes_of};
use crate::hermes::limits::INDEXED_RESULT_CHARS;
use crate::hermes::version::{Key, Version, key_of};
use crate::json;
use crate::message::summary_marks::{HERMES_START, PLAIN_START, PRIOR_END};

/// The columns that hold a row's ids, state and position rather than its contents. Exact copies differ only in these.
pub(super) const PLACEMENT: [&str; 8] = [
    "id",
    "active",
    "compacted",
    "display_identity",
    "display_order",
    "message_uid",
    "tool_call_uid",
    "tool_call_uids",
];

const MAX_TODO_BYTES: usize = 512_000;
const SUMMARY_MARKS: [&[u8]; 3] = [HERMES_START.as_bytes(), PLAIN_START.as_bytes(), PRIOR_END.as_bytes()];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    User,
    Assistant,
    System,
    Tool,
    Other,
}

/// The contents that a set of exact copies share.
#[derive(Debug)]
pub(super) struct Text {
    pub(super) role: Role,
    pub(super) timestamp: Option<f64>,
    pub(super) bytes: u64,
    pub(super) body_bytes: u64,
    /// How many of its bytes the word index covers.
    pub(super) indexed_bytes: u64,
    /// The first row with these contents.
    pub(super) version: Version,
    /// Equal for texts that differ in their timestamp alone, and for no others.
    pub(super) wording: usize,
    /// Like `wording`, but ignores the leading and trailing white space that Hermes trims when it loads a message.
    pub(super) likeness: Key,
    /// Whether its body contains a compaction summary's marker. Older releases of Hermes set no flag on summaries.
    pub(super) is_summary: bool,
    pub(super) todo: Todo,
}

/// Whether a row is a call to the todo tool or a result of it. Hermes restores a session's todo list from these.
#[derive(Debug, PartialEq)]
pub(super) enum Todo {
    None,
    /// The ids of the turn's calls to the todo tool.
    Calls(Vec<Key>),
    Result {
        call: Key,
        may_hold_list: bool,
        surely_holds_list: bool,
    },
}

/// Serializes these columns of the row into `out`. Two outputs are equal only if the values are.
pub(super) fn spell_columns(row: &[CellRef<'_>], columns: &[usize], out: &mut Vec<u8>) {
    out.clear();
    columns.iter().for_each(|&at| spell(row[at], out));
}

pub(super) fn spell(value: CellRef<'_>, out: &mut Vec<u8>) {
    match value {
        CellRef::Null => out.push(0),
        CellRef::Integer(number) => out.extend([1].into_iter().chain(number.to_le_bytes())),
        CellRef::Real(number) => out.extend([2].into_iter().chain(number.to_le_bytes())),
        CellRef::Text(bytes) | CellRef::Blob(bytes) => {
            out.push(if matches!(value, CellRef::Text(_)) { 3 } else { 4 });
            out.extend((bytes.len() as u32).to_le_bytes());
            out.extend_from_slice(bytes);
        }
    }
}

impl Text {
    /// `rest` is the spelling of the row's wording without its content.
    pub(super) fn read<'a>(column: &dyn Fn(&str) -> CellRef<'a>, rest: &[u8], wording: usize, bytes: usize) -> Self {
        let text = |name: &str| bytes_of(column(name));
        let content = text("content").unwrap_or_default();
        let role = match text("role").unwrap_or_default() {
            b"user" => Role::User,
            b"assistant" => Role::Assistant,
            b"system" => Role::System,
            b"tool" => Role::Tool,
            _ => Role::Other,
        };
        let calls = text("tool_calls").and_then(|calls| json::parse(str::from_utf8(calls).ok()?).ok());
        let calls = calls.as_ref().filter(|_| role == Role::Assistant).and_then(Value::as_array);

        let trimmed = str::from_utf8(content).ok().filter(|_| matches!(role, Role::User | Role::Assistant));
        let word_limit = if role == Role::Tool { INDEXED_RESULT_CHARS } else { usize::MAX };
        Self {
            role,
            timestamp: column("timestamp").number(),
            bytes: bytes as u64,
            body_bytes: content.len() as u64,
            indexed_bytes: (content.len().min(word_limit) + text("tool_calls").unwrap_or_default().len()) as u64,
            version: Version::read(column),
            wording,
            likeness: trimmed.map_or(key_of(wording), |text| key_of((rest, text.trim()))),
            is_summary: role != Role::Tool
                && SUMMARY_MARKS.iter().any(|mark| memchr::memmem::find(content, mark).is_some()),
            todo: match role == Role::Tool && matches!(text("tool_name"), Some(b"todo" | b"todo_list")) {
                true => todo_result(text("tool_call_id").unwrap_or_default(), content),
                false => todo_calls(calls.map_or(&[], Vec::as_slice)),
            },
        }
    }
}

fn todo_calls(calls: &[Value]) -> Todo {
    let is_todo = |call: &&Value| matches!(call["function"]["name"].as_str(), Some("todo" | "todo_list"));
    let ids: Vec<_> =
        calls.iter().filter(is_todo).filter_map(|call| call["id"].as_str()).map(|id| key_of(id.as_bytes())).collect();
    if ids.is_empty() { Todo::None } else { Todo::Calls(ids) }
}

/// If we cannot tell whether a result holds the todo list, it is kept and so is the previous one.
fn todo_result(call_id: &[u8], content: &[u8]) -> Todo {
    let list = serde_json::from_slice::<Value>(content)
        .ok()
        .filter(|_| content.len() <= MAX_TODO_BYTES && !call_id.is_empty());
    Todo::Result {
        call: key_of(call_id),
        may_hold_list: content.trim_ascii_start().starts_with(b"{"),
        surely_holds_list: list
            .is_some_and(|list| list["todos"].is_array() && (list["revision"].is_null() || list["revision"].is_i64())),
    }
}
