//! A conversation from another program, on its way to becoming rows.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Incoming, LeftOut};
use crate::error::Result;
use crate::message::Message;
use crate::store::cell::Cell;
use crate::store::row::{Row, STORABLE_TIMES};
use crate::transfer::tables::Record;

/// Unix seconds for an ISO 8601 time with a zone, or for a number in a string.
pub(super) fn seconds(text: &str) -> Option<f64> {
    let instant = text.trim().parse::<jiff::Timestamp>().map(|at| at.as_microsecond() as f64 / 1e6);
    instant.ok().or_else(|| text.trim().parse().ok()).filter(|time| STORABLE_TIMES.contains(time))
}

pub(super) fn time_in(record: &Value, left_out: &mut LeftOut) -> Option<f64> {
    let given = &record["timestamp"];
    let time = given.as_str().map_or(given.as_f64().filter(|time| STORABLE_TIMES.contains(time)), seconds);
    if time.is_none() && !given.is_null() {
        left_out.add("times that are neither Unix seconds nor ISO 8601 with a zone");
    }
    time
}

/// One message, gathered from the blocks or records that make it up.
#[derive(Default)]
pub(super) struct Turn {
    pub(super) role: String,
    pub(super) time: Option<f64>,
    /// In OpenAI's shape.
    pub(super) parts: Vec<Value>,
    pub(super) calls: Vec<Value>,
    pub(super) reasoning: Vec<String>,
    /// The provider's own reasoning blocks, by the column in which Hermes keeps them.
    pub(super) sealed_reasoning: Vec<(&'static str, Value)>,
    pub(super) answers: Option<String>,
    pub(super) is_error: bool,
    pub(super) finish_reason: Option<String>,
}

/// A message, with the columns that are no keys of it.
pub(super) struct Stamped(pub(super) Message, pub(super) Vec<(&'static str, Cell)>);

#[derive(Default)]
pub(super) struct Chat {
    /// Without an id, one is made from what is said, so that a second import finds the first.
    pub(super) session: Record,
    pub(super) turns: Vec<Turn>,
}

impl Turn {
    pub(super) fn new(role: &str, time: Option<f64>) -> Self {
        Self { role: role.to_owned(), time, ..Self::default() }
    }

    pub(super) fn result(call_id: &Value, time: Option<f64>) -> Self {
        Self { answers: call_id.as_str().map(str::to_owned), ..Self::new("tool", time) }
    }

    pub(super) fn say(&mut self, text: &str) {
        self.parts.push(json!({"type": "text", "text": text}));
    }

    pub(super) fn show(&mut self, url: &str) {
        self.parts.push(json!({"type": "image_url", "image_url": {"url": url}}));
    }

    pub(super) fn call(&mut self, id: &Value, name: &Value, arguments: String) {
        self.calls.push(json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}));
    }

    fn is_empty(&self) -> bool {
        self.role == "assistant"
            && [self.parts.len(), self.calls.len(), self.reasoning.len(), self.sealed_reasoning.len()] == [0; 4]
    }

    fn into_message(self, tool: Option<Value>) -> Stamped {
        let content = match self.parts.iter().map(|part| part["text"].as_str()).collect::<Option<Vec<_>>>() {
            Some(texts) if texts.is_empty() && self.role == "assistant" => Value::Null,
            Some(texts) => texts.join("\n").into(),
            None => self.parts.into(),
        };
        let mut keys: Vec<(&str, Value)> = Vec::new();
        keys.extend(self.answers.map(|id| ("tool_call_id", id.into())));
        keys.extend(tool.map(|name| ("name", name)));
        keys.extend((!self.calls.is_empty()).then(|| ("tool_calls", self.calls.into())));
        keys.extend((!self.reasoning.is_empty()).then(|| ("reasoning", self.reasoning.join("\n\n").into())));
        if let Some(&(column, _)) = self.sealed_reasoning.first() {
            keys.push((column, self.sealed_reasoning.into_iter().map(|(_, block)| block).collect()));
        }
        let message =
            keys.into_iter().fold(Message::new(&self.role, content), |message, (key, value)| message.with(key, value));
        let mut columns =
            vec![("timestamp", self.time.map_or(Cell::Null, Cell::Real)), ("finish_reason", self.finish_reason.into())];
        columns.extend(self.is_error.then(|| ("display_metadata", r#"{"is_error": true}"#.to_owned().into())));
        Stamped(message, columns)
    }
}

impl Chat {
    /// Sets a column of the session from a string in the source, unless it is set already.
    pub(super) fn note(&mut self, column: &str, value: &Value) {
        if let Some(text) = value.as_str().filter(|text| !text.is_empty() && self.session.get(column).is_null()) {
            self.session.set(column, text.to_owned());
        }
    }

    /// `None` if nothing is said in it.
    pub(super) fn finish(self, source: &str, left_out: &mut LeftOut) -> Result<Option<Incoming<'static>>> {
        let (mut tools, mut messages) = (HashMap::new(), Vec::new());
        for turn in self.turns {
            if turn.is_empty() {
                left_out.add("empty assistant messages");
                continue;
            }
            for call in &turn.calls {
                tools.insert(call["id"].as_str().map(str::to_owned), call["function"]["name"].clone());
            }
            let tool = tools.get(&turn.answers).filter(|name| turn.answers.is_some() && name.is_string()).cloned();
            let stamped = turn.into_message(tool);
            stamped.0.validate()?;
            messages.push(stamped);
        }
        Ok(incoming(self.session, source, messages))
    }
}

pub(super) fn incoming(mut session: Record, source: &str, messages: Vec<Stamped>) -> Option<Incoming<'static>> {
    if messages.is_empty() {
        return None;
    }
    if session.get("id").is_null() {
        let mut hasher = blake3::Hasher::new();
        hasher.update(session.get("system_prompt").bytes().unwrap_or_default());
        messages.iter().for_each(|Stamped(message, _)| {
            _ = hasher.update(super::land::in_key_order(Value::Object(message.fields.clone())).as_bytes())
        });
        session.set("id", format!("import_{}", &hasher.finalize().to_hex()[..16]));
    }
    session.set("source", source.to_owned());
    session.set("end_reason", "imported".to_owned());
    let (count, incoming) = (messages.len(), Incoming::of(session));
    let row = move |at: usize, schema: &_| {
        let Stamped(message, columns) = &messages[at];
        let row = Row::encode(message, schema);
        let filled =
            row.cells().filter(|(_, cell)| !cell.is_null()).map(|(name, cell)| (name.to_owned(), cell.clone()));
        let mut record = Record(filled.collect());
        for (name, cell) in columns.iter().filter(|(name, cell)| !cell.is_null() && row.get(name).is_null()) {
            record.set(name, cell.clone());
        }
        Ok(record)
    };
    Some(Incoming { count, row: Box::new(row), ends_with_last_message: true, ..incoming })
}
