//! What the exports for people show of a session.

use std::collections::{HashMap, HashSet};

use super::Subject;
use crate::catalog::{HistoryEntry, folded};
use crate::error::Result;
use crate::message::{Handle, Message, content};
use crate::store::row::TIMESTAMPS;
use crate::store::schema::VISIBLE;
use crate::transfer::tables::PROMPTS;

/// A message of the history. A stub has given way to its original, unless that is shown too or is gone.
pub(super) struct Shown {
    pub(super) entry: HistoryEntry,
    pub(super) message: Message,
}

pub(super) fn instant(seconds: Option<f64>) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_second(seconds.filter(|seconds| TIMESTAMPS.contains(seconds))? as i64).ok()
}

fn time(seconds: Option<f64>) -> String {
    instant(seconds).map_or("unknown time".into(), |at| at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
}

impl Shown {
    pub(super) fn speaker(&self) -> String {
        let HistoryEntry { role, tool_name, .. } = &self.entry;
        tool_name.as_ref().map_or(role.clone(), |tool| format!("{role}: {tool}"))
    }

    pub(super) fn when(&self) -> String {
        time(self.entry.timestamp) + if self.entry.live { "" } else { ", archived" }
    }

    pub(super) fn is_result(&self) -> bool {
        self.message.is_tool_result()
    }

    pub(super) fn reasoning(&self) -> Option<&str> {
        ["reasoning", "reasoning_content"]
            .into_iter()
            .filter_map(|key| self.message.text_at(key))
            .find(|text| !text.is_empty())
    }

    /// The address of each image, which is often the image itself.
    pub(super) fn images(&self) -> impl Iterator<Item = String> {
        content::parts(self.message.content()).iter().filter(|part| content::is_image(part)).map(|part| {
            let (url, source) = (&part["image_url"], &part["source"]);
            match source["media_type"].as_str().zip(source["data"].as_str()) {
                Some((kind, data)) => format!("data:{kind};base64,{data}"),
                None => url.as_str().or(url["url"].as_str()).or(source["url"].as_str()).unwrap_or_default().to_owned(),
            }
        })
    }
}

impl Subject<'_> {
    pub(super) fn heading(&self) -> String {
        self.row.text("title").filter(|title| !title.trim().is_empty()).unwrap_or_else(|| self.name())
    }

    /// What is known of the session, as labels and values.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let texts = [
            ("Session", "id"),
            ("Source", "source"),
            ("Model", "model"),
            ("Folder", "cwd"),
            ("Parent", "parent_session_id"),
        ];
        let texts = texts.into_iter().filter_map(|(label, column)| Some((label, self.row.text(column)?)));
        let times =
            [("Started", "started_at"), ("Ended", "ended_at")].map(|(label, column)| (label, self.row.get(column)));
        texts
            .chain(
                times.into_iter().filter(|(_, cell)| !cell.is_null()).map(|(label, cell)| (label, time(cell.number()))),
            )
            .collect()
    }

    pub(super) fn system_prompt(&self) -> Result<Option<String>> {
        let table = self.tables.iter().find(|table| table.name == PROMPTS);
        let prompts = table.map(|table| table.rows(self.store, self.id)).transpose()?.unwrap_or_default();
        let own = prompts.iter().find(|row| row.get("hash") == self.row.get("system_prompt_hash"));
        Ok(own.and_then(|row| row.text("prompt")).or_else(|| self.row.text("system_prompt")))
    }

    /// Visits the history in the order that Hermes displays it, and returns the number of its messages.
    pub(super) fn each_shown(&self, users_only: bool, mut visit: impl FnMut(&Shown) -> Result<()>) -> Result<u64> {
        let visible = format!("id IN (SELECT id FROM messages WHERE session_id = ?1) AND {VISIBLE}");
        let mut originals = HashMap::new();
        let mut history = folded(|fold| {
            self.store.each_row(&visible, [self.id], |stored| {
                if stored.row.get("role").bytes() == Some(b"tool") {
                    originals.insert(Handle::of(stored.row.get("content").bytes().unwrap_or_default()), stored.id);
                }
                fold(stored);
            })
        })?;
        history.retain(|entry| !users_only || entry.role == "user");
        let (count, shown) = (history.len() as u64, history.iter().map(|it| it.message_id).collect::<HashSet<_>>());
        for mut entry in history {
            let original = entry.handle.and_then(|handle| originals.get(&handle)).filter(|id| !shown.contains(id));
            let id = original.unwrap_or(&entry.message_id);
            if let Some(message) = self.store.rows_where("id = ?1", [id.0])?.pop().map(|stored| stored.message()) {
                if original.is_some() {
                    entry.text = message.text().into_owned();
                }
                visit(&Shown { entry, message })?;
            }
            self.step()?;
        }
        Ok(count)
    }
}

/// Text without the control characters that a viewer would drop or a terminal obey.
pub(super) fn printable(text: &str) -> String {
    let picture = |c: char| match c {
        '\n' | '\t' | '\r' => c,
        '\0'..' ' => char::from_u32(0x2400 + c as u32).unwrap_or(c),
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(picture).collect()
}
