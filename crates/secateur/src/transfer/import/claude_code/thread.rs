//! The records of one conversation in a Claude Code log: the main one, or a subagent's.

use std::collections::HashMap;

use super::queue::Queue;
use super::tree::{Compaction, Link, Tree};
use crate::error::{Error, Result};
use crate::hermes::cell::Cell;
use crate::transfer::import::chat::{Chat, take_time};
use crate::transfer::import::source::{Json, Object};
use crate::transfer::import::turn::{Part, Turn, quoted};
use crate::transfer::import::{LeftOut, anthropic};

const USAGE: [(&str, &str); 4] = [
    ("input_tokens", "input_tokens"),
    ("output_tokens", "output_tokens"),
    ("cache_read_tokens", "cache_read_input_tokens"),
    ("cache_write_tokens", "cache_creation_input_tokens"),
];

/// The kinds of attachment that come from the user. The others describe the environment, the tools and the like.
const ATTACHED_BY_USER: [&str; 5] = ["file", "directory", "pdf_reference", "mcp_resource", "selected_lines_in_ide"];

#[derive(Default)]
pub(super) struct Thread {
    chat: Chat,
    tree: Tree,
    queue: Queue,
    /// By API message id: the turn that its next block is added to.
    open_answers: HashMap<String, usize>,
    /// By API message id: its latest token usage. Each block of a message repeats it.
    usage: HashMap<String, [i64; USAGE.len()]>,
}

impl Thread {
    pub(super) fn has_record(&self, uuid: &str) -> bool {
        self.tree.has(uuid)
    }

    /// Notes that everything so far belongs to an earlier session, which has counted its usage.
    pub(super) fn mark_all_inherited(&mut self) {
        self.usage.clear();
        let own = self.chat.turns.iter_mut().rev().take_while(|turn| !turn.is_inherited);
        own.for_each(|turn| turn.is_inherited = true);
    }

    pub(super) fn add_message(&mut self, mut record: Object<'_>, is_copy: bool, left_out: &mut LeftOut) -> Result<()> {
        let mut message = record.take_object("message");
        let role = message.take_text("role");
        let role = role.ok_or_else(|| Error::invalid("the record has no \"message\" with a \"role\""))?;
        let link = Link::take(&mut record);
        if self.tree.is_repeat(&link, &message.get("content").map(Json::compact).unwrap_or_default()) {
            left_out.add("repeated records");
            return Ok(());
        }
        let chat = &mut self.chat;
        chat.note("cwd", record.take_string("cwd"), left_out);
        chat.note("git_branch", record.take_string("gitBranch"), left_out);
        chat.note("model", message.take_string("model").filter(|model| model.text != "\"<synthetic>\""), left_out);
        let time = take_time(&mut record, left_out);
        let is_sent = !record.take_flag("isApiErrorMessage");
        let is_generated = record.take_flag("isMeta");
        left_out.add_keys(&record, "records");

        let id = message.take_text("id");
        let mut usage = message.take_object("usage");
        let tokens = USAGE.map(|(_, key)| usage.take_integer(key).unwrap_or(0));
        left_out.add_keys(&usage, "token counts");
        message.take_if("type", |kind| kind.text == "\"message\"");
        message.0.retain(|(_, value)| !value.is_null());
        let continued = id.as_ref().and_then(|id| self.open_answers.remove(id));
        let first_new = chat.turns.len();
        let open = anthropic::add(&mut chat.turns, continued, &role, message, time);
        chat.turns[first_new..].iter_mut().for_each(|turn| turn.is_generated = is_generated);
        self.open_answers.extend(id.clone().zip(open));
        if role == "assistant" {
            self.usage.insert(id.unwrap_or_else(|| format!("#{first_new}")), tokens);
        }
        self.add_node(link, continued, first_new, is_sent);
        if is_copy {
            self.mark_all_inherited();
        }
        Ok(())
    }

    /// Takes a record that is not a message, and says whether anything of it is kept.
    pub(super) fn add_other(&mut self, kind: &str, mut record: Object<'_>, left_out: &mut LeftOut) -> bool {
        let link = Link::take(&mut record);
        let time = take_time(&mut record, left_out);
        let first_new = self.chat.turns.len();
        match (kind, record.text("subtype").as_deref()) {
            ("queue-operation", _) => {
                self.queue.apply(record, time);
                return true;
            }
            ("last-prompt", _) if record.take_flag("explicit") => {
                self.tree.rewind_to(record.text("leafUuid").as_deref());
                return true;
            }
            _ if self.tree.is_repeat(&link, "") => return false,
            ("system", Some("compact_boundary")) => {
                self.open_answers.clear();
                self.tree.add_compaction(link, Compaction::read(record, first_new));
                return true;
            }
            ("system", Some("local_command")) => self.say(record, time),
            ("attachment", _) => self.attach(record, time),
            _ => {}
        }
        self.add_node(link, None, first_new, true);
        self.chat.turns.len() > first_new
    }

    fn add_node(&mut self, link: Link, continued: Option<usize>, first_new: usize, is_sent: bool) {
        let new_turns = &self.chat.turns[first_new..];
        new_turns.iter().filter(|turn| turn.role == "user").for_each(|turn| self.queue.note_delivery(turn));
        self.tree.add(link, continued.into_iter().chain(first_new..self.chat.turns.len()).collect(), is_sent);
    }

    /// Adds an object's `content` as a user's message.
    fn say(&mut self, mut holder: Object<'_>, time: Option<f64>) {
        holder.0.retain(|(key, _)| key == "content");
        if holder.has("content") {
            anthropic::add(&mut self.chat.turns, None, "user", holder, time);
        }
    }

    fn attach(&mut self, mut record: Object<'_>, time: Option<f64>) {
        let mut attachment = record.take_object("attachment");
        match attachment.text("type").unwrap_or_default().as_str() {
            "queued_command" => {
                let prompt = attachment.take("prompt").map(|prompt| ("content".to_owned(), prompt));
                self.say(Object(Vec::from_iter(prompt)), time);
            }
            "prompt_snapshot" if self.chat.session.get("system_prompt").is_null() => {
                let parts = attachment.take("systemPrompt").map(Json::one_or_many).unwrap_or_default();
                let prompt = Vec::from_iter(parts.into_iter().filter_map(Json::string)).join("\n\n");
                self.chat.session.set("system_prompt", Some(prompt).filter(|prompt| !prompt.is_empty()));
            }
            kind if ATTACHED_BY_USER.contains(&kind) => match record.take("rendered").and_then(Json::items) {
                Some(sent) => sent.into_iter().filter_map(Json::object).for_each(|message| self.say(message, time)),
                // Older logs have only the data from which Claude Code writes the message.
                None => {
                    let data = Json::new(&attachment.to_json(), 0).compact();
                    let text = quoted(&format!("<system-reminder>\n{data}\n</system-reminder>"));
                    self.chat.turns.push_mut(Turn::new("user", time)).parts.push(Part::String(text));
                }
            },
            _ => {}
        }
    }

    pub(super) fn into_chat(mut self) -> Chat {
        for (at, (column, _)) in USAGE.iter().enumerate() {
            let total = self.usage.values().fold(0, |total: i64, usage| total.saturating_add(usage[at]));
            self.chat.session.set(column, Cell::Integer(total));
        }
        let turns = self.queue.merge_undelivered(self.tree.resolve(self.chat.turns));
        Chat { turns, session: self.chat.session }
    }
}
