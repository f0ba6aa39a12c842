//! Lossless conversion between a message and the columns of its row.

use serde_json::{Map, Value};

use super::cell::{Cell, hash_value};
use crate::hermes::columns::Columns;
use crate::hermes::limits::STORABLE_TIMES;
use crate::hermes::record::{Record, RowRef};
use crate::json::{self, RawObject};
use crate::message::{Message, MessageId, Origin, RowVersion, content};

/// The key in `display_metadata` under which a row's [`Note`] is kept.
pub(crate) const NOTE_KEY: &str = "secateur";
const NOTE_VERSION: &str = "1";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Body,
    Text,
    Json,
    Integer,
    Flag,
    Time,
    Metadata,
}

/// A `Chat` column is always returned as a key of the message. A `Bookkeeping` column is returned only if the
/// message was stored with that key.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Chat,
    Bookkeeping,
}

/// The columns that a message fills, in the order in which its keys come back.
const COLUMNS: [(&str, Kind, Use); 24] = [
    ("role", Kind::Text, Use::Chat),
    ("tool_call_id", Kind::Text, Use::Chat),
    ("tool_name", Kind::Text, Use::Bookkeeping),
    ("content", Kind::Body, Use::Chat),
    ("tool_calls", Kind::Json, Use::Chat),
    ("reasoning", Kind::Text, Use::Chat),
    ("reasoning_content", Kind::Text, Use::Chat),
    ("reasoning_details", Kind::Json, Use::Chat),
    ("codex_message_items", Kind::Json, Use::Chat),
    ("finish_reason", Kind::Text, Use::Bookkeeping),
    ("codex_reasoning_items", Kind::Json, Use::Chat),
    ("effect_disposition", Kind::Text, Use::Bookkeeping),
    ("timestamp", Kind::Time, Use::Bookkeeping),
    ("token_count", Kind::Integer, Use::Bookkeeping),
    ("platform_message_id", Kind::Text, Use::Bookkeeping),
    ("observed", Kind::Flag, Use::Bookkeeping),
    ("_compressed_summary", Kind::Flag, Use::Bookkeeping),
    ("api_content", Kind::Text, Use::Bookkeeping),
    ("display_kind", Kind::Text, Use::Bookkeeping),
    ("message_uid", Kind::Text, Use::Bookkeeping),
    ("absorbed_message_uids", Kind::Json, Use::Bookkeeping),
    ("tool_call_uids", Kind::Json, Use::Bookkeeping),
    ("tool_call_uid", Kind::Text, Use::Bookkeeping),
    ("display_metadata", Kind::Metadata, Use::Bookkeeping),
];

/// How many of the leading `COLUMNS` go into a row's version hash. A change to one of them is an edit of the message,
/// whereas Hermes updates the others routinely.
const VERSIONED: usize = 10;

/// What is needed, besides the columns, to rebuild a message exactly. It is stored in `display_metadata`, and most rows
/// have none.
#[derive(Default)]
struct Note {
    /// Keys that have no column, or whose value their column cannot hold, each with its JSON text.
    keys: Vec<(String, String)>,
    /// Bookkeeping columns that were keys of the message.
    given: Vec<String>,
    /// The message had no `content` key at all.
    no_content: bool,
}

impl Note {
    fn parse(text: &str) -> Option<Self> {
        let note = RawObject::parse(text)?;
        let keys = note.get("keys").and_then(RawObject::parse).unwrap_or_default();
        Some(Self {
            keys: keys.members().map(|(key, json)| (key.to_owned(), json.to_owned())).collect(),
            given: note.get("given").and_then(|given| serde_json::from_str(given).ok()).unwrap_or_default(),
            no_content: note.get("no_content") == Some("true"),
        })
    }

    /// `None` if there is nothing to note.
    fn into_json(self) -> Option<String> {
        if self.keys.is_empty() && self.given.is_empty() && !self.no_content {
            return None;
        }
        let members = [
            ("v", Some(NOTE_VERSION.to_owned())),
            ("keys", RawObject::from_iter(self.keys).to_stored()),
            ("given", (!self.given.is_empty()).then(|| json::spell(&self.given.into()))),
            ("no_content", self.no_content.then(|| "true".to_owned())),
        ];
        RawObject::from_iter(members.into_iter().filter_map(|(key, json)| Some((key.to_owned(), json?)))).to_stored()
    }
}

