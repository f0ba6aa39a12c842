//! Importing a Claude Code log: a tree of records, one for each content block, mixed with records that are not
//! messages.

mod queue;
mod side_files;
mod thread;
mod tree;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

pub(super) use side_files::{state_of_moved_results, subagents_folder};
use thread::Thread;

use super::source::Object;
use super::{Incoming, LeftOut};
use crate::error::Result;
use crate::hermes::session::{BRANCH_KEY, DELEGATE_KEY};

#[derive(Default)]
pub(super) struct Log {
    /// The last session id in the log. A resumed log begins with records that have the earlier session's id.
    session_id: Option<String>,
    /// The session from which this one was forked or resumed.
    source_id: Option<String>,
    /// The main conversation under `None`, and each subagent's under its id.
    threads: BTreeMap<Option<String>, Thread>,
    titles: Vec<Title>,
    /// The names given to the subagents that have no id, by the uuids of their records.
    unnamed_subagents: HashMap<String, String>,
    unnamed_count: usize,
}

struct Title {
    text: String,
    is_users: bool,
    /// The record that a generated title describes, which can be in another session's log.
    leaf: Option<String>,
}

impl Log {
    pub(super) fn add(&mut self, mut record: Object<'_>, left_out: &mut LeftOut) -> Result<()> {
        let kind = record.take_text("type").unwrap_or_else(|| "untyped".to_owned());
        let is_subagent = record.take_flag("isSidechain");
        let agent =
            is_subagent.then(|| record.take_text("agentId").unwrap_or_else(|| self.unnamed_subagent_of(&record)));
        let session_id = record.take_text("sessionId").filter(|id| !id.is_empty());
        if matches!(kind.as_str(), "user" | "assistant") {
            let made_in = record.take_text("requestSessionId");
            let made_in = record.take_object("forkedFrom").take_text("sessionId").or(made_in);
            let made_elsewhere = made_in.filter(|id| Some(id) != session_id.as_ref());
            let is_inherited = made_elsewhere.is_some();
            self.source_id = made_elsewhere.or(self.source_id.take());
            self.continue_as(session_id);
            return self.threads.entry(agent).or_default().add_message(record, is_inherited, left_out);
        }
        if !self.take_title(&mut record, left_out) {
            let thread = self.threads.entry(agent).or_default();
            if !thread.add_other(&kind, record, left_out) {
                left_out.add(format!("{kind:?} records"));
            }
        }
        Ok(())
    }

    /// Older logs mix the records of all subagents with no id. Each subagent's first record has no parent.
    fn unnamed_subagent_of(&mut self, record: &Object<'_>) -> String {
        let known =
            ["uuid", "parentUuid"].iter().find_map(|key| self.unnamed_subagents.get(&record.text(key)?)).cloned();
        let name = known.unwrap_or_else(|| {
            let is_first = record.get("parentUuid").is_some_and(|parent| parent.is_null());
            self.unnamed_count += usize::from(is_first || self.unnamed_count == 0);
            if self.unnamed_count == 1 { "side".to_owned() } else { format!("side{}", self.unnamed_count) }
        });
        self.unnamed_subagents.extend(record.text("uuid").map(|uuid| (uuid, name.clone())));
        name
    }

    fn continue_as(&mut self, session_id: Option<String>) {
        if session_id.is_none() || session_id == self.session_id {
            return;
        }
        if let Some(earlier) = std::mem::replace(&mut self.session_id, session_id) {
            self.threads.values_mut().for_each(Thread::mark_all_inherited);
            self.source_id = Some(earlier);
        }
    }

    fn take_title(&mut self, record: &mut Object<'_>, left_out: &mut LeftOut) -> bool {
        let own = record.take_text("customTitle");
        let is_users = own.is_some();
        let Some(text) = own.or_else(|| record.take_text("summary")).or_else(|| record.take_text("aiTitle")) else {
            return false;
        };
        self.titles.push(Title { text, is_users, leaf: record.take_text("leafUuid") });
        left_out.add_keys(record, "records");
        true
    }

    /// A user's title wins over generated ones; otherwise the latest wins.
    fn title_of(&self, main: &Thread, left_out: &mut LeftOut) -> Option<String> {
        let own = self.titles.iter().filter(|title| title.leaf.as_ref().is_none_or(|leaf| main.has_record(leaf)));
        let chosen = own.max_by_key(|title| title.is_users).map(|title| title.text.clone());
        let others = self.titles.iter().filter(|title| Some(&title.text) != chosen.as_ref());
        others.for_each(|_| left_out.add("earlier titles"));
        chosen
    }

    pub(super) fn finish(mut self, path: &Path, left_out: &mut LeftOut) -> Result<Vec<Incoming<'static>>> {
        let mut sessions = Vec::new();
        for (agent, thread) in std::mem::take(&mut self.threads) {
            let title = agent.is_none().then(|| self.title_of(&thread, left_out)).flatten();
            let mut chat = thread.into_chat();
            chat.turns = side_files::with_moved_results(chat.turns, path, left_out);
            chat.entitle(title, left_out);
            let mut id = self.session_id.clone();
            match (agent, &self.session_id, &self.source_id) {
                (Some(agent), Some(parent), _) => {
                    chat.descend_from(parent, DELEGATE_KEY);
                    id = Some(format!("{parent}_agent-{agent}"));
                }
                (None, Some(own), Some(source)) if own != source => chat.descend_from(source, BRANCH_KEY),
                _ => {}
            }
            chat.session.set("id", id);
            sessions.extend(chat.finish("claude-code", left_out)?);
        }
        Ok(sessions)
    }
}
