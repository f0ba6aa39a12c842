//! Converts Anthropic content blocks, from its API or from Claude Code's logs, to OpenAI-format messages.

use serde_json::Value;

use super::source::{Json, Object};
use super::turn::{Part, Turn, quoted};

/// Whether the content has a block that exists only in Anthropic's format.
pub(super) fn has_own_blocks(content: &Value) -> bool {
    content.as_array().into_iter().flatten().any(|block| {
        let kind = block["type"].as_str().unwrap_or_default();
        ["tool_use", "tool_result", "thinking"].iter().any(|ending| kind.ends_with(ending))
            || block["source"].is_object()
    })
}

/// Adds a message's blocks to `turns`, starting in the turn at `open` if there is one. Each tool result becomes a
/// turn of its own. Returns the turn that further blocks of this message would go to.
pub(super) fn add(
    turns: &mut Vec<Turn>,
    mut open: Option<usize>,
    role: &str,
    mut message: Object<'_>,
    time: Option<f64>,
) -> Option<usize> {
    let mut own_turn = open;
    let mut first_result = None;
    let open_turn = |turns: &mut Vec<Turn>| {
        turns.push(Turn::new(role, time));
        turns.len() - 1
    };
    for block in message.take("content").map(Json::one_or_many).unwrap_or_default() {
        let members = block.object().unwrap_or_default();
        let kind = members.text("type").unwrap_or_default();
        if kind.ends_with("tool_result") {
            first_result.get_or_insert(turns.len());
            turns.push(result(members, time));
            open = None;
        } else {
            let at = *open.get_or_insert_with(|| open_turn(turns));
            own_turn.get_or_insert(at);
            add_block(&mut turns[at], &kind, block, members);
        }
    }
    let holder = own_turn.or(first_result).unwrap_or_else(|| *open.insert(open_turn(turns)));
    if let Some(reason) = message.take_text("stop_reason") {
        let reason = match reason.as_str() {
            "end_turn" | "stop_sequence" => "stop",
            "tool_use" => "tool_calls",
            "max_tokens" => "length",
            other => other,
        };
        turns[open.unwrap_or(holder)].finish_reason = Some(reason.to_owned());
    }
    turns[holder].keep_keys(&message);
    open
}

/// Removes the block's `type` if it is `usual`, so that only an unusual type is kept among the extras.
fn take_type(block: &mut Object<'_>, usual: &str) {
    block.take_if("type", |kind| kind.string().as_deref() == Some(usual));
}

fn result(mut block: Object<'_>, time: Option<f64>) -> Turn {
    let mut result = Turn::result(block.take("tool_use_id"), time);
    let is_error = block.take_if("is_error", |flag| matches!(flag.text, "true" | "false"));
    result.is_error = is_error.is_some_and(|flag| flag.text == "true");
    for part in block.take("content").map(Json::one_or_many).unwrap_or_default() {
        add_part(&mut result, part, part.object().unwrap_or_default());
    }
    take_type(&mut block, "tool_result");
    result.keep_extras(&block);
    result
}

fn add_block(turn: &mut Turn, kind: &str, block: Json<'_>, mut members: Object<'_>) {
    if matches!(kind, "thinking" | "redacted_thinking") {
        if let Some(text) = members.take_string("thinking").filter(|text| text.text != "\"\"") {
            turn.reasoning.push(text.text.to_owned());
        }
        turn.sealed_reasoning.push(("reasoning_details", block.text.to_owned()));
    } else if kind.ends_with("tool_use") {
        let [name, input] = ["name", "input"].map(|key| members.take(key).map_or("null".to_owned(), Json::compact));
        turn.call(members.take("id"), &name, &quoted(&input));
        take_type(&mut members, "tool_use");
        turn.keep_extras(&members);
    } else {
        add_part(turn, block, members);
    }
}

/// Adds a content part. Text and images are converted to OpenAI's format; any other block is kept as JSON text.
fn add_part(turn: &mut Turn, block: Json<'_>, mut members: Object<'_>) {
    let kind = members.text("type").unwrap_or_default();
    let mut source = members.get("source").filter(|_| kind == "image").and_then(Json::object).unwrap_or_default();
    if let Some(text) = members.take_string("text") {
        turn.say(text);
        take_type(&mut members, "text");
        turn.keep_extras(&members);
    } else if let Some(url) = take_url(&mut source) {
        turn.show(&url);
        members.take("source");
        for mut rest in [members, source] {
            rest.take("type");
            turn.keep_extras(&rest);
        }
    } else if kind == "image_url" {
        turn.parts.push(Part::Object(block.text.to_owned()));
    } else {
        turn.say(block);
    }
}

fn take_url(source: &mut Object<'_>) -> Option<String> {
    if ["media_type", "data"].iter().all(|key| source.get(key).is_some_and(Json::is_string)) {
        return Some(format!("data:{};base64,{}", source.take_text("media_type")?, source.take_text("data")?));
    }
    source.take_text("url")
}
