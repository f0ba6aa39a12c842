//! A Codex log: the items of OpenAI's Responses API, among events that repeat them for display.

use serde_json::{Value, json};

use super::chat::{Chat, Turn, time_in};
use super::{Incoming, LeftOut};
use crate::error::{Error, Result};
use crate::store::cell::Cell;

#[derive(Default)]
pub(super) struct Log(Chat);

impl Log {
    pub(super) fn add(&mut self, record: &Value, left_out: &mut LeftOut) -> Result<()> {
        let (payload, time) = (&record["payload"], time_in(record, left_out));
        match record["type"].as_str() {
            Some("session_meta") => self.describe(payload),
            Some("turn_context") => self.0.note("model", &payload["model"]),
            Some("response_item") => self.add_item(payload, time, left_out)?,
            Some("event_msg") if payload["type"] == "token_count" => self.count(&payload["info"]["total_token_usage"]),
            Some("compacted") if payload["message"].as_str().is_some_and(|summary| !summary.is_empty()) => {
                self.push(Turn::new("user", time), &payload["message"]);
            }
            // Early logs have no envelopes: a bare header, then bare items.
            None if record["id"].is_string() => self.describe(record),
            Some(_) if payload.is_null() => self.add_item(record, time, left_out)?,
            kind => left_out.add(format!("{:?} records", kind.unwrap_or("untyped"))),
        }
        Ok(())
    }

    fn describe(&mut self, meta: &Value) {
        let columns = [
            ("id", &meta["id"]),
            ("parent_session_id", &meta["parent_thread_id"]),
            ("cwd", &meta["cwd"]),
            ("git_branch", &meta["git"]["branch"]),
            ("billing_provider", &meta["model_provider"]),
            ("system_prompt", &meta["base_instructions"]["text"]),
            ("system_prompt", &meta["instructions"]),
        ];
        columns.into_iter().for_each(|(column, value)| self.0.note(column, value));
    }

    /// Codex counts cached tokens among the input, and Hermes beside it.
    fn count(&mut self, total: &Value) {
        let tokens = |key: &str| total[key].as_i64().unwrap_or(0);
        let columns = [
            ("input_tokens", tokens("input_tokens").saturating_sub(tokens("cached_input_tokens"))),
            ("cache_read_tokens", tokens("cached_input_tokens")),
            ("output_tokens", tokens("output_tokens")),
            ("reasoning_tokens", tokens("reasoning_output_tokens")),
        ];
        for (column, count) in columns.into_iter().filter(|_| total.is_object()) {
            self.0.session.set(column, Cell::Integer(count));
        }
    }

    fn add_item(&mut self, item: &Value, time: Option<f64>, left_out: &mut LeftOut) -> Result<()> {
        let (id, name) = (&item["call_id"], &item["name"]);
        match item["type"].as_str().unwrap_or("untyped") {
            "message" => match item["role"].as_str().ok_or_else(|| Error::invalid("the message has no \"role\""))? {
                "assistant" => add_parts(self.answer(time, has_only_thought), &item["content"]),
                "developer" => self.push(Turn::new("system", time), &item["content"]),
                role => self.push(Turn::new(role, time), &item["content"]),
            },
            "reasoning" => self.add_reasoning(item, time, left_out),
            "function_call" => {
                let arguments = item["arguments"].as_str().map_or_else(|| item["arguments"].to_string(), str::to_owned);
                self.answer(time, |_| true).call(id, name, arguments);
            }
            "custom_tool_call" => {
                self.answer(time, |_| true).call(id, name, json!({"input": item["input"]}).to_string())
            }
            "local_shell_call" => {
                self.answer(time, |_| true).call(id, &"local_shell".into(), item["action"].to_string())
            }
            "function_call_output" | "custom_tool_call_output" => self.push(Turn::result(id, time), &item["output"]),
            kind => left_out.add(format!("{kind:?} items")),
        }
        Ok(())
    }

    fn add_reasoning(&mut self, item: &Value, time: Option<f64>, left_out: &mut LeftOut) {
        let parts = ["summary", "content"].into_iter().filter_map(|key| item[key].as_array()).flatten();
        let texts: Vec<_> = parts.filter_map(|part| part["text"].as_str()).map(str::to_owned).collect();
        let sealed = item["encrypted_content"].is_string().then(|| ("codex_reasoning_items", item.clone()));
        if texts.is_empty() && sealed.is_none() {
            return left_out.add("empty reasoning items");
        }
        let turn = self.answer(time, has_only_thought);
        turn.reasoning.extend(texts);
        turn.sealed_reasoning.extend(sealed);
    }

    /// The assistant's turn in progress if it `goes_on`, or else a new one.
    fn answer(&mut self, time: Option<f64>, goes_on: fn(&Turn) -> bool) -> &mut Turn {
        let turns = &mut self.0.turns;
        if !turns.last().is_some_and(|turn| turn.role == "assistant" && goes_on(turn)) {
            turns.push(Turn::new("assistant", time));
        }
        let last = turns.len() - 1;
        &mut turns[last]
    }

    fn push(&mut self, mut turn: Turn, content: &Value) {
        add_parts(&mut turn, content);
        self.0.turns.push(turn);
    }

    pub(super) fn finish(self, left_out: &mut LeftOut) -> Result<Option<Incoming<'static>>> {
        self.0.finish("codex", left_out)
    }
}

fn has_only_thought(turn: &Turn) -> bool {
    turn.parts.is_empty() && turn.calls.is_empty()
}

fn add_parts(turn: &mut Turn, content: &Value) {
    for part in content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice) {
        match (part.as_str().or(part["text"].as_str()), part["image_url"].as_str()) {
            (Some(text), _) => turn.say(text),
            (None, Some(url)) => turn.show(url),
            (None, None) if part.is_null() => {}
            (None, None) => turn.say(&part.to_string()),
        }
    }
}
