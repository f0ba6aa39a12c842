//! The content shared by the Markdown and HTML exports: a session's details, and its history with stubs expanded.

use std::collections::HashSet;

use serde_json::Value;

use super::masks::Masks;
use crate::error::Result;
use crate::hermes::limits::TIMESTAMPS;
use crate::message::{Handle, Message, content};
use crate::ops::history;
use crate::ops::history::HistoryEntry;
use crate::ops::results::Results;
use crate::transfer::export::subject::Subject;

/// A history entry to export. A stub is replaced by its original, unless that was already shown or is missing.
pub(super) struct Shown {
    pub(super) entry: HistoryEntry,
    pub(super) reasoning: Option<String>,
    /// The URL of each image, often a `data:` URL.
    pub(super) images: Vec<String>,
    /// The message's id on its chat platform.
    pub(super) event_id: Option<Value>,
}

pub(super) fn instant(seconds: Option<f64>) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_second(seconds.filter(|seconds| TIMESTAMPS.contains(seconds))? as i64).ok()
}

pub(super) fn time(seconds: Option<f64>) -> String {
    instant(seconds).map_or("unknown time".into(), |at| at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
}

impl Shown {
    fn of(mut entry: HistoryEntry, message: &Message, masks: &Masks<'_>) -> Self {
        let calls = entry.tool_calls.iter_mut().flat_map(|call| [&mut call.name, &mut call.arguments]);
        for text in [&mut entry.role, &mut entry.text].into_iter().chain(&mut entry.tool_name).chain(calls) {
            *text = masks.text(std::mem::take(text));
        }
        let mut reasoning = ["reasoning", "reasoning_content"].into_iter().filter_map(|key| message.text_at(key));
        let masked = |id: &Value| id.as_str().map_or(id.clone(), |id| masks.text(id.to_owned()).into());
        Self {
            entry,
            reasoning: reasoning.find(|text| !text.is_empty()).map(|text| masks.text(text.to_owned())),
            images: message.images().into_iter().map(|url| masks.text(url)).collect(),
            event_id: message.get("platform_message_id").map(masked),
        }
    }

    pub(super) fn speaker(&self) -> String {
        let HistoryEntry { role, tool_name, .. } = &self.entry;
        tool_name.as_ref().map_or(role.clone(), |tool| format!("{role}: {tool}"))
    }

    pub(super) fn when(&self) -> String {
        time(self.entry.timestamp) + if self.entry.live { "" } else { ", archived" }
    }

    pub(super) fn is_result(&self) -> bool {
        self.entry.role == "tool"
    }
}

/// What a redacted page says about itself.
pub(super) const REDACTED_NOTICE: &str = "This export is redacted: the secrets that were recognised are masked.";

impl Subject<'_> {
    /// What is known of the session, as labels and values.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let texts = [
            ("Session", "id"),
            ("Source", "source"),
            ("Model", "model"),
            ("Folder", "cwd"),
            ("Parent", "parent_session_id"),
        ];
        let texts = texts.into_iter().filter_map(|(label, column)| Some((label, self.session.row.text(column)?)));
        let times = [("Started", "started_at"), ("Ended", "ended_at")]
            .map(|(label, column)| (label, self.session.row.get(column)));
        texts
            .chain(
                times.into_iter().filter(|(_, cell)| !cell.is_null()).map(|(label, cell)| (label, time(cell.number()))),
            )
            .collect()
    }

    /// Visits the history in the order that Hermes displays it, and returns the number of its messages.
    pub(super) fn each_shown(&self, users_only: bool, mut visit: impl FnMut(&Shown) -> Result<()>) -> Result<u64> {
        let mut originals = Originals { subject: self, results: None, shown: HashSet::new() };
        let mut count = 0;
        history::each_entry(self.reader, self.id.as_ref(), |mut entry, mut message| {
            self.step()?;
            if users_only && entry.role != "user" {
                return Ok(());
            }
            if let Some(original) = originals.behind(&message)? {
                entry.text = original.text().into_owned();
                message = original;
            }
            count += 1;
            visit(&Shown::of(entry, &message, &self.masks))
        })?;
        Ok(count)
    }
}

/// Looks up the originals of Secateur's stubs during one pass over the history.
struct Originals<'a> {
    subject: &'a Subject<'a>,
    /// Loaded when the first stub is found.
    results: Option<Results<'a>>,
    /// The call id and the handle of each result that has been shown in full.
    shown: HashSet<(Option<String>, Handle)>,
}

impl Originals<'_> {
    /// The original to show in place of this message, if it is a stub whose original has not been shown.
    fn behind(&mut self, message: &Message) -> Result<Option<Message>> {
        let call_id = message.text_at("tool_call_id").map(str::to_owned);
        let Some(mut handle) = message.handle() else {
            if message.is_tool_result() {
                self.shown.insert((call_id, Handle::of(&content::encode(message.content()).unwrap_or_default())));
            }
            return Ok(None);
        };
        let results = match &self.results {
            Some(results) => results,
            None => self.results.insert(self.subject.results()?),
        };
        // Follow nested stubs: a result may have had its images removed in one prune and been summarised in a later
        // one.
        let mut original = None;
        let mut followed = HashSet::new();
        while followed.insert(handle) && !self.shown.contains(&(call_id.clone(), handle)) {
            let Some(found) = results.original(handle, call_id.as_deref())? else { break };
            handle = found.handle().unwrap_or(handle);
            original = Some(found);
        }
        Ok(original)
    }
}

/// Replaces control characters, which a viewer would drop or a terminal would interpret, with visible symbols.
pub(super) fn printable(text: &str) -> String {
    let picture = |c: char| match c {
        '\n' | '\t' | '\r' => c,
        '\0'..' ' => char::from_u32(0x2400 + c as u32).unwrap_or(c),
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(picture).collect()
}
