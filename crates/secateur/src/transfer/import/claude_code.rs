//! A Claude Code log: one record for each content block, among records that are no messages.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::chat::{Chat, time_in};
use super::{Incoming, LeftOut, anthropic};
use crate::error::{Error, Result};
use crate::store::cell::Cell;

const USAGE: [(&str, &str); 4] = [
    ("input_tokens", "input_tokens"),
    ("output_tokens", "output_tokens"),
    ("cache_read_tokens", "cache_read_input_tokens"),
    ("cache_write_tokens", "cache_creation_input_tokens"),
];

#[derive(Default)]
pub(super) struct Log {
    /// The last one named, since a resumed log begins with the records of the session that it resumes.
    session_id: Option<String>,
    /// The main conversation under `None`, and each subagent's under its id.
    threads: BTreeMap<Option<String>, Thread>,
    /// The user's own title if the flag is set, or else the latest that was written for them.
    title: Option<(bool, String)>,
    seen: HashSet<blake3::Hash>,
}

#[derive(Default)]
struct Thread {
    chat: Chat,
    /// For each API message, the turn that its next block goes to, and its latest usage.
    answers: HashMap<String, (Option<usize>, [i64; USAGE.len()])>,
}

impl Log {
    pub(super) fn add(&mut self, record: &Value, left_out: &mut LeftOut) -> Result<()> {
        let kind = record["type"].as_str().unwrap_or("untyped");
        let (own, written) =
            (record["customTitle"].as_str(), record["summary"].as_str().or(record["aiTitle"].as_str()));
        match (kind, own.or(written)) {
            ("user" | "assistant", _) => return self.add_message(record, left_out),
            (_, Some(title)) if own.is_some() || self.title.as_ref().is_none_or(|(is_own, _)| !is_own) => {
                self.title = Some((own.is_some(), title.chars().take(100).collect()));
            }
            _ => left_out.add(format!("{kind:?} records")),
        }
        Ok(())
    }

    fn add_message(&mut self, record: &Value, left_out: &mut LeftOut) -> Result<()> {
        let message = &record["message"];
        if !message["role"].is_string() {
            return Err(Error::invalid("the record has no \"message\" with a \"role\""));
        }
        if let Some(uuid) = record["uuid"].as_str()
            && !self.seen.insert(blake3::hash(format!("{uuid}{}", message["content"]).as_bytes()))
        {
            left_out.add("repeated records");
            return Ok(());
        }
        self.session_id = record["sessionId"].as_str().map(str::to_owned).or(self.session_id.take());
        let agent = (record["isSidechain"] == true).then(|| record["agentId"].as_str().unwrap_or("side").to_owned());
        let Thread { chat, answers } = self.threads.entry(agent).or_default();
        chat.note("cwd", &record["cwd"]);
        chat.note("git_branch", &record["gitBranch"]);
        if message["model"] != "<synthetic>" {
            chat.note("model", &message["model"]);
        }
        let open = message["id"].as_str().and_then(|id| answers.get(id)?.0);
        let open = anthropic::add(&mut chat.turns, open, message, time_in(record, left_out), left_out);
        if let Some(id) = message["id"].as_str() {
            answers.insert(id.to_owned(), (open, USAGE.map(|(_, key)| message["usage"][key].as_i64().unwrap_or(0))));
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
