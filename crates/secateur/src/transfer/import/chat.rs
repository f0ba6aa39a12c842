//! Converts a conversation read from another program's file into a session row and message rows.

use std::collections::HashMap;

use serde_json::Value;

use super::source::{Json, Object};
use super::turn::{Stamped, Turn};
use super::{Incoming, LeftOut};
use crate::error::Result;
use crate::hermes::limits::{MAX_TITLE_CHARS, STORABLE_TIMES};
use crate::hermes::record::Record;
use crate::hermes::row::{Row, RowState};
use crate::hermes::summary::preview_of;
use crate::hermes::title::clean_title;
use crate::json::{self};

/// Unix seconds for an ISO 8601 time with a zone, or for a number in a string.
pub(super) fn seconds(text: &str) -> Option<f64> {
    let instant = text.trim().parse::<jiff::Timestamp>().map(|at| at.as_microsecond() as f64 / 1e6);
    instant.ok().or_else(|| text.trim().parse().ok()).filter(|time| STORABLE_TIMES.contains(time))
}

pub(super) fn take_time(record: &mut Object<'_>, left_out: &mut LeftOut) -> Option<f64> {
    let given = record.take("timestamp").filter(|given| !given.is_null())?;
    let time = seconds(given.string().as_deref().unwrap_or(given.text));
    if time.is_none() {
        left_out.add("times that are neither Unix seconds nor ISO 8601 with a zone");
    }
    time
}

/// How the id of a chat starts that has none of its own.
pub(super) const DERIVED_ID_PREFIX: &str = "import_";

#[derive(Default)]
pub(super) struct Chat {
    /// The session row. If it has no id, one is derived from the content, so that importing twice adds no duplicate.
    pub(super) session: Record,
    pub(super) turns: Vec<Turn>,
}

impl Chat {
    /// Sets a session column from a string in the source. If it is set more than once, the first value wins.
    pub(super) fn note(&mut self, column: &str, value: Option<Json<'_>>, left_out: &mut LeftOut) {
        let Some(text) = value.and_then(Json::string).filter(|text| !text.is_empty()) else { return };
        match self.session.text(column) {
            Some(first) if first == text => {}
            Some(_) => left_out.add(format!("later values of the session's {column}")),
            None => {
                if value.is_some_and(|value| json::has_lone_surrogate(value.text)) {
                    left_out.add_lone_surrogates(column);
                }
                self.session.set(column, text);
            }
        }
    }

    /// Links the session to the one that it comes from. `kind` is Hermes's key for a branch or for a subagent.
    pub(super) fn descend_from(&mut self, parent: &str, kind: &str) {
        self.session.set("parent_session_id", parent.to_owned());
        self.session.set("model_config", json::spell(&serde_json::json!({kind: parent})));
    }

    /// Gives the session its program's title for it, or else the first words that the user typed in it.
    pub(super) fn entitle(&mut self, given: Option<String>, left_out: &mut LeftOut) {
        let first_words = |is_inherited: bool| {
            let prompts = self
                .turns
                .iter()
                .filter(|turn| turn.role == "user" && !turn.is_generated && turn.state != RowState::Withdrawn);
            let previews = prompts.filter(|turn| turn.is_inherited == is_inherited).map(|it| preview_of(&it.text()));
            previews.into_iter().find(|preview| !preview.is_empty())
        };
        let title = given.or_else(|| first_words(false)).or_else(|| first_words(true)).unwrap_or_default();
        let cut: String = title.chars().take(MAX_TITLE_CHARS).collect();
        if cut != title {
            left_out.add(format!("ends of titles over {MAX_TITLE_CHARS} characters"));
        }
        self.session.set("title", clean_title(&cut.replace(['\n', '\r'], " ")).ok());
    }

    /// Converts the turns to messages. `None` if there are no messages.
    pub(super) fn finish(self, source: &str, left_out: &mut LeftOut) -> Result<Option<Incoming<'static>>> {
        let mut tools = HashMap::new();
        let mut messages = Vec::new();
        for mut turn in self.turns {
            if turn.is_empty() {
                left_out.add("empty assistant messages");
                continue;
            }
            tools.extend(turn.tools.drain(..));
            let tool = turn.answers.as_ref().and_then(|id| tools.get(id)).filter(|name| name.starts_with('"')).cloned();
            messages.push(turn.into_message(tool, left_out)?);
        }
        Ok(incoming(self.session, source, messages, left_out))
    }
}

pub(super) fn incoming(
    mut session: Record,
    source: &str,
    messages: Vec<Stamped>,
    left_out: &mut LeftOut,
) -> Option<Incoming<'static>> {
    if messages.is_empty() {
        return None;
    }
    for (key, json) in messages.iter().flat_map(|stamped| &stamped.message.verbatim) {
        if json.starts_with('"') && Row::stores_as_text(key) {
            left_out.add_lone_surrogates(key);
        }
    }
    let mut earlier_ids = Vec::new();
    if session.get("id").is_null() {
        earlier_ids = ids_from_contents(&session, &messages);
        session.set("id", earlier_ids.pop());
    }
    session.set("source", source.to_owned());
    session.set("end_reason", "imported".to_owned());
    let count = messages.len();
    let row = move |at: usize, schema: &_| {
        let Stamped { message, state, columns, metadata } = &messages[at];
        let mut row = Row::encode(message, schema);
        for (name, cell) in columns {
            if row.get(name).is_null() {
                row.set(name, cell.clone());
            }
        }
        let mut merged = row.metadata();
        for (key, json) in metadata.members() {
            if merged.get(key).is_none() {
                merged.set(key, json.to_owned());
            }
        }
        row.set("display_metadata", merged.to_stored().into());
        let filled = row.cells().filter(|(_, cell)| !cell.is_null());
        let mut record = Record(filled.map(|(name, cell)| (name.to_owned(), cell.clone())).collect());
        state.flags().into_iter().for_each(|(name, flag)| record.set(name, flag));
        Ok(record)
    };
    Some(Incoming { count, row: Box::new(row), ends_with_last_message: true, earlier_ids, ..Incoming::of(session) })
}

/// The id that the chat would have if it ended after its first message, after its second, and so on.
fn ids_from_contents(session: &Record, messages: &[Stamped]) -> Vec<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(session.get("system_prompt").bytes().unwrap_or_default());
    let id_after = |Stamped { message, .. }: &Stamped| {
        hasher.update(json::canonical(Value::Object(message.fields.clone())).as_bytes());
        hasher.update(Vec::from_iter(message.rounded_numbers()).join(" ").as_bytes());
        format!("{DERIVED_ID_PREFIX}{}", &hasher.finalize().to_hex()[..16])
    };
    messages.iter().map(id_after).collect()
}
