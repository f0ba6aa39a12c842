//! Appending messages to a transcript: plainly, once for a key, or only after a given message.

use serde::{Deserialize, Serialize};

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::row::Row;
use crate::ids::short_hash;
use crate::message::{Message, MessageId};
use crate::ops::client::{Client, LockedSession};
use crate::setters::setters;
use crate::time::{RowClock, now};

/// Messages to append to a session, all or none, and the conditions for doing so.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Append {
    /// The session.
    pub session_id: String,
    /// The messages, in order.
    pub messages: Vec<Message>,
    /// The caller's name for this append, such as the id of a request. If the session has had an append with this key,
    /// from any process, nothing is written and the ids of that one are returned. If that one had other messages, the
    /// error is [`AlreadyExists`](ErrorKind::AlreadyExists).
    pub key: Option<String>,
    /// The id that the last live message must have, or 0 if there must be none. Otherwise the error is
    /// [`Conflict`](ErrorKind::Conflict).
    pub after: Option<MessageId>,
}

setters!(Append {
    with_key => key: some_into String,
    with_after => after: some MessageId,
});

impl Append {
    /// An append without conditions.
    pub fn new(session_id: impl Into<String>, messages: impl Into<Vec<Message>>) -> Self {
        Self { session_id: session_id.into(), messages: messages.into(), key: None, after: None }
    }
}

/// What is kept of an append that had a key.
#[derive(Serialize, Deserialize)]
struct Receipt {
    /// Tells the session from a later one with its id. Hermes leaves our notes behind when it deletes a session.
    started_at: Option<f64>,
    digest: String,
    ids: Vec<MessageId>,
}

/// The rows that an append wrote.
#[derive(Default)]
pub(crate) struct Appended {
    /// The id of each message's first row.
    pub(crate) ids: Vec<MessageId>,
    pub(crate) rows: Vec<(MessageId, Row)>,
}

/// As in Hermes, an append ignores leases.
pub(crate) fn append(session: &LockedSession<'_>, messages: &[Message]) -> Result<Appended> {
    session.require_open()?;
    messages.iter().try_for_each(Message::validate)?;
    Ok(write(&[(session, messages)])?.pop().unwrap_or_default())
}

