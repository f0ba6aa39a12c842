//! Assembling one imported message from the blocks or records that make it up.
//!
//! Values are kept as JSON text until the message is complete, so that long numbers are not rounded.

use serde_json::{Value, json};

use super::LeftOut;
use super::source::{Json, Object};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::row::RowState;
use crate::json::{self, RawObject};
use crate::message::boilerplate::first_typed;
use crate::message::{Message, too_deep};

/// The key in `display_metadata` for block fields that OpenAI's format has no place for.
const EXTRAS_KEY: &str = "imported";

/// A part of a body, as JSON text.
#[derive(Clone, Hash)]
pub(super) enum Part {
    String(String),
    Object(String),
}

#[derive(Clone, Default)]
pub(super) struct Turn {
    pub(super) role: String,
    pub(super) state: RowState,
    /// Whether a fork took it over from the conversation that it was forked from.
    pub(super) is_inherited: bool,
    /// Whether the program wrote it in the user's name, as the prompt of a command.
    pub(super) is_generated: bool,
    pub(super) time: Option<f64>,
    pub(super) parts: Vec<Part>,
    /// The tool calls, as JSON in OpenAI's format.
    pub(super) calls: Vec<String>,
    /// The id and the tool's name of each call, as JSON.
    pub(super) tools: Vec<(String, String)>,
    /// The reasoning texts, as JSON strings.
    pub(super) reasoning: Vec<String>,
    /// The provider's raw reasoning blocks, each with the column in which Hermes stores it.
    pub(super) sealed_reasoning: Vec<(&'static str, String)>,
    /// The id of the call that it answers, as JSON.
    pub(super) answers: Option<String>,
    pub(super) is_error: bool,
    pub(super) finish_reason: Option<String>,
    /// The message's other keys, with their values as JSON.
    keys: Vec<(String, String)>,
    /// For each block that had unknown keys, an object of them.
    extras: Vec<String>,
}

pub(super) fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// Joins JSON strings into one. `separator` is escaped already.
fn joined(strings: &[impl AsRef<str>], separator: &str) -> String {
    let insides = strings.iter().filter_map(|string| string.as_ref().strip_prefix('"')?.strip_suffix('"'));
    format!("\"{}\"", Vec::from_iter(insides).join(separator))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

impl Turn {
    pub(super) fn new(role: &str, time: Option<f64>) -> Self {
        Self { role: role.to_owned(), time, ..Self::default() }
    }

    pub(super) fn result(call_id: Option<Json<'_>>, time: Option<f64>) -> Self {
        Self { answers: call_id.filter(|id| !id.is_null()).map(Json::compact), ..Self::new("tool", time) }
    }

    /// Adds a string as text, and any other value as its JSON.
    pub(super) fn say(&mut self, value: Json<'_>) {
        if value.is_string() {
            self.parts.push(Part::String(value.text.to_owned()));
        } else if !value.is_null() {
            self.parts.push(Part::String(quoted(&value.compact())));
        }
    }

    pub(super) fn show(&mut self, url: &str) {
        self.parts.push(Part::Object(json!({"type": "image_url", "image_url": {"url": url}}).to_string()));
    }

    /// Adds a tool call. `name` is JSON, and `arguments` is a JSON string.
    pub(super) fn call(&mut self, id: Option<Json<'_>>, name: &str, arguments: &str) {
        let id = id.map_or_else(|| "null".to_owned(), Json::compact);
        self.calls
            .push(format!(r#"{{"id":{id},"type":"function","function":{{"name":{name},"arguments":{arguments}}}}}"#));
        self.tools.push((id, name.to_owned()));
    }

    /// Keeps the source message's remaining members as keys of this message.
    pub(super) fn keep_keys(&mut self, message: &Object<'_>) {
        self.keys.extend(message.0.iter().map(|(key, value)| (key.clone(), value.text.to_owned())));
    }

    /// Keeps a block's remaining members in `display_metadata`, which is never sent to a provider.
    pub(super) fn keep_extras(&mut self, block: &Object<'_>) {
        let extras = RawObject::from_iter(block.rest().map(|(key, value)| (key.clone(), json::respell(value.text))));
        self.extras.extend(extras.to_stored());
    }

    /// Its text, without images.
    pub(super) fn text(&self) -> String {
        let text = |part: &Part| if let Part::String(string) = part { Json::new(string, 0).string() } else { None };
        Vec::from_iter(self.parts.iter().filter_map(text)).join("\n")
    }

    /// Whether it is a user's message with something in it that a person typed or attached.
    pub(super) fn is_prompt(&self) -> bool {
        let has_image = || self.parts.iter().any(|part| matches!(part, Part::Object(_)));
        self.role == "user" && (has_image() || !first_typed(&self.text()).is_empty())
    }

    pub(super) fn is_empty(&self) -> bool {
        let said = self.parts.len() + self.calls.len() + self.reasoning.len() + self.sealed_reasoning.len();
        self.role == "assistant" && said + self.keys.len() + self.extras.len() == 0
    }

    fn content(&self) -> String {
        let strings = self.parts.iter().map(|part| if let Part::String(string) = part { Some(string) } else { None });
        match strings.collect::<Option<Vec<_>>>() {
            Some(strings) if strings.is_empty() && self.role == "assistant" => "null".to_owned(),
            Some(strings) => joined(&strings, "\\n"),
            None => list(self.parts.iter().map(|part| match part {
                Part::String(string) => format!(r#"{{"type":"text","text":{string}}}"#),
                Part::Object(object) => object.clone(),
            })),
        }
    }

    /// `tool` is the name of the tool whose result this is, as JSON.
    pub(super) fn into_message(self, tool: Option<String>, left_out: &mut LeftOut) -> Result<Stamped> {
        let sealed_column = self.sealed_reasoning.first().map(|(column, _)| *column);
        let made = [
            ("content", Some(self.content())),
            ("tool_call_id", self.answers),
            ("name", tool),
            ("tool_calls", (!self.calls.is_empty()).then(|| list(self.calls))),
            ("reasoning", (!self.reasoning.is_empty()).then(|| joined(&self.reasoning, "\\n\\n"))),
            (
                sealed_column.unwrap_or_default(),
                sealed_column.map(|_| list(self.sealed_reasoning.into_iter().map(|(_, block)| block))),
            ),
        ];
        let made = made.into_iter().filter_map(|(key, json)| Some((key.to_owned(), json?)));
        let mut message = Message::new(&self.role, Value::Null);
        message.fields.shift_remove("content");
        let mut extras = self.extras;
        for (key, json) in made.chain(self.keys) {
            match message.fields.get(&key) {
                // The text has been parsed once, so only its depth can fail.
                None => message.set_json(&key, &json).map_err(|_| too_deep())?,
                Some(value) if json::parse(&json).is_ok_and(|again| again == *value) => {}
                Some(_) => extras.extend(RawObject::from_iter([(key, json::respell(&json))]).to_stored()),
            }
        }
        message.validate()?;

        let mut metadata = RawObject::default();
        if self.is_error {
            metadata.set("is_error", "true".to_owned());
        }
        if !extras.is_empty() {
            metadata.set(EXTRAS_KEY, list(extras));
        }
        if message.fields.contains_key("finish_reason") && self.finish_reason.is_some() {
            left_out.add("\"stop_reason\" keys beside a \"finish_reason\"");
        }
        let columns =
            vec![("timestamp", self.time.map_or(Cell::Null, Cell::Real)), ("finish_reason", self.finish_reason.into())];
        Ok(Stamped { message, state: self.state, columns, metadata })
    }
}

/// A message, plus extra column values and `display_metadata` members to store in its row.
pub(super) struct Stamped {
    pub(super) message: Message,
    pub(super) state: RowState,
    pub(super) columns: Vec<(&'static str, Cell)>,
    pub(super) metadata: RawObject,
}
