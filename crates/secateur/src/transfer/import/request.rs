//! A list of OpenAI or Anthropic messages, alone or in the body of a request.

use serde_json::Value;

use super::chat::{self, Chat, Stamped};
use super::source::{Json, Object};
use super::{Format, Incoming, LeftOut, anthropic};
use crate::error::{Error, Result};
use crate::message::{Message, content};
use crate::store::cell::Cell;

/// These are known in any letter case. Any other role is kept as it is.
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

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
    for (key, value) in body.iter().flat_map(|body| &body.0) {
        match key.as_str() {
            "messages" => {}
            "model" => chat.note("model", &value.parse()?),
            "system" => chat.note("system_prompt", &content::text(&value.parse()?).into()),
            _ => left_out.add(format!("{key:?} settings of the request")),
        }
    }
    let has_prompt = body.is_some_and(|body| body.has("system"));
    let is_openai = messages.iter().any(|message| message.is_tool_result() || !message.tool_calls().is_empty());
    if !is_openai && (has_prompt || messages.iter().any(|message| anthropic::has_own_blocks(message.content()))) {
        for message in messages.into_iter().map(|message| Value::Object(message.fields)) {
            anthropic::add(&mut chat.turns, None, &message, chat::time_in(&message, left_out), left_out);
        }
        return Ok(chat.finish("anthropic", left_out)?.map(|incoming| (Format::Anthropic, incoming)));
    }
    let stamped = |message: Message| {
        let time = message.text_at("timestamp").and_then(chat::seconds);
        Stamped(message, vec![("timestamp", time.map_or(Cell::Null, Cell::Real))])
    };
    let messages = messages.into_iter().map(stamped).collect();
    Ok(chat::incoming(chat.session, "openai", messages).map(|incoming| (Format::Openai, incoming)))
}
