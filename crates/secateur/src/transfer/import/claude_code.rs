//! Importing a Claude Code log, which has one record for each content block, mixed with records that are not messages.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::chat::{Chat, take_time};
use super::source::{Json, Object};
use super::{Incoming, LeftOut, anthropic};
use crate::error::{Error, Result};
use crate::hermes::cell::Cell;
use crate::hermes::limits::MAX_TITLE_CHARS;

const USAGE: [(&str, &str); 4] = [
    ("input_tokens", "input_tokens"),
    ("output_tokens", "output_tokens"),
    ("cache_read_tokens", "cache_read_input_tokens"),
    ("cache_write_tokens", "cache_creation_input_tokens"),
];

#[derive(Default)]
pub(super) struct Log {
    /// The last session id in the log. A resumed log begins with records that have the earlier session's id.
    session_id: Option<String>,
    /// The main conversation under `None`, and each subagent's under its id.
    threads: BTreeMap<Option<String>, Thread>,
    /// The title, and whether the user set it. A user's title wins over generated ones; otherwise the latest wins.
    title: Option<(bool, String)>,
    seen: HashSet<blake3::Hash>,
}

#[derive(Default)]
struct Thread {
    chat: Chat,
    /// By API message id: the turn that its next block is added to, and its latest token usage.
    answers: HashMap<String, (Option<usize>, [i64; USAGE.len()])>,
}

impl Log {
    pub(super) fn add(&mut self, mut record: Object<'_>, left_out: &mut LeftOut) -> Result<()> {
        let kind = record.take_text("type").unwrap_or_else(|| "untyped".to_owned());
        if matches!(kind.as_str(), "user" | "assistant") {
            return self.add_message(record, left_out);
        }
        let own = record.take_text("customTitle");
        let is_own = own.is_some();
        match own.or_else(|| record.take_text("summary")).or_else(|| record.take_text("aiTitle")) {
            Some(title) if is_own || self.title.as_ref().is_none_or(|(is_own, _)| !is_own) => {
                let cut: String = title.chars().take(MAX_TITLE_CHARS).collect();
                if cut != title {
                    left_out.add(format!("ends of titles over {MAX_TITLE_CHARS} characters"));
                }
                if self.title.as_ref().is_some_and(|(_, earlier)| *earlier != cut) {
                    left_out.add("earlier titles");
                }
                self.title = Some((is_own, cut));
                record.take("sessionId");
                left_out.add_keys(&record, "records");
            }
            _ => left_out.add(format!("{kind:?} records")),
        }
        Ok(())
    }

    fn add_message(&mut self, mut record: Object<'_>, left_out: &mut LeftOut) -> Result<()> {
        let mut message = record.take_object("message");
        let role = message.take_text("role");
        let role = role.ok_or_else(|| Error::invalid("the record has no \"message\" with a \"role\""))?;
        if let Some(uuid) = record.take_text("uuid") {
            let content = message.get("content").map(Json::compact).unwrap_or_default();
            if !self.seen.insert(blake3::hash([uuid, content].concat().as_bytes())) {
                left_out.add("repeated records");
                return Ok(());
            }
        }
        self.session_id = record.take_text("sessionId").or(self.session_id.take());
        let is_subagent = record.take("isSidechain").is_some_and(|flag| flag.text == "true");
        let agent = is_subagent.then(|| record.take_text("agentId").unwrap_or_else(|| "side".to_owned()));
        let Thread { chat, answers } = self.threads.entry(agent).or_default();
        chat.note("cwd", record.take_string("cwd"), left_out);
        chat.note("git_branch", record.take_string("gitBranch"), left_out);
        chat.note("model", message.take_string("model").filter(|model| model.text != "\"<synthetic>\""), left_out);
        let time = take_time(&mut record, left_out);
        left_out.add_keys(&record, "records");

        let id = message.take_text("id");
        let mut usage = message.take_object("usage");
        let tokens = USAGE.map(|(_, key)| usage.take_integer(key).unwrap_or(0));
        left_out.add_keys(&usage, "token counts");
        message.take_if("type", |kind| kind.text == "\"message\"");
        message.0.retain(|(_, value)| !value.is_null());
        let open = id.as_ref().and_then(|id| answers.get(id)?.0);
        let open = anthropic::add(&mut chat.turns, open, &role, message, time);
        if id.is_some() || role == "assistant" {
            answers.insert(id.unwrap_or_else(|| format!("#{}", answers.len())), (open, tokens));
        }
        Ok(())
    }

    pub(super) fn finish(self, left_out: &mut LeftOut) -> Result<Vec<Incoming<'static>>> {
        let (mut sessions, id) = (Vec::new(), self.session_id.filter(|id| !id.is_empty()));
        for (agent, Thread { mut chat, answers }) in self.threads {
            for (at, (column, _)) in USAGE.iter().enumerate() {
                let total = answers.values().fold(0, |total: i64, (_, usage)| total.saturating_add(usage[at]));
                chat.session.set(column, Cell::Integer(total));
            }
            if let Some(agent) = agent {
                chat.session.set("id", id.as_ref().map(|id| format!("{id}_agent-{agent}")));
                chat.session.set("parent_session_id", id.clone());
            } else {
                chat.session.set("id", id.clone());
                chat.session.set("title", self.title.clone().map(|(_, title)| title));
            }
            sessions.extend(chat.finish("claude-code", left_out)?);
        }
        Ok(sessions)
    }
}
