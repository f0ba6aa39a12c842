//! Converting items of OpenAI's Responses API to turns. An answer's reasoning, text and calls are one turn.

use crate::error::{Error, Result};
use crate::hermes::row::RowState;
use crate::transfer::import::LeftOut;
use crate::transfer::import::source::{Json, Object};
use crate::transfer::import::turn::{Turn, quoted};

pub(super) fn add(
    turns: &mut Vec<Turn>,
    mut item: Object<'_>,
    time: Option<f64>,
    left_out: &mut LeftOut,
) -> Result<()> {
    let kind = item.text("type").unwrap_or_else(|| "untyped".to_owned());
    if kind == "reasoning" {
        add_reasoning(turns, item, time, left_out);
        return Ok(());
    }
    item.take("type");
    let turn = match kind.as_str() {
        "message" => add_message(turns, &mut item, time)?,
        "function_call" | "custom_tool_call" | "local_shell_call" => add_call(turns, &kind, &mut item, time),
        "function_call_output" | "custom_tool_call_output" => {
            with_parts(turns.push_mut(Turn::result(item.take("call_id"), time)), item.take("output"))
        }
        _ => {
            left_out.add(format!("{kind:?} items"));
            return Ok(());
        }
    };
    turn.keep_extras(&item);
    Ok(())
}

fn add_message<'t>(turns: &'t mut Vec<Turn>, item: &mut Object<'_>, time: Option<f64>) -> Result<&'t mut Turn> {
    let role = item.text("role").ok_or_else(|| Error::invalid("the message has no \"role\""))?;
    let content = item.take("content");
    if role == "developer" {
        // Hermes calls this role `system`. The original role is kept among the item's extras.
        return Ok(with_parts(turns.push_mut(Turn::new("system", time)), content));
    }
    item.take("role");
    let turn = match role.as_str() {
        "assistant" => answer(turns, time, has_only_thought),
        _ => turns.push_mut(Turn::new(&role, time)),
    };
    Ok(with_parts(turn, content))
}

fn add_call<'t>(turns: &'t mut Vec<Turn>, kind: &str, item: &mut Object<'_>, time: Option<f64>) -> &'t mut Turn {
    let mut take = |key| item.take(key).map_or_else(|| "null".to_owned(), Json::compact);
    let (name, arguments) = match kind {
        "local_shell_call" => (quoted("local_shell"), quoted(&take("action"))),
        "custom_tool_call" => (take("name"), quoted(&format!(r#"{{"input":{}}}"#, take("input")))),
        _ => match take("arguments") {
            string if string.starts_with('"') => (take("name"), string),
            other => (take("name"), quoted(&other)),
        },
    };
    let turn = answer(turns, time, |_| true);
    turn.call(item.take("call_id"), &name, &arguments);
    turn
}

fn add_reasoning(turns: &mut Vec<Turn>, item: Object<'_>, time: Option<f64>, left_out: &mut LeftOut) {
    let parts = ["summary", "content"].into_iter().filter_map(|key| item.get(key)?.items()).flatten();
    let texts: Vec<_> = parts.filter_map(|part| Some(part.object()?.take_string("text")?.text.to_owned())).collect();
    let is_sealed = item.get("encrypted_content").is_some_and(Json::is_string);
    if texts.is_empty() && !is_sealed {
        return left_out.add("empty reasoning items");
    }
    let turn = answer(turns, time, has_only_thought);
    turn.reasoning.extend(texts);
    if is_sealed {
        turn.sealed_reasoning.push(("codex_reasoning_items", item.to_json()));
    } else {
        turn.keep_extras(&item);
    }
}

/// The last turn if it is the assistant's and `goes_on` accepts it, or else a new assistant turn.
fn answer(turns: &mut Vec<Turn>, time: Option<f64>, goes_on: fn(&Turn) -> bool) -> &mut Turn {
    if !turns.last().is_some_and(|turn| turn.role == "assistant" && turn.state == RowState::Live && goes_on(turn)) {
        turns.push(Turn::new("assistant", time));
    }
    let last = turns.len() - 1;
    &mut turns[last]
}

fn has_only_thought(turn: &Turn) -> bool {
    turn.parts.is_empty() && turn.calls.is_empty()
}

fn with_parts<'t>(turn: &'t mut Turn, content: Option<Json<'_>>) -> &'t mut Turn {
    for part in content.map(Json::one_or_many).unwrap_or_default() {
        let mut members = part.object().unwrap_or_default();
        if let Some(text) = members.take_string("text") {
            turn.say(text);
        } else if let Some(url) = members.take_text("image_url") {
            turn.show(&url);
        } else {
            turn.say(part);
            continue;
        }
        let is_usual = |kind: String| matches!(kind.as_str(), "text" | "input_text" | "output_text" | "input_image");
        members.take_if("type", |kind| kind.string().is_some_and(is_usual));
        turn.keep_extras(&members);
    }
    turn
}
