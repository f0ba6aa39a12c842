//! Reading a session's rows for the proof, independently of the planner.

use std::rc::Rc;

use foldhash::HashMap;
use rusqlite::types::ValueRef;
use serde_json::Value;

use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::schema::quoted_list;
use crate::error::Result;
use crate::hermes::cell::{Cell, bytes_of};
use crate::progress::{Progress, step};

pub(super) type Digest = blake3::Hash;
/// A timestamp's bits, or the digest of the value if it is not a float.
pub(super) type When = std::result::Result<u64, Digest>;

/// The facts about one row that the proof compares.
pub(super) struct Row {
    pub(super) id: i64,
    pub(super) live: bool,
    pub(super) visible: bool,
    /// Its `display_order`. `page_slot` is the same, but `None` unless `display_identity` is set too.
    pub(super) slot: Option<i64>,
    pub(super) page_slot: Option<i64>,
    pub(super) uid: Option<Digest>,
    pub(super) when: When,
    pub(super) said: Rc<Said>,
    /// The uids that the row defines (`offers`) and refers to (`wants`). The flag is true for a tool call's uid, and
    /// false for a message's.
    pub(super) offers: Vec<(bool, String)>,
    pub(super) wants: Vec<(bool, String)>,
}

/// A row's contents, without its timestamp.
pub(super) struct Said {
    pub(super) digest: Digest,
    /// Like `digest`, but with white space trimmed from the body.
    pub(super) loosely: Digest,
    /// Hermes displays rows as one message if they share this and their timestamp.
    pub(super) identity: Digest,
    pub(super) is_for_people: bool,
    pub(super) is_result: bool,
    pub(super) is_summary: bool,
    pub(super) absorbed: Vec<Digest>,
    pub(super) is_turn: bool,
    pub(super) makes_calls: bool,
    pub(super) is_todo_list: bool,
}

pub(super) fn read(store: &Db, session: &Cell, progress: &dyn Progress) -> Result<Vec<Row>> {
    let schema = store.schema()?;
    let apart = [
        "id",
        "active",
        "compacted",
        "display_order",
        "display_identity",
        "timestamp",
        "message_uid",
        "tool_call_uid",
        "tool_call_uids",
        "content",
    ];
    let rest: Vec<_> = schema.messages.iter().filter(|name| !apart.contains(&name.as_str())).collect();
    let mut select = store.conn.prepare_cached(&format!(
        "SELECT {}, {} FROM messages WHERE id IN (SELECT id FROM messages WHERE session_id = ?1) ORDER BY id",
        apart.map(|name| format!("{} AS {name}", schema.message_column_or_null(name))).join(", "),
        quoted_list(&rest),
    ))?;
    let absorbed = select.column_index("absorbed_message_uids").ok();
    let (width, mut rows, mut sayings) = (select.column_count(), Vec::new(), HashMap::<_, Rc<Said>>::default());
    let mut results = select.query([session])?;
    while let Some(result) = results.next()? {
        let value = |at: usize| result.get_ref(at).unwrap_or(ValueRef::Null);
        let uid = |at: usize, of_call: bool| {
            bytes_of(value(at)).map(|uid| (of_call, String::from_utf8_lossy(uid).into_owned()))
        };
        let whole = digest((apart.len() - 1..width).map(value));
        let loosely = || digest([trimmed(value(apart.len() - 1))].into_iter().chain((apart.len()..width).map(value)));
        let live = value(1) != ValueRef::Integer(0);
        rows.push(Row {
            id: result.get(0)?,
            live,
            visible: live || value(2) == ValueRef::Integer(1),
            slot: value(3).as_i64().ok(),
            uid: bytes_of(value(6)).filter(|uid| !uid.is_empty()).map(blake3::hash),
            page_slot: value(3).as_i64().ok().filter(|_| value(4) != ValueRef::Null),
            when: value(5).as_f64().map(f64::to_bits).map_err(|_| digest([value(5)])),
            said: sayings.entry(whole).or_insert_with(|| Said::read(result, whole, loosely()).into()).clone(),
            offers: uid(6, false).into_iter().chain(listed_uids(value(8), true)).collect(),
            wants: uid(7, true)
                .into_iter()
                .chain(absorbed.into_iter().flat_map(|at| listed_uids(value(at), false)))
                .collect(),
        });
        step(progress, 1)?;
    }
    Ok(rows)
}

