//! Reading a session's rows for the proof, independently of the planner.

use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;

use crate::engine::sqlite::maintain::dedupe::session_rows::SessionRows;
use crate::error::Result;
use crate::hermes::cell::{CellRef, bytes_of};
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

pub(super) fn read(stored: &SessionRows<'_>, progress: &dyn Progress) -> Result<Vec<Row>> {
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
    let names = stored.columns();
    let others = Vec::from_iter((0..names.len()).filter(|&at| !apart.contains(&names[at].as_str())));
    let (mut rows, mut sayings) = (Vec::new(), HashMap::<_, Rc<Said>>::default());
    stored.each(|id, row| {
        let value = |name: &str| stored.value(row, name);
        let uid = |name: &str, of_call: bool| value(name).text().map(|uid| (of_call, uid.into_owned()));
        let with_body = |body| digest([body].into_iter().chain(others.iter().map(|&at| row[at])));
        let whole = with_body(value("content"));
        let loosely = || Some(trimmed(value("content"))).filter(|it| *it != value("content")).map_or(whole, with_body);
        let live = value("active") != CellRef::Integer(0);
        let slot = value("display_order").integer();
        rows.push(Row {
            id,
            live,
            visible: live || value("compacted") == CellRef::Integer(1),
            slot,
            uid: value("message_uid").bytes().filter(|uid| !uid.is_empty()).map(blake3::hash),
            page_slot: slot.filter(|_| !value("display_identity").is_null()),
            when: match value("timestamp") {
                CellRef::Real(time) => Ok(time.to_bits()),
                other => Err(digest([other])),
            },
            said: sayings.entry(whole).or_insert_with(|| Said::read(value, whole, loosely()).into()).clone(),
            offers: uid("message_uid", false).into_iter().chain(listed_uids(value("tool_call_uids"), true)).collect(),
            wants: uid("tool_call_uid", true)
                .into_iter()
                .chain(listed_uids(value("absorbed_message_uids"), false))
                .collect(),
        });
        step(progress, 1)
    })?;
    Ok(rows)
}

impl Said {
    fn read<'a>(value: impl Fn(&str) -> CellRef<'a>, whole: Digest, loosely: Digest) -> Self {
        let text = |name: &str| bytes_of(value(name)).unwrap_or_default();
        let ids = call_ids(value("tool_calls")).filter(|_| text("role") == b"assistant");
        let (content, calls) = match &ids {
            Some(ids) => (CellRef::Null, CellRef::Blob(ids.as_bytes())),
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
            is_summary: !matches!(value("_compressed_summary"), CellRef::Null | CellRef::Integer(0)),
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
fn call_ids(calls: CellRef<'_>) -> Option<String> {
    let mut ids = String::new();
    for call in parsed(calls)?.as_array().filter(|calls| !calls.is_empty())? {
        let given = |key: &str| call.get(key)?.as_str().map(str::trim).filter(|id| !id.is_empty());
        let id = given("call_id").or(given("id"))?;
        let head = id.split_once('|').map(|(head, _)| head.trim()).filter(|head| !head.is_empty());
        ids += &format!("{:?}", head.unwrap_or(id));
    }
    Some(ids)
}

fn listed_uids(json: CellRef<'_>, of_calls: bool) -> Vec<(bool, String)> {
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

fn parsed(value: CellRef<'_>) -> Option<Value> {
    crate::json::parse(str::from_utf8(bytes_of(value)?).ok()?).ok()
}

fn trimmed(value: CellRef<'_>) -> CellRef<'_> {
    value.valid_text().map_or(value, |text| CellRef::Text(text.trim().as_bytes()))
}

fn digest<'a>(values: impl IntoIterator<Item = CellRef<'a>>) -> Digest {
    // Hashed in one piece, which BLAKE3 does several times faster than value by value.
    let mut bytes = Vec::with_capacity(4096);
    for value in values {
        match value {
            CellRef::Null => bytes.push(b'-'),
            CellRef::Integer(number) => bytes.extend([b'i'].into_iter().chain(number.to_be_bytes())),
            CellRef::Real(number) => bytes.extend([b'r'].into_iter().chain(number.to_be_bytes())),
            CellRef::Text(data) | CellRef::Blob(data) => {
                bytes.push(if matches!(value, CellRef::Text(_)) { b't' } else { b'b' });
                bytes.extend_from_slice(&data.len().to_be_bytes());
                bytes.extend_from_slice(data);
            }
        }
    }
    blake3::hash(&bytes)
}
