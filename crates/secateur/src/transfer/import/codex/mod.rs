//! Importing a Codex thread. Its files have items of OpenAI's Responses API, mixed with events.

mod history;
mod items;
mod rollouts;
mod usage;

use history::History;
pub(super) use rollouts::Rollouts;
use usage::Usage;

use super::chat::{Chat, take_time};
use super::source::{self, Event, Json, Object};
use super::{Incoming, LeftOut};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::session::{BRANCH_KEY, DELEGATE_KEY};
use crate::progress::Progress;

/// How many files a fork's history may be spread over.
const MOST_BASES: usize = 200;

pub(super) struct Log<'a> {
    rollouts: &'a Rollouts,
    progress: &'a dyn Progress,
    chat: Chat,
    history: History,
    usage: Usage,
    title: Option<String>,
    is_fork: bool,
    /// Whether the records being read are those of the thread that this one was forked from.
    is_inheriting: bool,
}

/// Where a file's history begins: with the records of another file, up to this ordinal.
struct Base {
    rollout: String,
    end: i64,
}

impl Base {
    fn take(header: &mut Object<'_>) -> Option<Self> {
        let mut base = header.take_object("history_base");
        Some(Self { rollout: base.take_text("thread_id")?, end: base.take_integer("end_ordinal_exclusive")? })
    }
}

impl<'a> Log<'a> {
    pub(super) fn new(rollouts: &'a Rollouts, progress: &'a dyn Progress) -> Self {
        Self {
            rollouts,
            progress,
            chat: Chat::default(),
            history: History::default(),
            usage: Usage::default(),
            title: None,
            is_fork: false,
            is_inheriting: false,
        }
    }

    pub(super) fn add(&mut self, mut record: Object<'_>, left_out: &mut LeftOut) -> Result<()> {
        let time = take_time(&mut record, left_out);
        self.history.begin_record(record.take_integer("ordinal"), self.is_inheriting);
        let kind = record.text("type");
        let is_bare = record.get("payload").is_none_or(Json::is_null);
        let mut payload = record.take_object("payload");
        match kind.as_deref() {
            Some("session_meta") => self.begin_file(payload, left_out)?,
            Some("turn_context") => {
                self.chat.note("model", payload.take_string("model"), left_out);
                left_out.add_keys(&payload, "turn settings");
            }
            Some("response_item") => items::add(&mut self.history.turns, payload, time, left_out)?,
            Some("event_msg") => self.add_event(payload, time, left_out),
            Some("compacted") => self.history.compact(payload, time, left_out)?,
            // Early logs have no envelopes: a bare header, then bare items.
            None if record.text("id").is_some() => self.begin_file(std::mem::take(&mut record), left_out)?,
            Some(_) if is_bare => return items::add(&mut self.history.turns, record, time, left_out),
            kind => {
                left_out.add(format!("{:?} records", kind.unwrap_or("untyped")));
                return Ok(());
            }
        }
        record.take("type");
        left_out.add_keys(&record, "records");
        Ok(())
    }

    fn add_event(&mut self, mut event: Object<'_>, time: Option<f64>, left_out: &mut LeftOut) {
        match event.take_text("type").unwrap_or_default().as_str() {
            "token_count" => return self.usage.add(event, self.is_inheriting, left_out),
            "thread_rolled_back" => return self.history.roll_back(event.take_integer("num_turns").unwrap_or(0)),
            "thread_name_updated" => return self.title = event.take_text("thread_name"),
            "user_message" => self.history.expect_prompt(event.take_string("message"), time),
            // A fork may begin with copies of its source's records. Ids grow with time, so their turns have lower ids.
            "task_started" if self.is_fork => {
                let ids = event.take_text("turn_id").zip(self.chat.session.text("id"));
                self.is_inheriting = ids.is_some_and(|(turn, thread)| turn < thread);
            }
            _ => {}
        }
        left_out.add("\"event_msg\" records");
    }