/// Whether the note in this `display_metadata` says that the message had this key of its own.
pub(crate) fn has_given_key(metadata: &Value, key: &str) -> bool {
    let note = &metadata[NOTE_KEY];
    note["keys"].get(key).is_some() || note["given"].as_array().is_some_and(|given| given.iter().any(|it| it == key))
}

/// New values for some columns of a row.
pub(crate) type Changes = Vec<(&'static str, Cell)>;

/// Live rows go to the model. Archived ones are only displayed and searched. Withdrawn ones were undone by the
/// user, or superseded by a copy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RowState {
    #[default]
    Live,
    Archived,
    Withdrawn,
}

impl RowState {
    /// From the values of `active` and `compacted`.
    pub(crate) fn of(active: &Cell, compacted: &Cell) -> Self {
        match (active, compacted) {
            (Cell::Integer(0), Cell::Integer(1)) => Self::Archived,
            (Cell::Integer(0), _) => Self::Withdrawn,
            _ => Self::Live,
        }
    }

    pub(crate) fn flags(self) -> Changes {
        let flag = |state| Cell::Integer(i64::from(self == state));
        vec![("active", flag(Self::Live)), ("compacted", flag(Self::Archived))]
    }
}

#[derive(Debug, Clone)]
pub(crate) struct StoredRow {
    pub(crate) id: MessageId,
    pub(crate) state: RowState,
    pub(crate) row: Row,
}

impl StoredRow {
    /// The columns that [`StoredRow::read`] expects, in this order.
    pub(crate) const COLUMNS: [&str; 3 + COLUMNS.len()] = {
        let mut names = [""; _];
        names[0] = "id";
        names[1] = "active";
        names[2] = "compacted";
        let mut at = 0;
        while at < COLUMNS.len() {
            names[3 + at] = COLUMNS[at].0;
            at += 1;
        }
        names
    };

    pub(crate) fn read(row: RowRef<'_>) -> Self {
        let cells = std::array::from_fn(|at| row.cells.get(3 + at).map_or(Cell::Null, |&cell| cell.into()));
        let state = RowState::of(&row.get("active").into(), &row.get("compacted").into());
        Self { id: row.message_id(), state, row: Row(cells) }
    }

    pub(crate) fn of_record(record: &Record) -> Self {
        Self::read(RowRef { names: &Self::COLUMNS, cells: &Self::COLUMNS.map(|name| record.get(name).as_ref()) })
    }

    pub(crate) fn message(&self) -> Message {
        self.row.decode(self.id)
    }
}

/// The values of [`COLUMNS`] for one row.
#[derive(Debug, Clone)]
pub(crate) struct Row([Cell; COLUMNS.len()]);

impl Row {
    pub(crate) fn get(&self, column: &str) -> &Cell {
        self.cells().find(|(name, _)| *name == column).map_or(&Cell::Null, |(_, cell)| cell)
    }

    pub(crate) fn set(&mut self, column: &str, value: Cell) {
        if let Some(at) = COLUMNS.iter().position(|(name, ..)| *name == column) {
            self.0[at] = value;
        }
    }