/// Runs the appends in one transaction. One that is refused has written nothing, so the others go on.
pub(crate) fn append_together(client: &mut Client, appends: &[Append]) -> Result<Vec<Result<Vec<MessageId>>>> {
    let ids = Vec::from_iter(appends.iter().map(|append| append.session_id.as_str()));
    client.write_several(&ids, |sessions| {
        // `None` stands for the next of `written`.
        let mut outcomes = Vec::new();
        let (mut accepted, mut written) = (Vec::<(&LockedSession<'_>, _)>::new(), Vec::new());
        for (session, append) in sessions.iter().zip(appends) {
            let has_condition = append.key.is_some() || append.after.is_some();
            if has_condition && accepted.iter().any(|(earlier, _)| earlier.id == session.id) {
                written.extend(write_with_receipts(&std::mem::take(&mut accepted))?);
            }
            match check(session, append).transpose() {
                Some(Err(error)) if !is_refusal(&error) => return Err(error),
                outcome => {
                    if outcome.is_none() {
                        accepted.push((session, append));
                    }
                    outcomes.push(outcome);
                }
            }
        }
        let mut written = written.into_iter().chain(write_with_receipts(&accepted)?);
        Ok(outcomes.into_iter().filter_map(|outcome| outcome.or_else(|| written.next().map(Ok))).collect())
    })
}

pub(crate) fn append_if(session: &LockedSession<'_>, append: &Append) -> Result<Vec<MessageId>> {
    check(session, append)?.map_or_else(|| Ok(write_with_receipts(&[(session, append)])?.concat()), Ok)
}

/// Whether the error concerns one append, and not the store.
fn is_refusal(error: &Error) -> bool {
    use ErrorKind::{AlreadyExists, Conflict, InvalidInput, LimitExceeded, NotFound, SessionClosed};
    matches!(error.kind(), NotFound | SessionClosed | InvalidInput | LimitExceeded | AlreadyExists | Conflict)
}

/// Fails if the append must be refused. If it has been made already, returns the ids that it gave.
fn check(session: &LockedSession<'_>, append: &Append) -> Result<Option<Vec<MessageId>>> {
    let id = session.id;
    if let Some(key) = &append.key
        && let Some(receipt) = receipt_for(session, key)?
    {
        if receipt.digest == digest_of(&append.messages) {
            return Ok(Some(receipt.ids));
        }
        let message = format!("session {id:?} has other messages under the key {key:?}; nothing was written");
        return Err(Error::new(ErrorKind::AlreadyExists, message).with_hint("give each append a key of its own"));
    }
    session.require_open()?;
    append.messages.iter().try_for_each(Message::validate)?;
    if let Some(expected) = append.after
        && let last = session.writer.last_rows(id, 1)?.first().map_or(MessageId(0), |row| row.id)
        && last != expected
    {
        let message = format!("the last message of session {id:?} is {last}, not {expected}; nothing was written");
        return Err(Error::new(ErrorKind::Conflict, message).with_hint("read the transcript again, and then decide"));
    }
    Ok(None)
}

fn receipt_for(session: &LockedSession<'_>, key: &str) -> Result<Option<Receipt>> {
    if key.is_empty() {
        return Err(Error::invalid("the append's key is empty").with_hint("give a key of its own, or none"));
    }
    let Some(stored) = session.writer.receipt(session.id, key)? else { return Ok(None) };
    let started_at = session.writer.session_info(session.id)?.started_at;
    Ok(serde_json::from_str(&stored).ok().filter(|receipt: &Receipt| receipt.started_at == started_at))
}

fn digest_of(messages: &[Message]) -> String {
    let exact = Vec::from_iter(messages.iter().flat_map(Message::rounded_numbers)).join(" ");
    let mut messages = serde_json::json!(messages);
    // Another process may spell the same message with its keys in another order.
    messages.sort_all_objects();
    short_hash(&(messages.to_string() + &exact))
}

fn write_with_receipts(appends: &[(&LockedSession<'_>, &Append)]) -> Result<Vec<Vec<MessageId>>> {
    let written = write(&Vec::from_iter(appends.iter().map(|&(session, append)| (session, &append.messages[..]))))?;
    for (&(&LockedSession { writer, id, .. }, append), Appended { ids, .. }) in appends.iter().zip(&written) {
        if let Some(key) = &append.key {
            let started_at = writer.session_info(id)?.started_at;
            let receipt = Receipt { started_at, digest: digest_of(&append.messages), ids: ids.clone() };
            writer.set_receipt(id, key, &serde_json::json!(receipt).to_string())?;
        }
    }
    Ok(written.into_iter().map(|appended| appended.ids).collect())
}

/// Writes the rows of all the appends together. The sessions must be locked in one transaction.
fn write(appends: &[(&LockedSession<'_>, &[Message])]) -> Result<Vec<Appended>> {
    let Some((LockedSession { writer, .. }, _)) = appends.first() else { return Ok(Vec::new()) };
    let columns = writer.columns()?;
    let mut clock = RowClock::starting_at(now());
    let (mut rows, mut rows_per_message) = (Vec::new(), Vec::new());
    for &(session, messages) in appends {
        let (first, mut calls) = (rows.len(), 0);
        for parts in messages.iter().map(Message::split) {
            rows_per_message.push(parts.len());
            for part in parts.iter() {
                let mut row = Row::encode(part, &columns);
                writer.stamp(&mut row, &mut clock)?;
                rows.push((session.id, row));
                calls += part.tool_calls().len() as u64;
            }
        }
        let added = (rows.len() - first) as u64;
        writer.add_to_counters(session.id, [("message_count", added), ("tool_call_count", calls)])?;
    }
    let mut written = writer.insert_live_rows(&rows)?.into_iter().zip(rows.into_iter().map(|(_, row)| row));
    let mut rows_per_message = rows_per_message.into_iter();
    let mut take = |messages: &[Message]| {
        let mut appended = Appended::default();
        for count in rows_per_message.by_ref().take(messages.len()) {
            let first = appended.rows.len();
            appended.rows.extend(written.by_ref().take(count));
            appended.ids.extend(appended.rows.get(first).map(|(id, _)| id));
        }
        appended
    };
    Ok(appends.iter().map(|(_, messages)| take(messages)).collect())
}