    fn begin_file(&mut self, mut header: Object<'_>, left_out: &mut LeftOut) -> Result<()> {
        let base = Base::take(&mut header);
        match self.chat.session.text("id") {
            None => {
                base.map_or(Ok(()), |base| self.inherit(base, left_out))?;
                self.describe(header, left_out);
            }
            // A revert goes on in a new file. A header with another id is the copy of a source's.
            Some(id) if header.text("id").as_ref() == Some(&id) => {
                if let Some(base) = base {
                    self.history.revert_to(base.end);
                    self.usage.forget_total();
                }
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Reads the history that a fork shares with its source, from the source's files.
    fn inherit(&mut self, base: Base, left_out: &mut LeftOut) -> Result<()> {
        let mut files = Vec::new();
        let mut next = Some(base);
        while let Some(Base { rollout, end }) = next.take() {
            let Some(path) = self.rollouts.file(&rollout) else {
                left_out.add("beginnings of conversations whose files are missing");
                break;
            };
            if files.len() == MOST_BASES {
                let message = format!("the history is spread over more than {MOST_BASES} files");
                return Err(Error::new(ErrorKind::LimitExceeded, message).with_hint("import this file by itself"));
            }
            next = source::first_object(path, |mut record| Base::take(&mut record.take_object("payload")));
            next.iter_mut().for_each(|earlier| earlier.end = earlier.end.min(end));
            files.push((path, end));
        }
        self.is_inheriting = true;
        for (path, end) in files.into_iter().rev() {
            // What is damaged or left out there is reported when the source itself is imported.
            source::each_value(path, self.progress, |event| {
                if let Event::Value(value) = event
                    && let Some(record) = value.object().filter(|_| value.require_shallow().is_ok())
                    && record.text("type").as_deref() != Some("session_meta")
                    && record.get("ordinal").and_then(|it| it.text.parse().ok()).is_some_and(|at: i64| at < end)
                {
                    _ = self.add(record, &mut LeftOut::default());
                }
                Ok(())
            })?;
        }
        self.is_inheriting = false;
        Ok(())
    }

    fn describe(&mut self, mut header: Object<'_>, left_out: &mut LeftOut) {
        let mut git = header.take_object("git");
        let mut instructions = header.take_object("base_instructions");
        let mut spawn = header.take_object("source").take_object("subagent").take_object("thread_spawn");
        let caller = header.take_text("parent_thread_id").or_else(|| spawn.take_text("parent_thread_id"));
        let source = header.take_text("forked_from_id");
        let kind = if caller.is_some() { DELEGATE_KEY } else { BRANCH_KEY };
        self.is_fork = source.is_some();
        if let Some(parent) = caller.or(source) {
            self.chat.descend_from(&parent, kind);
        }
        let columns = [
            ("id", header.take_string("id")),
            ("cwd", header.take_string("cwd")),
            ("git_branch", git.take_string("branch")),
            ("billing_provider", header.take_string("model_provider")),
            ("system_prompt", instructions.take_string("text")),
            ("system_prompt", header.take_string("instructions")),
        ];
        columns.into_iter().for_each(|(column, value)| self.chat.note(column, value, left_out));
        [header, git, instructions].iter().for_each(|rest| left_out.add_keys(rest, "the session's header"));
    }

    /// The ids of the threads that this one has started.
    pub(super) fn subagents(&self) -> Vec<String> {
        let results = self.history.turns.iter().filter(|turn| turn.role == "tool" && !turn.is_inherited);
        let named = results.map(|turn| turn.text()).filter(|text| text.starts_with("{\"agent_id\""));
        named.filter_map(|text| Json::new(&text, 0).object()?.text("agent_id")).collect()
    }

    pub(super) fn finish(self, left_out: &mut LeftOut) -> Result<Option<Incoming<'static>>> {
        let mut chat = Chat { turns: self.history.into_turns(), ..self.chat };
        self.usage.write_to(&mut chat.session);
        let named = chat.session.text("id").and_then(|id| self.rollouts.name_of(&id).map(String::from));
        chat.entitle(named.or(self.title), left_out);
        chat.finish("codex", left_out)
    }
}
