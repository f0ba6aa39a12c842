//! The note from which a row's part of a provider's message is rebuilt. It knows no provider, only where values went.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::json;
use crate::message::Message;

/// The key of a row under which its note is kept.
pub(super) const KEY: &str = "secateur_shape";
const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    v: u8,
    /// The message with only this row's blocks, and with null for each value that was moved into the row.
    rest: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    slots: Vec<Slot>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) continues: bool,
    /// The whole message as JSON text, if it has a number or a lone surrogate that `rest` and the row cannot hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) exact: Option<String>,
}

/// A moved value. Both places are JSON pointers.
#[derive(Serialize, Deserialize)]
struct Slot {
    given: String,
    row: String,
    /// The row has the value as JSON text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    json: bool,
    /// For a list that a stub cannot replace as it is: the place of the stub, in a list that `rest` has for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stub: Option<String>,
}

impl Note {
    /// The row's note, and the row's part of the message. `None` if it has no note that fits it.
    pub(super) fn rebuild(row: &Message) -> Option<(Self, Value)> {
        let mut note = Self::deserialize(row.fields.get(KEY)?).ok().filter(|note| note.v == VERSION)?;
        let mut part = note.rest.take();
        for slot in &note.slots {
            let path = slot.row.strip_prefix('/')?;
            let (key, inside) = path.split_at(path.find('/').unwrap_or(path.len()));
            let value = row.fields.get(key)?.pointer(inside)?;
            let place = slot.stub.as_ref().filter(|_| value.is_string()).unwrap_or(&slot.given);
            *part.pointer_mut(place)? = if slot.json { json::parse(value.as_str()?).ok()? } else { value.clone() };
        }
        Some((note, part))
    }
}

/// A row that is being filled with values from a provider's message.
pub(super) struct Part {
    fields: Map<String, Value>,
    pub(super) note: Note,
}

impl Part {
    pub(super) fn new(role: &str, rest: Value) -> Self {
        let note = Note { v: VERSION, rest, slots: Vec::new(), continues: false, exact: None };
        Self { fields: Message::new(role, Value::Null).fields, note }
    }

    pub(super) fn result_of(call_id: &Value, rest: Value) -> Self {
        let mut part = Self::new("tool", rest);
        part.fields.insert("tool_call_id".into(), call_id.clone());
        part
    }

    pub(super) fn given(&self, pointer: &str) -> Option<&Value> {
        self.note.rest.pointer(pointer)
    }

    fn take(&mut self, given: &str, row: String, json: bool) -> Value {
        self.note.slots.push(Slot { given: given.to_owned(), row, json, stub: None });
        self.note.rest.pointer_mut(given).map(Value::take).unwrap_or_default()
    }

    fn list(&mut self, key: &str) -> &mut Vec<Value> {
        let value = self.fields.entry(key).or_insert(Value::Null);
        if !value.is_array() {
            *value = json!([]);
        }
        value.as_array_mut().expect("it was just made a list")
    }

    /// Makes this value the row's body. Of a list with one text part only the text is taken, as that indexes better.
    pub(super) fn move_to_body(&mut self, given: &str) {
        let Some(body) = self.given(given) else { return };
        let is_one_text = matches!(body.as_array().map(Vec::as_slice), Some([part]) if part["text"].is_string());
        let given = if is_one_text { &format!("{given}/0/text") } else { given };
        let body = self.take(given, "/content".into(), false);
        self.fields.insert("content".into(), body);
    }

    /// Makes this list the row's body. If a text replaces that, it is sent at the place `stub` inside `holder`.
    pub(super) fn move_list_to_body(&mut self, given: &str, holder: Value, stub: &str) {
        let Some(list) = self.note.rest.pointer_mut(given).map(|list| std::mem::replace(list, holder)) else { return };
        let stub = Some(format!("{given}{stub}"));
        self.note.slots.push(Slot { given: given.to_owned(), row: "/content".into(), json: false, stub });
        self.fields.insert("content".into(), list);
    }

    /// Adds this value to one of the row's lists.
    pub(super) fn move_to_list(&mut self, given: &str, key: &str) {
        let row = format!("/{key}/{}", self.list(key).len());
        let item = self.take(given, row, false);
        self.list(key).push(item);
    }

    /// Adds a call to the row, with the value at `given` as its arguments.
    pub(super) fn move_to_call(&mut self, given: &str, id: &Value, name: &Value) {
        let row = format!("/tool_calls/{}/function/arguments", self.list("tool_calls").len());
        let arguments = match self.given(given) {
            None => "{}".into(),
            Some(Value::String(_)) => self.take(given, row, false),
            Some(_) => self.take(given, row, true).to_string().into(),
        };
        let call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
        self.list("tool_calls").push(call);
    }

    pub(super) fn into_row(self) -> Message {
        Message::of_fields(self.fields).with(KEY, json!(self.note))
    }
}
