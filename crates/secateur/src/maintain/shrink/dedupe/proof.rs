//! The proof that a session loses nothing. It reads the rows for itself, works out what Hermes would make of them with
//! and without the removed ones, and compares. It shares no logic with the rule, so that one mistake cannot fool both.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use rusqlite::types::ValueRef;
use serde_json::Value;

use super::DedupeOptions;
use crate::error::{Error, ErrorKind, Result};
use crate::progress::{Progress, step};
use crate::store::ReadOnlyStore;
use crate::store::cell::{Cell, bytes_of};
use crate::store::schema::quoted_list;

type Digest = blake3::Hash;
/// A timestamp's bits, or the digest of whatever stands in its place.
type When = std::result::Result<u64, Digest>;

/// A row as a reader meets it.
struct Row {
    id: i64,
    live: bool,
    visible: bool,
    page_slot: Option<i64>,
    when: When,
    said: Rc<Said>,
    /// Uids, each marked by whether it is a call's or a message's.
    offers: Vec<(bool, String)>,
    wants: Vec<(bool, String)>,
}

/// What a row says, apart from when.
struct Said {
    digest: Digest,
    /// The same, with the body trimmed.
    loosely: Digest,
    /// With the timestamp, the identity under which it is displayed.
    identity: Option<Digest>,
    is_turn: bool,
    makes_calls: bool,
    is_todo_list: bool,
}

pub(super) fn prove(
    store: &ReadOnlyStore,
    session: &Cell,
    removed: &HashSet<i64>,
    options: &DedupeOptions,
    progress: &dyn Progress,
) -> Result<()> {
    let rows = read(store, session, progress)?;
    let after: Vec<&Row> = rows.iter().filter(|row| !removed.contains(&row.id)).collect();
    // Removing a live copy is meant to change the replay, so the rest is compared with what that leaves.
    let is_live_copy = |row: &Row| options.live_copies && row.live && removed.contains(&row.id);
    let before: Vec<&Row> = rows.iter().filter(|row| !is_live_copy(row)).collect();
    let comparison = Comparison { before: &before, after: &after, folds: options.restamped };
    let claims = [
        (rows.len() - after.len() == removed.len(), "a row to remove belongs to another session"),
        (
            live_copies_follow_their_originals(&rows, removed) && comparison.same_replay(),
            "the live transcript would change",
        ),
        (comparison.nothing_lost(|_| true), "a message would be lost"),
        (comparison.nothing_lost(|row| row.visible), "a message could no longer be found"),
        (comparison.same_display(|row| row.visible), "the display would change"),
        (comparison.same_display(|row| row.visible && !row.live), "the display would change after a rewind"),
        (before.last().map(|row| row.id) == after.last().map(|row| row.id), "its status would change"),
        (todo_list(&before) == todo_list(&after), "its todo list would change"),
        (comparison.uids_still_lead_somewhere(), "a uid would lead nowhere"),
    ];
    let Some((_, fault)) = claims.iter().find(|(holds, _)| !holds) else { return Ok(()) };
    let session = session.text().unwrap_or_default();
    Err(Error::new(
        ErrorKind::ProofFailed,
        format!("the plan for session {session:?} failed its proof: {fault}; nothing was written"),
    )
    .with_hint("this is a bug in Secateur; please report it with this message"))
}

fn live_copies_follow_their_originals(rows: &[Row], removed: &HashSet<i64>) -> bool {
    let mut replayed = HashSet::new();
    rows.iter().filter(|row| row.live).all(|row| {
        let is_first = replayed.insert((row.said.loosely, row.when));
        !(is_first && removed.contains(&row.id))
    })
}

struct Comparison<'a> {
    before: &'a [&'a Row],
    after: &'a [&'a Row],
    /// Whether messages that differ in their timestamp alone may be folded into one.
    folds: bool,
}

