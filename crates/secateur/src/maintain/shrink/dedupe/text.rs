//! What the rule needs to know about the text of a row. It is worked out once for each set of copies.

use std::hash::BuildHasher;

use rusqlite::types::ValueRef;
use serde_json::Value;

use crate::error::Result;
use crate::json;
use crate::store::cell::{Cell, bytes_of};

/// The columns that say where a row sits rather than what it says. Copies may differ in these alone.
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
/// The columns that are read by position, in this order. `timestamp` and those after it are compared.
pub(super) const LEADING: [&str; 7] =
    ["timestamp", "content", "role", "tool_call_id", "tool_name", "tool_calls", "session_id"];
pub(super) const TIMESTAMP: usize = PLACEMENT.len();
const CONTENT: usize = TIMESTAMP + 1;
const ROLE: usize = TIMESTAMP + 2;
const CALL_ID: usize = TIMESTAMP + 3;
const TOOL_NAME: usize = TIMESTAMP + 4;
const CALLS: usize = TIMESTAMP + 5;

const MAX_TODO_BYTES: usize = 512_000;
const SUMMARY_MARKS: [&[u8]; 3] = [b"[CONTEXT COMPACTION", b"[CONTEXT SUMMARY]:", b"[END OF PRIOR CONTEXT"];

/// A digest that groups rows for the rule. No row is removed on its word alone.
pub(super) type Key = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    User,
    Assistant,
    System,
    Tool,
    Other,
}

/// What a set of copies says.
#[derive(Debug)]
pub(super) struct Text {
    pub(super) role: Role,
    pub(super) timestamp: Option<f64>,
    pub(super) bytes: u64,
    pub(super) body_bytes: u64,
    /// The bytes of it that the word index reads.
    pub(super) indexed_bytes: u64,
    /// Equal for the versions of one message, such as a body and its stub.
    pub(super) message: Key,
    /// Equal for texts that differ in their timestamp alone.
    pub(super) wording: Key,
    /// Equal also for texts that differ in the white space that Hermes trims on loading.
    pub(super) likeness: Key,
    /// Equal for the texts of which Hermes displays one. `None` if it displays this one never.
    pub(super) display: Option<Key>,
    pub(super) is_summary: bool,
    pub(super) todo: Todo,
    pub(super) absorbed_uids: Vec<Key>,
}

/// A text's part in the todo list that Hermes restores.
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

/// The row's values from a column on, as bytes that are equal only for equal values.
pub(super) fn spell_from(row: &rusqlite::Row<'_>, first: usize, out: &mut Vec<u8>) -> rusqlite::Result<()> {
    out.clear();
    for at in first..row.as_ref().column_count() {
        let value = row.get_ref(at)?;
        out.push(value.data_type() as u8);
        match value {
            ValueRef::Null => {}
            ValueRef::Integer(number) => out.extend(number.to_le_bytes()),
            ValueRef::Real(number) => out.extend(number.to_le_bytes()),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                out.extend((bytes.len() as u32).to_le_bytes());
                out.extend_from_slice(bytes);
            }
        }
    }
    Ok(())
}

impl Text {
    pub(super) fn read(
        row: &rusqlite::Row<'_>,
        [metadata, absorbed]: [Option<usize>; 2],
        bytes: usize,
    ) -> Result<Self> {
        let value = |at: usize| row.get_ref(at).unwrap_or(ValueRef::Null);
        let text = |at: usize| bytes_of(value(at));
        let (content, timestamp) = (text(CONTENT).unwrap_or_default(), Cell::from(value(TIMESTAMP)).number());
        let role = match text(ROLE).unwrap_or_default() {
            b"user" => Role::User,
            b"assistant" => Role::Assistant,
            b"system" => Role::System,
            b"tool" => Role::Tool,
            _ => Role::Other,
        };
        let parsed = |at: usize| json::parse(str::from_utf8(text(at)?).ok()?).ok();
        let calls = parsed(CALLS).filter(|_| role == Role::Assistant);
        let calls = calls.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);

        let mut rest = Vec::new();
        spell_from(row, ROLE, &mut rest)?;
        let (rest, body) = (key_of(&rest), key_of(text(CONTENT)));
        let trimmed = str::from_utf8(content).ok().filter(|_| matches!(role, Role::User | Role::Assistant));
        let message = key_of((text(ROLE), timestamp.map(f64::to_bits), text(CALL_ID)));
        let shown_as = match calls.iter().map(display_id).collect::<Option<Vec<_>>>().filter(|ids| !ids.is_empty()) {
            Some(ids) => key_of(ids),
            None => key_of((body, text(CALLS))),
        };
        let is_model_only = metadata.and_then(parsed).is_some_and(|metadata| is_truthy(&metadata["model_only"]));
        let word_limit = if role == Role::Tool { 8192 } else { usize::MAX };
        Ok(Self {
            role,
            timestamp,
            bytes: bytes as u64,
            body_bytes: content.len() as u64,
            indexed_bytes: (content.len().min(word_limit) + text(CALLS).unwrap_or_default().len()) as u64,
            message,
            wording: key_of((rest, body)),
            likeness: key_of((rest, trimmed.map_or(body, |text| key_of(text.trim())))),
            display: (!is_model_only).then(|| key_of((message, text(TOOL_NAME), shown_as))),
            is_summary: role != Role::Tool
                && SUMMARY_MARKS.iter().any(|mark| memchr::memmem::find(content, mark).is_some()),
            todo: match role == Role::Tool && matches!(text(TOOL_NAME), Some(b"todo" | b"todo_list")) {
                true => todo_result(text(CALL_ID).unwrap_or_default(), content),
                false => todo_calls(calls),
            },
            absorbed_uids: absorbed.map(|at| strings_in(value(at))).unwrap_or_default(),
        })
    }
}

/// The part of a call's id by which Hermes tells displayed turns apart.
fn display_id(call: &Value) -> Option<&str> {
    let id =
        ["call_id", "id"].iter().filter_map(|key| Some(call.get(key)?.as_str()?.trim())).find(|id| !id.is_empty())?;
    Some(id.split('|').next().map(str::trim).filter(|start| !start.is_empty()).unwrap_or(id))
}

fn is_truthy(value: &Value) -> bool {
    !(value.is_null() || value == false || value == 0 || value == "")
}

fn todo_calls(calls: &[Value]) -> Todo {
    let is_todo = |call: &&Value| matches!(call["function"]["name"].as_str(), Some("todo" | "todo_list"));
    let ids: Vec<_> =
        calls.iter().filter(is_todo).filter_map(|call| call["id"].as_str()).map(|id| key_of(id.as_bytes())).collect();
    if ids.is_empty() { Todo::None } else { Todo::Calls(ids) }
}

/// In doubt a result both may hold the list and does not surely, so that it is kept and so is an earlier one.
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

/// The strings in a JSON list of uids, or in a map from call ids to uids. A uid needs no escapes.
pub(super) fn strings_in(json: ValueRef<'_>) -> Vec<Key> {
    let pieces: Vec<_> = bytes_of(json).into_iter().flat_map(|json| json.split(|&byte| byte == b'"')).collect();
    let strings = pieces.get(1..).unwrap_or_default().chunks_exact(2);
    strings.filter(|pair| !pair[1].trim_ascii_start().starts_with(b":")).map(|pair| key_of(pair[0])).collect()
}

pub(super) fn key_of(value: impl std::hash::Hash) -> Key {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(value)
}
