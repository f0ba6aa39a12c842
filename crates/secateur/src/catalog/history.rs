//! A session's history as a person reads it: each message once, in its first place, however often it was copied.

use rusqlite::ToSql;
use serde::Serialize;
use serde_json::Value;

use crate::error::Result;
use crate::hermes::history::{self, Entry};
use crate::message::{Handle, Message, MessageId, content};
use crate::store::ReadOnlyStore;
use crate::store::row::TIMESTAMPS;
use crate::store::rows::{RowState, StoredRow};

/// One message of the history.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The row that stands for it: the live one, or else the newest.
    pub message_id: MessageId,
    /// Who speaks.
    pub role: String,
    /// Unix seconds; `None` if the stored value is no plausible time.
    pub timestamp: Option<f64>,
    /// Whether the message still goes to the model.
    pub live: bool,
    /// What it says, with broken text replaced.
    pub text: String,
    /// How many images it holds besides.
    pub images: usize,
    /// The calls that an assistant makes.
    pub tool_calls: Vec<ToolCall>,
    /// The tool that a result comes from.
    pub tool_name: Option<String>,
    /// Set if the text is a stub; [`ReadOnlyStore::recall`] gives the original.
    pub handle: Option<Handle>,
}

/// A call of a tool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool.
    pub name: String,
    /// Its arguments, usually JSON.
    pub arguments: String,
}

impl ReadOnlyStore {
    /// The history that Hermes displays for this session: compacted turns too, but none that the user undid.
    ///
    /// Each message is there once. Where Hermes has replaced a result with a stub, it has the text of the original.
    pub fn history(&self, session_id: &str) -> Result<Vec<HistoryEntry>> {
        self.read(|| {
            self.require_session(session_id)?;
            self.require_agreeing_indexes(&session_id)?;
            let mut entries = Vec::new();
            folded(self, &session_id, |entry, _| {
                entries.push(entry);
                Ok(())
            })?;
            Ok(entries)
        })
    }
}

/// Visits a session's history, with the message whose text each entry has. One message is in memory at a time.
pub(crate) fn folded(
    store: &ReadOnlyStore,
    session_id: &dyn ToSql,
    mut visit: impl FnMut(HistoryEntry, Message) -> Result<()>,
) -> Result<()> {
    for entry in history::of(&store.versions(session_id)?, store.hermes_release()?) {
        if let Some(stored) = store.rows_where("id = ?1", [entry.shown.id])?.pop() {
            let message = stored.message();
            visit(HistoryEntry::of(entry, &stored, &message), message)?;
        }
    }
    Ok(())
}

impl HistoryEntry {
    fn of(entry: Entry<'_>, stored: &StoredRow, message: &Message) -> Self {
        let spelled = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let call = |call: &Value| {
            let function = call.get("function").unwrap_or(call);
            ToolCall { name: spelled(&function["name"]), arguments: spelled(&function["arguments"]) }
        };
        Self {
            message_id: MessageId(entry.latest.id),
            role: message.role().to_owned(),
            timestamp: stored.row.get("timestamp").number().filter(|time| TIMESTAMPS.contains(time)),
            live: entry.latest.state == RowState::Live,
            text: message.text().into_owned(),
            images: content::count_images(message.content()),
            tool_calls: message.tool_calls().iter().map(call).collect(),
            tool_name: stored.row.get("tool_name").text().map(String::from),
            handle: message.handle(),
        }
    }
}

/// A user row's text without the compaction summary that Hermes may have put before or after it.
pub(super) fn users_own_words(text: &str) -> &str {
    let text = text.trim();
    let after_line = |rest: &'_ str| rest.find('\n').unwrap_or(rest.len());
    let own = if text.starts_with("[CONTEXT COMPACTION") || text.starts_with("[CONTEXT SUMMARY]:") {
        text.split_once("--- END OF CONTEXT SUMMARY").map_or("", |(_, rest)| &rest[after_line(rest)..])
    } else {
        match text.split_once("[END OF PRIOR CONTEXT") {
            Some((prior, _)) if prior.starts_with("[PRIOR CONTEXT") => &prior[after_line(prior)..],
            Some((prior, _)) => prior,
            None => text,
        }
    };
    own.trim()
}
