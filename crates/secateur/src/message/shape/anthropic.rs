//! Splitting a message of Anthropic's Messages API into rows.

use serde_json::{Value, json};

use super::note::Part;
use crate::message::Message;

fn blocks(message: &Message) -> &[Value] {
    message.content().as_array().map_or(&[], Vec::as_slice)
}

fn is_result(block: &Value) -> bool {
    block["type"] == "tool_result" && block["tool_use_id"].is_string()
}

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use" && block["id"].is_string()
}

fn is_thought(block: &Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}

/// Whether the message has blocks that a chat message has another place for. Text and images alone need no splitting.
pub(super) fn has_own_blocks(message: &Message) -> bool {
    let has_any = |is_wanted: fn(&Value) -> bool| blocks(message).iter().any(is_wanted);
    match message.role() {
        "user" => has_any(is_result),
        "assistant" => (has_any(is_call) || has_any(is_thought)) && message.tool_calls().is_empty(),
        _ => false,
    }
}

/// One row for an assistant's message. For a user's, one for each result and one for each run of other blocks.
pub(super) fn parts(message: &Message) -> Vec<Part> {
    let with_blocks = |blocks: &[Value]| -> Value {
        let member = |(key, value): (&String, &Value)| {
            (key.clone(), if key == "content" { blocks.into() } else { value.clone() })
        };
        Value::Object(message.fields.iter().map(member).collect())
    };
    if message.role() == "assistant" {
        return vec![assistant(blocks(message), with_blocks(blocks(message)))];
    }
    let part = |run: &[Value]| {
        let (mut part, body) = match is_result(&run[0]) {
            true => (Part::result_of(&run[0]["tool_use_id"], with_blocks(run)), "/content/0/content"),
            false => (Part::new("user", with_blocks(run)), "/content"),
        };
        part.move_to_body(body);
        part
    };
    blocks(message).chunk_by(|one, next| !is_result(one) && !is_result(next)).map(part).collect()
}

fn assistant(blocks: &[Value], message: Value) -> Part {
    let mut part = Part::new("assistant", message);
    let shown_count = blocks.iter().filter(|block| !is_call(block) && !is_thought(block)).count();
    for (at, block) in blocks.iter().enumerate() {
        let place = format!("/content/{at}");
        if is_call(block) {
            part.move_to_call(&format!("{place}/input"), &block["id"], &block["name"]);
        } else if is_thought(block) {
            part.move_to_list(&place, "reasoning_details");
        } else if shown_count == 1 && block["text"].is_string() {
            part.move_to_body(&format!("{place}/text"));
        } else {
            part.move_to_list(&place, "content");
        }
    }
    part
}

/// The block for a row of a user's message whose note no longer fits it.
pub(super) fn block_for(row: &Message) -> Value {
    match row.tool_call_id() {
        Some(call_id) => json!({"type": "tool_result", "tool_use_id": call_id, "content": row.text()}),
        None => json!({"type": "text", "text": row.text()}),
    }
}