impl Said {
    fn read(row: &rusqlite::Row<'_>, whole: Digest, loosely: Digest) -> Self {
        let value = |name: &str| row.get_ref(name).unwrap_or(ValueRef::Null);
        let text = |name: &str| bytes_of(value(name)).unwrap_or_default();
        let ids = call_ids(value("tool_calls")).filter(|_| text("role") == b"assistant");
        let (content, calls) = match &ids {
            Some(ids) => (ValueRef::Null, ValueRef::Blob(ids.as_bytes())),
            None => (value("content"), value("tool_calls")),
        };
        let hidden_flag =
            parsed(value("display_metadata")).map(|mut metadata| metadata.get_mut("model_only").map(Value::take));
        let is_shown =
            hidden_flag.flatten().is_none_or(|flag| [Value::Null, false.into(), 0.into(), "".into()].contains(&flag));
        let absorbed = listed_uids(value("absorbed_message_uids"), false);
        Self {
            digest: whole,
            loosely,
            identity: digest([value("role"), content, value("tool_call_id"), calls, value("tool_name")]),
            is_for_people: is_shown,
            is_result: text("role") == b"tool",
            is_summary: !matches!(value("_compressed_summary"), ValueRef::Null | ValueRef::Integer(0)),
            absorbed: absorbed.iter().map(|(_, uid)| blake3::hash(uid.as_bytes())).collect(),
            is_turn: [&b"assistant"[..], b"user", b"system"].contains(&text("role")),
            makes_calls: text("role") == b"assistant" && !text("tool_calls").is_empty(),
            is_todo_list: text("role") == b"tool"
                && [&b"todo"[..], b"todo_list"].contains(&text("tool_name"))
                && parsed(value("content")).is_some_and(|result| result.get("todos").is_some()),
        }
    }
}

/// The ids of a turn's calls as one string, if each call has one.
fn call_ids(calls: ValueRef<'_>) -> Option<String> {
    let mut ids = String::new();
    for call in parsed(calls)?.as_array().filter(|calls| !calls.is_empty())? {
        let given = |key: &str| call.get(key)?.as_str().map(str::trim).filter(|id| !id.is_empty());
        let id = given("call_id").or(given("id"))?;
        let head = id.split_once('|').map(|(head, _)| head.trim()).filter(|head| !head.is_empty());
        ids += &format!("{:?}", head.unwrap_or(id));
    }
    Some(ids)
}

fn listed_uids(json: ValueRef<'_>, of_calls: bool) -> Vec<(bool, String)> {
    let (mut pending, mut uids) = (Vec::from_iter(parsed(json)), Vec::new());
    while let Some(value) = pending.pop() {
        match value {
            Value::String(uid) => uids.push((of_calls, uid)),
            Value::Array(items) => pending.extend(items),
            Value::Object(members) => pending.extend(members.into_values()),
            _ => {}
        }
    }
    uids
}

fn parsed(value: ValueRef<'_>) -> Option<Value> {
    crate::json::parse(str::from_utf8(bytes_of(value)?).ok()?).ok()
}

fn trimmed(value: ValueRef<'_>) -> ValueRef<'_> {
    value.as_str().map_or(value, |text| ValueRef::Text(text.trim().as_bytes()))
}

fn digest<'a>(values: impl IntoIterator<Item = ValueRef<'a>>) -> Digest {
    // Hashed in one piece, which BLAKE3 does several times faster than value by value.
    let mut bytes = Vec::with_capacity(4096);
    for value in values {
        match value {
            ValueRef::Null => bytes.push(b'-'),
            ValueRef::Integer(number) => bytes.extend([b'i'].into_iter().chain(number.to_be_bytes())),
            ValueRef::Real(number) => bytes.extend([b'r'].into_iter().chain(number.to_be_bytes())),
            ValueRef::Text(data) | ValueRef::Blob(data) => {
                bytes.push(if matches!(value, ValueRef::Text(_)) { b't' } else { b'b' });
                bytes.extend_from_slice(&data.len().to_be_bytes());
                bytes.extend_from_slice(data);
            }
        }
    }
    blake3::hash(&bytes)
}