impl Comparison<'_> {
    fn same_replay(&self) -> bool {
        let live_ids = |rows: &[&Row]| rows.iter().filter(|row| row.live).map(|row| row.id).collect::<Vec<_>>();
        live_ids(self.before) == live_ids(self.after)
    }

    fn nothing_lost(&self, counts: fn(&Row) -> bool) -> bool {
        let messages = |rows: &[&Row]| -> HashSet<_> {
            rows.iter()
                .filter(|row| counts(row))
                .map(|row| (row.said.digest, (!self.folds).then(|| row.when)))
                .collect()
        };
        messages(self.before) == messages(self.after)
    }

    /// On resume Hermes works out the identities. Its paged view trusts the stored slots, if every row has one.
    fn same_display(&self, counts: fn(&Row) -> bool) -> bool {
        let is_slotted = |rows: &[&Row]| rows.iter().all(|row| !row.visible || row.page_slot.is_some());
        [false, is_slotted(self.before)].into_iter().all(|paged| {
            let (old, new) = (page(self.before, counts, paged), page(self.after, counts, paged));
            let wordings = |page: &[(Digest, When)]| page.iter().map(|(said, _)| *said).collect::<HashSet<_>>();
            let mut remaining = old.iter();
            old == new
                || self.folds
                    && new.iter().all(|shown| remaining.any(|was| was == shown))
                    && wordings(&old) == wordings(&new)
        })
    }

    fn uids_still_lead_somewhere(&self) -> bool {
        let [before, after] =
            [self.before, self.after].map(|rows| rows.iter().flat_map(|row| &row.offers).collect::<HashSet<_>>());
        self.after.iter().flat_map(|row| &row.wants).all(|uid| after.contains(uid) || !before.contains(uid))
    }
}

/// What is shown, top to bottom: each message's wording and time.
fn page(rows: &[&Row], counts: fn(&Row) -> bool, paged: bool) -> Vec<(Digest, When)> {
    let (mut places, mut lines) = (HashMap::new(), BTreeMap::<i64, &Row>::new());
    for &row in rows.iter().filter(|row| counts(row)) {
        let Some(identity) = row.said.identity else { continue };
        let first_id = *places.entry((identity, row.when)).or_insert(row.id);
        let line = lines.entry(row.page_slot.filter(|_| paged).unwrap_or(first_id)).or_insert(row);
        if row.live || !line.live {
            *line = row;
        }
    }
    lines.values().map(|row| (row.said.digest, row.when)).collect()
}

/// The newest todo list that directly follows a turn with calls, and that turn.
fn todo_list(rows: &[&Row]) -> Option<(Digest, Digest)> {
    let (mut turn, mut list) = (None, None);
    for said in rows.iter().filter(|row| row.visible).map(|row| &row.said) {
        if said.is_turn {
            turn = said.makes_calls.then_some(said.digest);
        } else if said.is_todo_list {
            list = turn.map(|turn| (turn, said.digest)).or(list);
        }
    }
    list
}

fn read(store: &ReadOnlyStore, session: &Cell, progress: &dyn Progress) -> Result<Vec<Row>> {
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
    let rest: Vec<_> = schema.message_columns.iter().filter(|name| !apart.contains(&name.as_str())).collect();
    let mut select = store.conn.prepare_cached(&format!(
        "SELECT {}, {} FROM messages WHERE id IN (SELECT id FROM messages WHERE session_id = ?1) ORDER BY id",
        apart.map(|name| format!("{} AS {name}", schema.message_column_or_null(name))).join(", "),
        quoted_list(&rest),
    ))?;
    let absorbed = select.column_index("absorbed_message_uids").ok();
    let (width, mut rows, mut sayings) = (select.column_count(), Vec::new(), HashMap::<_, Rc<Said>>::new());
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
        Self {
            digest: whole,
            loosely,
            identity: is_shown
                .then(|| digest([value("role"), content, value("tool_call_id"), calls, value("tool_name")])),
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