    pub(crate) fn apply(&mut self, changes: &Changes) {
        changes.iter().for_each(|(name, cell)| self.set(name, cell.clone()));
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = (&'static str, &Cell)> {
        COLUMNS.iter().map(|(name, ..)| *name).zip(&self.0)
    }

    pub(crate) fn version(&self) -> RowVersion {
        let mut hasher = blake3::Hasher::new();
        self.0[..VERSIONED].iter().for_each(|cell| hash_value(&mut hasher, cell.as_ref()));
        let mut version = RowVersion::default();
        hasher.finalize_xof().fill(&mut version);
        version
    }

    pub(crate) fn origin(&self, id: MessageId) -> Origin {
        Origin { stored: true, id: Some(id), version: Some(self.version()), ..Origin::default() }
    }

    /// Encodes a message's own keys, without its bookkeeping. A key that has no column in this store goes into the
    /// note.
    pub(crate) fn encode(message: &Message, columns: &Columns) -> Self {
        Self::encode_where(message, columns, |_, _| true)
    }

    /// A value for which `fits` is false goes to the note instead of its column.
    fn encode_where(message: &Message, columns: &Columns, fits: impl Fn(&str, &Cell) -> bool) -> Self {
        let mut row = Self(Default::default());
        let mut note = Note { no_content: !message.fields.contains_key("content"), ..Note::default() };
        let names_its_tool = message.is_tool_result() && !message.fields.contains_key("tool_name");
        for (key, value) in &message.fields {
            let name = if key == "name" && names_its_tool { "tool_name" } else { key };
            let verbatim = message.verbatim.get(key);
            let noted = || (key.clone(), verbatim.cloned().unwrap_or_else(|| json::spell(value)));
            let column = COLUMNS.iter().find(|(column, kind, _)| {
                *column == name && (*kind == Kind::Metadata || columns.has_message_column(column))
            });
            let filled = column.and_then(|it| Some((it, to_cell(name, it.1, value)?)));
            let is_usable = |(column, cell): &(&(_, Kind, _), Cell)| {
                fits(name, cell) && !(column.1 == Kind::Integer && verbatim.is_some())
            };
            let Some((&(_, kind, usage), cell)) = filled.filter(is_usable) else {
                note.keys.push(noted());
                continue;
            };
            let cell = match (message.exact_bytes(key), verbatim, kind) {
                (Some(bytes), ..) => Cell::Text(bytes.to_vec()),
                (_, Some(_), Kind::Body) => Cell::Text(message.stored_body().unwrap_or_default().into_owned()),
                (_, Some(json), Kind::Json | Kind::Metadata) => json.clone().into(),
                _ => cell,
            };
            row.set(name, cell);
            if kind == Kind::Time && (!value.is_f64() || verbatim.is_some()) {
                note.keys.push(noted());
            } else if usage == Use::Bookkeeping && name == key {
                note.given.push(key.clone());
            }
        }
        if let Some(note) = note.into_json() {
            let mut metadata = row.metadata();
            metadata.set(NOTE_KEY, note);
            row.set("display_metadata", metadata.to_stored().into());
        }
        row
    }

    /// As [`Row::encode`], with the bookkeeping of the row that the message was read from.
    pub(crate) fn encode_whole(message: &Message, columns: &Columns) -> Self {
        Self::encode(message, columns).with_bookkeeping_of(message, columns)
    }

    /// As [`Row::encode_whole`], for an edit of this row. The `fixed` columns cannot be written, so a new value for one
    /// of them goes into the note.
    pub(crate) fn encode_edit(&self, message: &Message, columns: &Columns, fixed: &[&str]) -> Self {
        let fits = |name: &str, cell: &Cell| {
            let stored = self.get(name);
            !fixed.contains(&name) || (stored.text(), stored.number()) == (cell.text(), cell.number())
        };
        Self::encode_where(message, columns, fits).with_bookkeeping_of(message, columns)
    }

    /// Whether a string under this key of a message is stored as plain text, which cannot hold a lone surrogate.
    pub(crate) fn stores_as_text(key: &str) -> bool {
        COLUMNS.iter().any(|(name, kind, _)| *name == key && matches!(kind, Kind::Text | Kind::Body))
    }

    fn with_bookkeeping_of(self, message: &Message, columns: &Columns) -> Self {
        let mut row = self;
        for (&(name, kind, _), cell) in COLUMNS.iter().zip(&mut row.0) {
            if cell.is_null() && kind != Kind::Metadata && columns.has_message_column(name) {
                *cell = message.bookkeeping.get(name).and_then(|value| to_cell(name, kind, value)).unwrap_or_default();
            }
        }
        row
    }

    /// `display_metadata`, or an empty object where that is missing or broken.
    pub(crate) fn metadata(&self) -> RawObject {
        self.get("display_metadata").text().and_then(|text| RawObject::parse(&text)).unwrap_or_default()
    }

    /// This row's `display_metadata`, with its note replaced by that of `other`.
    pub(crate) fn metadata_with_note_of(&self, other: &Self) -> Cell {
        let mut metadata = self.metadata();
        match other.metadata().get(NOTE_KEY) {
            Some(note) => metadata.set(NOTE_KEY, note.to_owned()),
            None => metadata.remove(NOTE_KEY),
        }
        metadata.to_stored().into()
    }

    pub(crate) fn decode(&self, id: MessageId) -> Message {
        let mut metadata = self.metadata();
        let note = metadata.get(NOTE_KEY).and_then(Note::parse).unwrap_or_default();
        metadata.remove(NOTE_KEY);
        let metadata = Cell::from(metadata.to_stored());

        let mut message = Message::of_fields(Map::new());
        message.origin = self.origin(id);
        for (&(name, kind, usage), cell) in COLUMNS.iter().zip(&self.0) {
            let cell = if kind == Kind::Metadata { &metadata } else { cell };
            let Some(value) = to_value(kind, cell).or((kind == Kind::Body && !note.no_content).then_some(Value::Null))
            else {
                continue;
            };
            let given = note.given.iter().any(|key| key == name);
            let is_tool_name = name == "tool_name" && message.is_tool_result() && !given;
            if usage == Use::Bookkeeping && !given && !is_tool_name {
                message.bookkeeping.insert(name.to_owned(), value);
                continue;
            }
            let key = if is_tool_name { "name" } else { name };
            if let Some(bytes) = cell.bytes().filter(|bytes| !reads_back(name, kind, bytes, &value)) {
                message.exact.push((key.to_owned(), bytes.to_vec()));
            }
            let is_json = matches!(kind, Kind::Body | Kind::Json | Kind::Metadata) && !value.is_string();
            message.fields.insert(key.to_owned(), value);
            if is_json && let Some(text) = cell.text() {
                message.keep_verbatim(key, text.strip_prefix(content::MARKER).unwrap_or(&text));
            }
        }
        for (key, json) in note.keys {
            // Like a JSON column, a value that is too deep to parse reads as its text.
            if !message.fields.contains_key(&key) && message.set_json(&key, &json).is_err() {
                message.fields.insert(key, json.into());
            }
        }
        message
    }
}

/// Converts a message's value to a column value. `None` if the column cannot hold it without loss.
fn to_cell(name: &str, kind: Kind, value: &Value) -> Option<Cell> {
    match (kind, value) {
        (Kind::Body, _) => Some(content::encode(value).map_or(Cell::Null, |bytes| Cell::Text(bytes.into_owned()))),
        (Kind::Text, Value::String(text)) => Some(text.clone().into()),
        (Kind::Json, Value::Array(items)) if !items.is_empty() => Some(json::spell(value).into()),
        (Kind::Json, Value::Object(_)) if name != "tool_calls" => Some(json::spell(value).into()),
        (Kind::Metadata, Value::Object(keys)) if !keys.is_empty() && !keys.contains_key(NOTE_KEY) => {
            Some(json::spell(value).into())
        }
        (Kind::Integer, _) => value.as_i64().map(Cell::Integer),
        (Kind::Flag, Value::Bool(true)) => Some(Cell::Integer(1)),
        (Kind::Time, _) => value.as_f64().filter(|time| STORABLE_TIMES.contains(time)).map(Cell::Real),
        _ => None,
    }
}

fn to_value(kind: Kind, cell: &Cell) -> Option<Value> {
    match (kind, cell) {
        (_, Cell::Null) | (Kind::Flag, Cell::Integer(0)) => None,
        (Kind::Flag, _) => Some(true.into()),
        (_, Cell::Integer(number)) => Some((*number).into()),
        (_, Cell::Real(number)) => Some((*number).into()),
        (Kind::Body, _) => cell.bytes().map(content::decode),
        (Kind::Json | Kind::Metadata, _) => cell.text().map(|text| json::parse(&text).unwrap_or_else(|_| text.into())),
        _ => cell.text().map(Value::from),
    }
}

/// Whether `value` preserves the stored `bytes`. If not, the message must keep a copy of them.
fn reads_back(name: &str, kind: Kind, bytes: &[u8], value: &Value) -> bool {
    match (kind, value) {
        (Kind::Text, Value::String(text)) => text.as_bytes() == bytes,
        (Kind::Body, _) => content::encode(value).as_deref() == Some(bytes),
        // JSON that differs only in formatting needs no copy, because only changed columns are written back.
        _ => to_cell(name, kind, value).is_none() || str::from_utf8(bytes).is_ok(),
    }
}
