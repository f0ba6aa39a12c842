//! Importing a list of OpenAI or Anthropic messages, on its own or inside an API request body.

use super::chat::{self, Chat};
use super::source::{Json, Object};
use super::turn::Stamped;
use super::{Format, Incoming, LeftOut, anthropic, originals, redacted};
use crate::error::{Error, Result};
use crate::hermes::cell::Cell;
use crate::hermes::row::RowState;
use crate::json::{self, RawObject};
use crate::message::{Message, ROLES, content};
use crate::transfer::values::EXTRAS_KEY;

pub(super) fn read(
    body: Option<&Object<'_>>,
    items: &[Json<'_>],
    left_out: &mut LeftOut,
) -> Result<Option<(Format, Incoming<'static>)>> {
    let (mut chat, mut messages) = (Chat::default(), Vec::new());
    for (at, item) in items.iter().enumerate() {
        let place = |error: Error| item.locate(error.at(format_args!("message {}", at + 1)));
        let message = Message::from_json(item.text).map_err(place)?;
        let role = message.role().trim().to_lowercase();
        messages.push(if ROLES.contains(&role.as_str()) { message.with("role", role) } else { message });
    }
    let mut originals = Vec::new();
    for (key, value) in body.iter().flat_map(|body| &body.0) {
        match key.as_str() {
            "messages" => {}
            EXTRAS_KEY => originals = originals::read(*value)?,
            "model" if value.is_string() => chat.note("model", Some(*value), left_out),
            "system" => note_prompt(&mut chat, *value, left_out)?,
            _ => left_out.add(format!("{key:?} settings of the request")),
        }
    }
    let is_redacted = body.is_some_and(redacted::is_marked);
    let has_prompt = body.is_some_and(|body| body.has("system"));
    let is_openai = messages.iter().any(|message| message.is_tool_result() || !message.tool_calls().is_empty());
    if !is_openai && (has_prompt || messages.iter().any(|message| anthropic::has_own_blocks(message.content()))) {
        for (message, item) in messages.into_iter().zip(items) {
            let mut members = item.object().unwrap_or_default();
            members.take("role");
            members.0.retain(|(key, _)| message.fields.contains_key(key));
            let time = chat::take_time(&mut members, left_out);
            anthropic::add(&mut chat.turns, None, message.role(), members, time);
        }
        return Ok(chat
            .finish("anthropic", left_out)?
            .map(|incoming| (Format::Anthropic, Incoming { originals, is_redacted, ..incoming })));
    }
    let stamped = |message: Message| {
        let time = message.text_at("timestamp").and_then(chat::seconds);
        let columns = vec![("timestamp", time.map_or(Cell::Null, Cell::Real))];
        Stamped { message, state: RowState::Live, columns, metadata: RawObject::default() }
    };
    let messages = messages.into_iter().map(stamped).collect();
    Ok(chat::incoming(chat.session, "openai", messages, left_out)
        .map(|incoming| (Format::Openai, Incoming { originals, is_redacted, ..incoming })))
}

/// Sets the system prompt from a string or from blocks. It is stored as plain text, so images and extra keys are left
/// out.
fn note_prompt(chat: &mut Chat, prompt: Json<'_>, left_out: &mut LeftOut) -> Result<()> {
    prompt.require_shallow().map_err(|error| prompt.locate(error))?;
    let mut texts = Vec::new();
    for block in prompt.one_or_many().into_iter().filter(|block| !block.is_null()) {
        let mut members = block.object().unwrap_or_default();
        if json::parse(block.text).is_ok_and(|block| content::is_image(&block)) {
            left_out.add("images in the system prompt");
        } else if let Some(text) = members.take_text("text") {
            texts.push(text);
            members.take("type");
            left_out.add_keys(&members, "the system prompt");
        } else {
            texts.push(block.string().unwrap_or_else(|| block.compact()));
        }
    }
    if json::has_lone_surrogate(prompt.text) {
        left_out.add_lone_surrogates("system_prompt");
    }
    chat.session.set("system_prompt", Some(texts.join("\n")).filter(|text| !text.is_empty()));
    Ok(())
}
