//! Turning an item of OpenAI's Responses API into a row. Items with a role are chat messages already.

use serde_json::{Value, json};

use super::note::Part;
use crate::message::Message;

/// The kinds of item without a role whose names end in neither `_call` nor `_output`.
const OTHER_KINDS: [&str; 6] =
    ["reasoning", "compaction", "item_reference", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"];

/// The kinds of output that may be text or a list, so that a stub can replace a list.
const TEXT_OR_LIST: [&str; 2] = ["function_call_output", "custom_tool_call_output"];

fn kind(message: &Message) -> &str {
    message.fields.get("type").and_then(Value::as_str).unwrap_or_default()
}

pub(in crate::message) fn is_item(message: &Message) -> bool {
    let is_known = |kind: &str| kind.ends_with("_call") || kind.ends_with("_output") || OTHER_KINDS.contains(&kind);
    !message.fields.contains_key("role") && is_known(kind(message))
}

pub(super) fn part(message: &Message) -> Part {
    let kind = kind(message);
    let item = Value::Object(message.fields.clone());
    // The output of a local shell call names its call as `id`.
    let call_id = message.fields.get("call_id").or(message.fields.get("id").filter(|_| kind.ends_with("_output")));
    match call_id.filter(|id| id.is_string()) {
        Some(call_id) if kind.ends_with("_output") => {
            let takes_stub = item["output"].is_string() || TEXT_OR_LIST.contains(&kind);
            let commands =
                item["output"].as_array().filter(|_| kind == "shell_call_output").map_or(&[][..], Vec::as_slice);
            let is_one_stream = matches!(commands, [only] if only["stdout"].is_string() && only["stderr"] == "");
            let outcome = outcome_of(commands);
            let mut part = Part::result_of(call_id, item);
            if takes_stub {
                part.move_to_body("/output");
            } else if is_one_stream {
                part.move_to_body("/output/0/stdout");
            } else if let Some(outcome) = outcome {
                part.move_list_to_body(
                    "/output",
                    json!([{"stdout": null, "stderr": "", "outcome": outcome}]),
                    "/0/stdout",
                );
            }
            part
        }
        Some(call_id) => {
            let name = message.fields.get("name").cloned().unwrap_or_else(|| kind.into());
            let mut part = Part::new("assistant", item);
            let places = ["/arguments", "/input", "/action", "/operation"];
            let arguments = places.into_iter().find(|place| part.given(place).is_some()).unwrap_or(places[0]);
            part.move_to_call(arguments, call_id, &name);
            part
        }
        None => {
            let mut part = Part::new("assistant", item);
            match kind {
                "reasoning" | "compaction" => part.move_to_list("", "codex_reasoning_items"),
                // Its result is an image, which as a body would be counted and searched as text.
                "image_generation_call" => {}
                _ => part.move_to_list("", "content"),
            }
            part
        }
    }
}

/// How a shell call ended: as the first of its commands that failed, or else as the last.
fn outcome_of(commands: &[Value]) -> Option<Value> {
    let outcomes = || commands.iter().filter_map(|command| command.get("outcome"));
    outcomes().find(|outcome| outcome["exit_code"] != 0).or(outcomes().next_back()).cloned()
}

/// The image of a screenshot or of a generated picture, as a list of parts. It stays in the note, as no stub may
/// replace it.
pub(super) fn image_in(item: &Value) -> Option<Value> {
    let url = match item["type"].as_str()? {
        "computer_call_output" => item["output"]["image_url"].as_str()?.to_owned(),
        "image_generation_call" => {
            format!(
                "data:image/{};base64,{}",
                item["output_format"].as_str().unwrap_or("png"),
                item["result"].as_str()?
            )
        }
        _ => return None,
    };
    Some(json!([{"type": "input_image", "image_url": url}]))
}
