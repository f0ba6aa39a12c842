//! A session's history as plain text, for a model to read.

use secateur::catalog::HistoryEntry;
use secateur::{MessageId, ReadOnlyStore};

use crate::ui::text;

/// The text of a stored or frozen session, and the character at which the message `from` starts, or else the
/// first message from `since` on.
pub(crate) fn as_text(
    store: &ReadOnlyStore,
    session: &str,
    from: Option<MessageId>,
    since: Option<f64>,
) -> secateur::Result<(String, usize)> {
    let history = store.with_session(session, ReadOnlyStore::history)?;
    let messages: Vec<_> = history.iter().map(render).collect();
    // A summary is newer than the messages after it, so look for the very message first.
    let by_time = || history.iter().position(|entry| since.is_some() && entry.timestamp == since);
    // In a fork, or after a move to another store, the id may be that of another message.
    let has_time = |entry: &HistoryEntry| since.zip(entry.timestamp).is_none_or(|(given, own)| given == own);
    let exact = history.iter().position(|entry| Some(entry.message_id) == from && has_time(entry)).or_else(by_time);
    let earlier = exact.unwrap_or_else(|| history.iter().take_while(|entry| entry.timestamp < since).count());
    Ok((messages.concat(), messages[..earlier].iter().map(|text| text.chars().count()).sum()))
}

fn render(entry: &HistoryEntry) -> String {
    let speaker = entry.tool_name.as_ref().map_or_else(|| entry.role.clone(), |tool| format!("{} {tool}", entry.role));
    let heading = format!("--- #{} {speaker}, {}", entry.message_id, text::time(entry.timestamp));
    let body = Some(entry.text.clone()).filter(|text| !text.is_empty());
    let images =
        entry.images_handle.map(|handle| format!("[{}] {handle}", text::counted(entry.images as u64, "image")));
    let calls = entry.tool_calls.iter().map(|call| format!("-> {} {}", call.name, call.arguments));
    [heading].into_iter().chain(body).chain(images).chain(calls).map(|line| line + "\n").collect()
}
