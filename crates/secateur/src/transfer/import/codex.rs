//! Importing a Codex log, which has items of OpenAI's Responses API, mixed with events that repeat them for display.

use super::chat::{Chat, take_time};
use super::source::{Json, Object};
use super::turn::{Turn, quoted};
use super::{Incoming, LeftOut};
use crate::error::{Error, Result};
use crate::hermes::cell::Cell;

#[derive(Default)]
pub(super) struct Log(Chat);

impl Log {
    pub(super) fn add(&mut self, mut record: Object<'_>, left_out: &mut LeftOut) -> Result<()> {
        let time = take_time(&mut record, left_out);
        let kind = record.text("type");
        let is_bare = record.get("payload").is_none_or(Json::is_null);
        let mut payload = record.take_object("payload");
        match kind.as_deref() {
            Some("session_meta") => self.describe(payload, left_out),
            Some("turn_context") => {
                self.0.note("model", payload.take_string("model"), left_out);
                left_out.add_keys(&payload, "turn settings");
            }
            Some("response_item") => self.add_item(payload, time, left_out)?,
            Some("event_msg") if payload.text("type").as_deref() == Some("token_count") => {
                self.count(payload, left_out)
            }
            Some("compacted") if payload.text("message").is_some_and(|summary| !summary.is_empty()) => {
                self.push(Turn::new("user", time), payload.take("message"));
                left_out.add_keys(&payload, "compactions");
            }
            // Early logs have no envelopes: a bare header, then bare items.
            None if record.text("id").is_some() => self.describe(std::mem::take(&mut record), left_out),
            Some(_) if is_bare => return self.add_item(record, time, left_out),
            kind => {
                left_out.add(format!("{:?} records", kind.unwrap_or("untyped")));
                return Ok(());
            }
        }
        record.take("type");
        left_out.add_keys(&record, "records");
        Ok(())
    }

    fn describe(&mut self, mut meta: Object<'_>, left_out: &mut LeftOut) {
        let mut git = meta.take_object("git");
        let mut instructions = meta.take_object("base_instructions");
        let columns = [
            ("id", meta.take_string("id")),
            ("parent_session_id", meta.take_string("parent_thread_id")),
            ("cwd", meta.take_string("cwd")),
            ("git_branch", git.take_string("branch")),
            ("billing_provider", meta.take_string("model_provider")),
            ("system_prompt", instructions.take_string("text")),
            ("system_prompt", meta.take_string("instructions")),
        ];
        columns.into_iter().for_each(|(column, value)| self.0.note(column, value, left_out));
        [meta, git, instructions].iter().for_each(|rest| left_out.add_keys(rest, "the session's header"));
    }

    /// Records token usage. Codex includes cached tokens in the input count, but Hermes counts them separately.
    fn count(&mut self, mut event: Object<'_>, left_out: &mut LeftOut) {
        event.take("type");
        let mut info = event.take_object("info");
        let mut total = info.take_object("total_token_usage");
        if !total.0.is_empty() {
            let [input, cached, output, reasoning] =
                ["input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens"]
                    .map(|key| total.take_integer(key).unwrap_or(0));
            let columns = [
                ("input_tokens", input.saturating_sub(cached)),
                ("cache_read_tokens", cached),
                ("output_tokens", output),
                ("reasoning_tokens", reasoning),
            ];
            columns.into_iter().for_each(|(column, count)| self.0.session.set(column, Cell::Integer(count)));
        }
        [event, info, total].iter().for_each(|rest| left_out.add_keys(rest, "token counts"));
    }

    fn add_item(&mut self, mut item: Object<'_>, time: Option<f64>, left_out: &mut LeftOut) -> Result<()> {
        let kind = item.text("type").unwrap_or_else(|| "untyped".to_owned());
        if kind == "reasoning" {
            self.add_reasoning(item, time, left_out);
            return Ok(());
        }
        item.take("type");
        let turn = match kind.as_str() {
            "message" => self.add_message(&mut item, time)?,
            "function_call" | "custom_tool_call" | "local_shell_call" => self.add_call(&kind, &mut item, time),
            "function_call_output" | "custom_tool_call_output" => {
                self.push(Turn::result(item.take("call_id"), time), item.take("output"))
            }
            _ => {
                left_out.add(format!("{kind:?} items"));
                return Ok(());
            }
        };
        turn.keep_extras(&item);
        Ok(())
    }

    fn add_message(&mut self, item: &mut Object<'_>, time: Option<f64>) -> Result<&mut Turn> {
        let role = item.text("role").ok_or_else(|| Error::invalid("the message has no \"role\""))?;
        let content = item.take("content");
        if role == "developer" {
            // Hermes calls this role `system`. The original role is kept among the item's extras.
            return Ok(self.push(Turn::new("system", time), content));
        }
        item.take("role");
        if role != "assistant" {
            return Ok(self.push(Turn::new(&role, time), content));
        }
        let turn = self.answer(time, has_only_thought);
        add_parts(turn, content);
        Ok(turn)
    }

    fn add_call(&mut self, kind: &str, item: &mut Object<'_>, time: Option<f64>) -> &mut Turn {
        let mut take = |key| item.take(key).map_or_else(|| "null".to_owned(), Json::compact);
        let (name, arguments) = match kind {
            "local_shell_call" => (quoted("local_shell"), quoted(&take("action"))),
            "custom_tool_call" => (take("name"), quoted(&format!(r#"{{"input":{}}}"#, take("input")))),
            _ => match take("arguments") {
                string if string.starts_with('"') => (take("name"), string),
                other => (take("name"), quoted(&other)),
            },
        };
        let turn = self.answer(time, |_| true);
        turn.call(item.take("call_id"), &name, &arguments);
        turn
    }

    fn add_reasoning(&mut self, item: Object<'_>, time: Option<f64>, left_out: &mut LeftOut) {
        let parts = ["summary", "content"].into_iter().filter_map(|key| item.get(key)?.items()).flatten();
        let texts: Vec<_> =
            parts.filter_map(|part| Some(part.object()?.take_string("text")?.text.to_owned())).collect();
        let is_sealed = item.get("encrypted_content").is_some_and(Json::is_string);
        if texts.is_empty() && !is_sealed {
            return left_out.add("empty reasoning items");
        }
        let turn = self.answer(time, has_only_thought);
        turn.reasoning.extend(texts);
        if is_sealed {
            turn.sealed_reasoning.push(("codex_reasoning_items", item.to_json()));
        } else {
            turn.keep_extras(&item);
        }
    }

    /// The last turn if it is the assistant's and `goes_on` accepts it, or else a new assistant turn.
    fn answer(&mut self, time: Option<f64>, goes_on: fn(&Turn) -> bool) -> &mut Turn {
        let turns = &mut self.0.turns;
        if !turns.last().is_some_and(|turn| turn.role == "assistant" && goes_on(turn)) {
            turns.push(Turn::new("assistant", time));
        }
        let last = turns.len() - 1;
        &mut turns[last]
    }

    fn push(&mut self, mut turn: Turn, content: Option<Json<'_>>) -> &mut Turn {
        add_parts(&mut turn, content);
        self.0.turns.push_mut(turn)
    }

    pub(super) fn finish(self, left_out: &mut LeftOut) -> Result<Option<Incoming<'static>>> {
        self.0.finish("codex", left_out)
    }
}

fn has_only_thought(turn: &Turn) -> bool {
    turn.parts.is_empty() && turn.calls.is_empty()
}

fn add_parts(turn: &mut Turn, content: Option<Json<'_>>) {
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
}
