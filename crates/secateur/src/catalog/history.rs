//! A session's history as a person reads it: each message once, in its first place, however often it was copied.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::Serialize;
use serde_json::Value;

use crate::error::Result;
use crate::message::{Handle, MessageId, content};
use crate::store::ReadOnlyStore;
use crate::store::cell::{Cell, hash_value};
use crate::store::row::TIMESTAMPS;
use crate::store::rows::{RowState, StoredRow};
use crate::store::schema::VISIBLE;
use crate::store::twin::is_model_only;

/// One message of the history.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The row that is shown.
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
    pub fn history(&self, session_id: &str) -> Result<Vec<HistoryEntry>> {
        self.read(|| {
            self.require_session(session_id)?;
            self.require_agreeing_indexes(&session_id)?;
            let visible = format!("id IN (SELECT id FROM messages WHERE session_id = ?1) AND {VISIBLE}");
            folded(|visit| self.each_row(&visible, [session_id], visit))
        })
    }
}

/// The history of the rows that `each_row` passes to its argument, in id order.
pub(crate) fn folded(each_row: impl FnOnce(&mut dyn FnMut(StoredRow)) -> Result<()>) -> Result<Vec<HistoryEntry>> {
    let (mut shown, mut places) = (Vec::<StoredRow>::new(), HashMap::new());
    each_row(&mut |stored| {
        if stored.state == RowState::Withdrawn || is_model_only(&stored.row) {
            return;
        }
        match places.entry(identity(&stored)) {
            Entry::Vacant(place) => {
                place.insert(shown.len());
                shown.push(stored);
            }
            Entry::Occupied(place) => {
                // The live copy stands for the message, or else the newest.
                let earlier = &mut shown[*place.get()];
                if stored.state == RowState::Live || earlier.state != RowState::Live {
                    *earlier = stored;
                }
            }
        }
    })?;
    shown.retain(|stored| stored.row.get("display_kind").bytes() != Some(b"hidden"));
    Ok(shown.into_iter().map(|stored| HistoryEntry::of(&stored)).collect())
}

/// Equal for the rows that Hermes displays as one. A turn is known by its calls' ids, as a prune shortens the rest.
fn identity(stored: &StoredRow) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    let mut add = |cell: &Cell| hash_value(&mut hasher, cell.as_ref());
    ["role", "timestamp", "tool_call_id", "tool_name"].iter().for_each(|name| add(stored.row.get(name)));
    let calls = stored.row.get("tool_calls").text().and_then(|calls| crate::json::parse(&calls).ok());
    let id_of = |call: &Value| Some(call["call_id"].as_str().or(call["id"].as_str())?.to_owned());
    let ids = calls.and_then(|calls| calls.as_array()?.iter().map(id_of).collect::<Option<Vec<_>>>());
    match ids.filter(|ids| !ids.is_empty()) {
        Some(ids) => ids.into_iter().for_each(|id| add(&id.into())),
        None => ["content", "tool_calls"].iter().for_each(|name| add(stored.row.get(name))),
    }
    hasher.finalize()
}

impl HistoryEntry {
    fn of(stored: &StoredRow) -> Self {
        let message = stored.message();
        let spelled = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let call = |call: &Value| {
            let function = call.get("function").unwrap_or(call);
            ToolCall { name: spelled(&function["name"]), arguments: spelled(&function["arguments"]) }
        };
        Self {
            message_id: stored.id,
            role: message.role().to_owned(),
            timestamp: stored.row.get("timestamp").number().filter(|time| TIMESTAMPS.contains(time)),
            live: stored.state == RowState::Live,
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
