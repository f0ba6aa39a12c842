//! Anthropic's content blocks, as its API and Claude Code's logs have them.

use serde_json::Value;

use super::LeftOut;
use super::chat::Turn;

/// Whether a message has a block that OpenAI's shape does not know.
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
    message: &Value,
    time: Option<f64>,
    left_out: &mut LeftOut,
) -> Option<usize> {
    let (role, content) = (message["role"].as_str().unwrap_or("user"), &message["content"]);
    for block in content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice) {
        if block["type"].as_str().is_some_and(|kind| kind.ends_with("tool_result")) {
            let mut result = Turn::result(&block["tool_use_id"], time);
            result.is_error = block["is_error"] == true;
            let body = &block["content"];
            let blocks = body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice);
            blocks.iter().for_each(|block| add_part(&mut result, block, left_out));
            turns.push(result);
            open = None;
            continue;
        }
        let at = *open.get_or_insert_with(|| {
            turns.push(Turn::new(role, time));
            turns.len() - 1
        });
        add_block(&mut turns[at], block, left_out);
    }
    if let Some((at, reason)) = open.zip(message["stop_reason"].as_str()) {
        let reason = match reason {
            "end_turn" | "stop_sequence" => "stop",
            "tool_use" => "tool_calls",
            "max_tokens" => "length",
            other => other,
        };
        turns[at].finish_reason = Some(reason.to_owned());
    }
    open
}

fn add_block(turn: &mut Turn, block: &Value, left_out: &mut LeftOut) {
    match block["type"].as_str().unwrap_or_default() {
        "thinking" | "redacted_thinking" => {
            turn.reasoning.extend(block["thinking"].as_str().filter(|text| !text.is_empty()).map(str::to_owned));
            turn.sealed_reasoning.push(("reasoning_details", block.clone()));
        }
        kind if kind.ends_with("tool_use") => turn.call(&block["id"], &block["name"], block["input"].to_string()),
        _ => add_part(turn, block, left_out),
    }
}

/// Text and images take OpenAI's shape. Any other block is kept as its JSON.
fn add_part(turn: &mut Turn, block: &Value, left_out: &mut LeftOut) {
    let source = |key: &str| block["source"][key].as_str().filter(|_| block["type"] == "image");
    if let Some(text) = block.as_str().or(block["text"].as_str()) {
        turn.say(text);
        if block["citations"].as_array().is_some_and(|citations| !citations.is_empty()) {
            left_out.add("lists of citations");
        }
    } else if let Some((kind, data)) = source("media_type").zip(source("data")) {
        turn.show(&format!("data:{kind};base64,{data}"));
    } else if let Some(url) = source("url") {
        turn.show(url);
    } else if !block.is_null() {
        turn.say(&block.to_string());
    }
}
