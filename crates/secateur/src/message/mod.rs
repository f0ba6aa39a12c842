//! Messages in the OpenAI chat format or in a provider's own, each with a reference to its row if it is stored.

pub(crate) mod boilerplate;
pub(crate) mod content;
pub(crate) mod handle;
pub(crate) mod shape;
pub(crate) mod summary_marks;
pub(crate) mod tokens;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

pub use handle::Handle;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::error::{Error, ErrorKind, Result};
use crate::json::{self, RawObject};

/// The known roles. In a file they may be typed in any letter case; any other role is kept as it is.
pub(crate) const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// The deepest nesting of arrays and objects that a message may have.
pub(crate) const MAX_DEPTH: usize = 100;

/// The id of a row. Ids rise with time, but the summary that [`fit`](crate::Session::fit) writes may take an old one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MessageId(pub(crate) i64);

impl From<i64> for MessageId {
    fn from(id: i64) -> Self {
        Self(id)
    }
}

impl From<MessageId> for i64 {
    fn from(id: MessageId) -> Self {
        id.0
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A hash of a row's content when it was read, for detecting later edits.
pub(crate) type RowVersion = [u8; 16];

/// Whether a message is stored, and in which row.
#[derive(Debug, Clone, Default)]
pub(crate) struct Origin {
    pub(crate) stored: bool,
    pub(crate) id: Option<MessageId>,
    pub(crate) version: Option<RowVersion>,
    /// Other rows that the caller has merged into this message.
    pub(crate) absorbed: Vec<MessageId>,
    /// For a message in a provider's shape that was rebuilt from rows, the origin of each row.
    pub(crate) rows: Vec<Origin>,
}

/// One message: a JSON object with a `role`, or an item of OpenAI's Responses API. Any other keys are kept and come
/// back as they were given. The body may have Anthropic's blocks.
///
/// Four keys, named as in Hermes, describe the row instead and are never stored: `_row_id`, `_db_persisted`,
/// `_absorbed_row_ids` and `_db_row_snapshot`. Equality compares the messages' own keys, and ignores their rows.
///
/// A `serde_json::Value` rounds a number to 64 bits. [`Message::from_json`] and [`Message::to_json`] keep every digit.
#[derive(Debug, Clone)]
pub struct Message {
    pub(crate) fields: Map<String, Value>,
    /// Columns that the store or Hermes filled in, such as the timestamp.
    pub(crate) bookkeeping: Map<String, Value>,
    /// The stored bytes of each field that would not survive decoding and encoding, such as invalid UTF-8.
    pub(crate) exact: Vec<(String, Vec<u8>)>,
    /// The JSON text of each field that a `Value` cannot hold as it was given: long numbers, lone surrogates.
    pub(crate) verbatim: BTreeMap<String, String>,
    pub(crate) origin: Origin,
}

impl Message {
    /// A message with a role and a body, which is text or a list of parts.
    pub fn new(role: &str, content: impl Into<Value>) -> Self {
        Self::of_fields(Map::from_iter([("role".into(), role.into()), ("content".into(), content.into())]))
    }

    /// An assistant turn that calls one tool. `arguments` is JSON text.
    pub fn tool_call(call_id: &str, tool: &str, arguments: &str) -> Self {
        let call = json!({"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}});
        Self::new("assistant", Value::Null).with("tool_calls", json!([call]))
    }

    /// The answer to a tool call.
    pub fn tool_result(call_id: &str, content: impl Into<Value>) -> Self {
        Self::new("tool", content).with("tool_call_id", call_id)
    }

    pub(crate) fn of_fields(fields: Map<String, Value>) -> Self {
        Self {
            fields,
            bookkeeping: Map::new(),
            exact: Vec::new(),
            verbatim: BTreeMap::new(),
            origin: Origin::default(),
        }
    }

    /// Takes a JSON object with a `role`, or a Responses item.
    pub fn from_value(value: Value) -> Result<Self> {
        let Value::Object(fields) = value else {
            return Err(not_a_message("a message must be a JSON object"));
        };
        let mut message = Self::of_fields(fields);
        let mut take = |key| message.fields.shift_remove(key).unwrap_or_default();
        let id = take("_row_id").as_i64().map(MessageId);
        let absorbed = serde_json::from_value(take("_absorbed_row_ids")).unwrap_or_default();
        let stored = take("_db_persisted") == true || id.is_some();
        take("_db_row_snapshot");
        message.origin = Origin { stored, id, absorbed, ..Origin::default() };
        message.validate()?;
        Ok(message)
    }

    /// Parses a message, keeping numbers of any size. A lone surrogate in a plain text body becomes U+FFFD, as in
    /// Hermes; in calls, lists of parts and keys of your own it is kept.
    pub fn from_json(text: &str) -> Result<Self> {
        let value = json::parse(text).map_err(|error| {
            // The caller knows which line of its file this is.
            not_a_message(&format!("invalid JSON: {error}").replace(" at line 1 column ", " at column "))
                .caused_by(error)
        })?;
        let mut message = Self::from_value(value)?;
        if json::changes_when_parsed(text) {
            RawObject::parse(text).unwrap_or_default().members().for_each(|(key, raw)| message.keep_verbatim(key, raw));
        }
        Ok(message)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.role().is_empty() && !shape::is_item(self) {
            return Err(not_a_message("the message has no \"role\""));
        }
        if !matches!(self.fields.get("tool_calls"), None | Some(Value::Null | Value::Array(_))) && !self.is_stored() {
            return Err(not_a_message("\"tool_calls\" must be a list"));
        }
        if self.fields.values().any(|value| json::depth(value) > MAX_DEPTH) {
            return Err(too_deep());
        }
        Ok(())
    }

    /// The message as one line of JSON. Unlike `Serialize`, this writes long numbers and lone surrogates as they came.
    pub fn to_json(&self) -> String {
        let member = |(key, value): (&String, &Value)| {
            let json = self.verbatim.get(key).cloned().unwrap_or_else(|| value.to_string());
            format!("{}:{json}", Value::from(key.as_str()))
        };
        format!("{{{}}}", self.fields.iter().map(member).collect::<Vec<_>>().join(","))
    }

    /// Sets one key. The message keeps its row id, so it can be passed as that row's replacement.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.exact.retain(|(name, _)| name != key);
        self.verbatim.remove(key);
        self.fields.insert(key.to_owned(), value.into());
        self
    }

    /// A key of the message or, for one read from a store, a column such as `timestamp` or `message_uid`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.fields.get(key).or_else(|| self.bookkeeping.get(key))
    }

    /// `user`, `assistant`, `tool`, `system` or any other. Empty for a Responses item that has none.
    pub fn role(&self) -> &str {
        self.text_at("role").unwrap_or_default()
    }

    /// The body: text, a list of parts, or null.
    pub fn content(&self) -> &Value {
        self.fields.get("content").unwrap_or(&Value::Null)
    }

    /// The text of the body, without its images.
    pub fn text(&self) -> Cow<'_, str> {
        if !self.needs_splitting() {
            return content::text(self.content());
        }
        Vec::from_iter(self.split().iter().map(|row| content::text(row.content()))).join("\n").into()
    }

    /// The URL of each image in the body, often a `data:` URL. It is empty for an image that is given by a file id.
    pub fn images(&self) -> Vec<String> {
        let rows = self.rows();
        let parts = rows.iter().flat_map(|row| content::parts(row.content()));
        parts.filter(|part| content::is_image(part)).map(content::url_of).collect()
    }

    /// The calls that an assistant turn makes.
    pub fn tool_calls(&self) -> &[Value] {
        self.fields.get("tool_calls").and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// The call that a tool result answers.
    pub fn tool_call_id(&self) -> Option<&str> {
        self.text_at("tool_call_id")
    }

    /// The row that holds the message, if that is known.
    pub fn id(&self) -> Option<MessageId> {
        self.origin.id
    }

    /// Whether the message has been stored. This can be true even if its row id is unknown.
    pub fn is_stored(&self) -> bool {
        self.origin.stored
    }

    /// The handle of the original, if this is a pruned or cut tool result. Of several in one message, the first.
    pub fn handle(&self) -> Option<Handle> {
        self.rows().iter().filter(|row| row.is_tool_result()).find_map(|row| Handle::in_content(row.content()))
    }

    /// The handle of this message's own body, which its stub would contain if it were pruned. Of several results in one
    /// message, the first.
    pub fn body_handle(&self) -> Handle {
        Handle::of(&self.rows()[0].stored_body().unwrap_or_default())
    }

    /// An estimate of what the message adds to a prompt.
    pub fn tokens(&self) -> u64 {
        self.rows().iter().map(tokens::of_row).sum()
    }

    pub(crate) fn is_tool_result(&self) -> bool {
        self.role() == "tool"
    }

    /// Whether a framework sent this in the user's name, for a tool or a validator.
    pub(crate) fn is_feedback(&self) -> bool {
        self.get("is_feedback").is_some_and(|flag| flag == true)
    }

    pub(crate) fn is_instruction(&self) -> bool {
        matches!(self.role(), "system" | "developer") && !self.is_summary()
    }

    /// Whether a compaction wrote this message, or joined its summary to it.
    pub(crate) fn is_summary(&self) -> bool {
        !self.is_tool_result() && self.content().as_str().is_some_and(summary_marks::opens_as_summary)
            || self.get("_compressed_summary").is_some_and(|flag| flag == true)
    }

    pub(crate) fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub(crate) fn tool_name(&self) -> Option<&str> {
        self.text_at("tool_name").or_else(|| self.text_at("name"))
    }

    pub(crate) fn call_ids(&self) -> impl Iterator<Item = Option<&str>> {
        self.tool_calls().iter().map(|call| call.get("id").or_else(|| call.get("call_id"))?.as_str())
    }

    pub(crate) fn exact_bytes(&self, key: &str) -> Option<&[u8]> {
        self.exact.iter().find(|(name, _)| name == key).map(|(_, bytes)| bytes.as_slice())
    }

    /// The body as the `content` column holds it.
    pub(crate) fn stored_body(&self) -> Option<Cow<'_, [u8]>> {
        if let Some(bytes) = self.exact_bytes("content") {
            return Some(bytes.into());
        }
        match self.verbatim.get("content").filter(|_| !self.content().is_string()) {
            Some(json) => Some([content::MARKER, json].concat().into_bytes().into()),
            None => content::encode(self.content()),
        }
    }

    /// The original text of each number that `fields` can only hold rounded.
    pub(crate) fn rounded_numbers(&self) -> impl Iterator<Item = &str> {
        self.verbatim.values().flat_map(|json| json::rounded_numbers(json))
    }

    /// Sets one key from JSON text.
    pub(crate) fn set_json(&mut self, key: &str, text: &str) -> serde_json::Result<()> {
        self.fields.insert(key.to_owned(), json::parse(text)?);
        self.keep_verbatim(key, text);
        Ok(())
    }

    /// Keeps the JSON text of a field if parsing it loses something, such as digits of a long number.
    pub(crate) fn keep_verbatim(&mut self, key: &str, text: &str) {
        if self.fields.contains_key(key) && json::changes_when_parsed(text) {
            self.verbatim.insert(key.to_owned(), json::respell(text));
        } else {
            self.verbatim.remove(key);
        }
    }

    /// This message with another body. `api_content` is dropped, because Hermes would send it instead of the new body.
    pub(crate) fn with_body(&self, body: Value) -> Self {
        let kept = |key: &str| key != "content" && key != "api_content";
        let without_body = |keys: &Map<String, Value>| {
            let keys = keys.iter().filter(|(key, _)| *key != "api_content");
            keys.map(|(key, value)| (key.clone(), if kept(key) { value.clone() } else { Value::Null })).collect()
        };
        let (fields, bookkeeping) = (without_body(&self.fields), without_body(&self.bookkeeping));
        let exact = self.exact.iter().filter(|(key, _)| kept(key)).cloned().collect();
        let verbatim = self.verbatim.iter().filter(|(key, _)| kept(key)).map(|(key, json)| (key.clone(), json.clone()));
        Self { fields, bookkeeping, exact, verbatim: verbatim.collect(), origin: self.origin.clone() }
            .with("content", body)
    }
}

/// The name and the arguments of a call of a function or of a custom tool.
pub(crate) fn name_and_arguments(call: &Value) -> (&Value, &Value) {
    let called = call.get("function").or(call.get("custom")).unwrap_or(call);
    (&called["name"], called.get("arguments").unwrap_or(&called["input"]))
}

pub(crate) fn too_deep() -> Error {
    Error::new(ErrorKind::LimitExceeded, format!("the message is nested more than {MAX_DEPTH} levels deep"))
        .with_hint("store the deep value as a string")
}

fn not_a_message(why: &str) -> Error {
    Error::invalid(why).with_hint(r#"a message looks like {"role": "user", "content": "Hello"}"#)
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.fields == other.fields && self.rounded_numbers().eq(other.rounded_numbers())
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.fields.serialize(serializer)
    }
}
