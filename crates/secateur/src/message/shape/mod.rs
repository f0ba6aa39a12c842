//! Messages in a provider's own shape, which are stored as chat messages and rebuilt when they are read.
//!
//! A message is *split* into *rows*: chat messages that each have at most one tool result, so that pruning, search and
//! Hermes need to know only one shape. Each row has a note from which its part of the message is rebuilt.

mod anthropic;
mod note;
mod responses;

use std::borrow::Cow;

use note::Note;
pub(super) use responses::is_item;
use serde_json::Value;

use super::{Message, Origin};

impl Message {
    /// Whether this is an Anthropic message with tool or thinking blocks, or an item of OpenAI's Responses API.
    pub(crate) fn has_provider_shape(&self) -> bool {
        is_item(self) || anthropic::has_own_blocks(self)
    }

    /// The rows to store for this message. A chat message is its own only row.
    pub(crate) fn split(&self) -> Cow<'_, [Self]> {
        if !self.has_provider_shape() {
            return std::slice::from_ref(self).into();
        }
        let mut parts = if is_item(self) { vec![responses::part(self)] } else { anthropic::parts(self) };
        if let Some(first) = parts.first_mut().filter(|_| !self.verbatim.is_empty()) {
            first.note.exact = Some(self.to_json());
        }
        let is_as_read = self.origin.rows.len() == parts.len();
        let into_row = |(at, mut part): (usize, note::Part)| {
            part.note.continues = at > 0;
            let mut row = part.into_row();
            row.fields.extend(self.fields.get("timestamp").map(|time| ("timestamp".to_owned(), time.clone())));
            row.origin = match at {
                _ if is_as_read => self.origin.rows[at].clone(),
                0 => Origin { rows: Vec::new(), ..self.origin.clone() },
                _ => Origin { stored: self.origin.stored, ..Origin::default() },
            };
            if at == 0 {
                row.bookkeeping.clone_from(&self.bookkeeping);
            }
            row
        };
        parts.into_iter().enumerate().map(into_row).collect()
    }

    /// As [`Message::split`], but a message that was read from a single row without a note stays whole. Other programs
    /// and version 1 of the store keep every shape that way.
    pub(crate) fn rows(&self) -> Cow<'_, [Self]> {
        if self.needs_splitting() { self.split() } else { std::slice::from_ref(self).into() }
    }

    pub(crate) fn needs_splitting(&self) -> bool {
        (self.origin.version.is_none() || !self.origin.rows.is_empty()) && self.has_provider_shape()
    }

    /// Whether this row was split from a message in a provider's shape.
    pub(crate) fn was_split(&self) -> bool {
        self.fields.contains_key(note::KEY)
    }

    /// Whether this row belongs to the same message as the row before it.
    pub(crate) fn continues(&self) -> bool {
        self.fields.get(note::KEY).is_some_and(|note| note["continues"] == true)
    }

    /// Whether this row and `previous` are items of one answer of the model.
    pub(crate) fn shares_answer_with(&self, previous: &Self) -> bool {
        [self, previous].iter().all(|row| row.role() == "assistant") && (self.was_split() || previous.was_split())
    }

    /// The message or item that a row holds only in its note, because no part of it has a place in a chat message.
    pub(super) fn only_in_note(&self) -> Option<&Value> {
        self.fields.get(note::KEY).filter(|note| note.get("slots").is_none()).map(|note| &note["rest"])
    }

    /// What a recall gives for a row that has everything in its note: its image, or else its JSON.
    pub(crate) fn body_in_note(&self) -> Option<Self> {
        let item = self.only_in_note()?;
        Some(Self::new(self.role(), responses::image_in(item).unwrap_or_else(|| item.to_string().into())))
    }
}

/// The rows of each message.
pub(crate) fn by_message(rows: &[Message]) -> impl Iterator<Item = &[Message]> {
    rows.chunk_by(|previous, row| row.continues() && previous.was_split() && previous.role() != "assistant")
}

/// The messages that these rows were split from.
pub(crate) fn join_all(rows: Vec<Message>) -> Vec<Message> {
    if rows.iter().any(Message::was_split) { by_message(&rows).map(join).collect() } else { rows }
}

/// The message that one group from [`by_message`] was split from, with any edits that its rows have had since.
///
/// If another program has changed a single row beyond what its note describes, that row is returned as it is.
pub(crate) fn join(rows: &[Message]) -> Message {
    let first = &rows[0];
    let (exact, mut fields) = match Note::rebuild(first) {
        Some((note, Value::Object(fields))) => (note.exact, fields),
        _ if rows.len() == 1 => return first.clone(),
        _ => (None, Message::new("user", Value::Null).fields),
    };
    if rows.len() > 1 {
        let blocks_of =
            |row: &Message| match Note::rebuild(row).and_then(|(_, mut part)| Some(part.get_mut("content")?.take())) {
                Some(Value::Array(blocks)) => blocks,
                _ => vec![anthropic::block_for(row)],
            };
        fields.insert("content".into(), rows.iter().flat_map(blocks_of).collect());
    }
    let exact = exact.and_then(|json| Message::from_json(&json).ok()).filter(|exact| exact.fields == fields);
    let origin = Origin { rows: rows.iter().map(|row| row.origin.clone()).collect(), ..first.origin.clone() };
    Message { origin, bookkeeping: first.bookkeeping.clone(), ..exact.unwrap_or_else(|| Message::of_fields(fields)) }
}
