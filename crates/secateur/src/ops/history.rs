//! A session's history for display: each message once, at its original position, however often it was copied.

use serde::Serialize;
use serde_json::Value;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::RowQuery;
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::hermes::columns::HermesRelease;
use crate::hermes::history::{self, Entry};
use crate::hermes::limits::TIMESTAMPS;
use crate::hermes::row::{RowState, StoredRow};
use crate::message::{Handle, Message, MessageId, content, name_and_arguments};

/// One message of the history.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The id of the message's live row, or else of its newest row.
    pub message_id: MessageId,
    /// The message's role, such as `user` or `tool`.
    pub role: String,
    /// Unix seconds; `None` if the stored value is not a plausible time.
    pub timestamp: Option<f64>,
    /// Whether the message still goes to the model.
    pub live: bool,
    /// The message's text, with invalid Unicode replaced.
    pub text: String,
    /// How many images the message contains.
    pub images: usize,
    /// If it has any, the handle that recalls it with them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images_handle: Option<Handle>,
    /// The calls that an assistant makes.
    pub tool_calls: Vec<ToolCall>,
    /// The tool that a result comes from.
    pub tool_name: Option<String>,
    /// Set if the text is a stub; [`recall`](crate::ReadOnlyStore::recall) gives the original.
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

pub(crate) fn history(reader: &dyn Reader, session_id: &str) -> Result<Vec<HistoryEntry>> {
    reader.require_session(session_id)?;
    let mut entries = Vec::new();
    each_entry(reader, session_id.into(), |entry, _| {
        entries.push(entry);
        Ok(())
    })?;
    Ok(entries)
}

/// Calls `visit` with each history entry and the message that it displays. One message is in memory at a time.
pub(crate) fn each_entry(
    reader: &dyn Reader,
    session_id: CellRef<'_>,
    visit: impl FnMut(HistoryEntry, Message) -> Result<()>,
) -> Result<()> {
    each_entry_as_in(reader.release()?, reader, session_id, visit)
}

/// As [`each_entry`], by the rules of this release of Hermes.
pub(crate) fn each_entry_as_in(
    release: HermesRelease,
    reader: &dyn Reader,
    session_id: CellRef<'_>,
    mut visit: impl FnMut(HistoryEntry, Message) -> Result<()>,
) -> Result<()> {
    let rows = RowQuery::of(session_id);
    for entry in history::of(&reader.versions(&rows.complete())?, release) {
        if let Some(stored) = reader.first_row(&rows.with_id(MessageId(entry.shown.id)))? {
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
            let (name, arguments) = name_and_arguments(call);
            ToolCall { name: spelled(name), arguments: spelled(arguments) }
        };
        let images = content::count_images(message.content());
        Self {
            message_id: MessageId(entry.latest.id),
            role: message.role().to_owned(),
            timestamp: stored.row.get("timestamp").number().filter(|time| TIMESTAMPS.contains(time)),
            live: entry.latest.state == RowState::Live,
            text: message.text().into_owned(),
            images,
            images_handle: (images > 0).then(|| message.body_handle()),
            tool_calls: message.tool_calls().iter().map(call).collect(),
            tool_name: stored.row.get("tool_name").text().map(String::from),
            handle: message.handle(),
        }
    }
}
