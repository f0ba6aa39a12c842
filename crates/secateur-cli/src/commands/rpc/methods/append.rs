//! The method `append`, alone or in a group that shares one commit.

use secateur::{Message, MessageId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Connection, Method, Outcome, parse_messages, parse_params};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Append<'a> {
    session_id: String,
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
    key: Option<String>,
    after: Option<MessageId>,
    /// Set on a retry: the Unix time at which the first, unanswered attempt was sent.
    first_sent_at: Option<f64>,
}

impl Append<'_> {
    fn parse(self) -> Outcome<secateur::Append> {
        let mut append = secateur::Append::new(self.session_id, parse_messages("messages", &self.messages)?);
        append.key = self.key;
        append.after = self.after;
        Ok(append)
    }
}

impl Method for Append<'_> {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let first_sent_at = self.first_sent_at;
        let append = self.parse()?;
        if first_sent_at.is_some() {
            // Taking the session's lock waits for the first attempt, which a server may still be committing.
            connection.writer(None)?.append_batch(&append.session_id, &[])?;
        }
        if let Some(since) = first_sent_at
            && let Some(ids) =
                written_since(&connection.reader()?.messages(&append.session_id)?, &append.messages, since)
        {
            return Ok(json!({"ids": ids}));
        }
        Ok(json!({"ids": connection.writer(None)?.append_if(&append)?}))
    }
}

/// The append that these params ask for, unless they are malformed or it is a retry.
pub(in super::super) fn groupable_append(params: &str) -> Option<secateur::Append> {
    parse_params(params).ok().filter(|append: &Append<'_>| append.first_sent_at.is_none())?.parse().ok()
}

/// The outcome of each append.
pub(in super::super) fn append_together(
    connection: &mut Connection,
    appends: &[secateur::Append],
) -> Vec<Outcome<String>> {
    match connection.writer(None).and_then(|store| store.append_together(appends)) {
        Ok(each) => each.into_iter().map(|ids| Ok(json!({"ids": ids?}).to_string())).collect(),
        Err(error) => vec![Err(error.into()); appends.len()],
    }
}

/// The row ids of `batch`, if an earlier attempt already wrote it. Rows must be no older than `since`, unless the
/// message has its own timestamp.
fn written_since(live: &[Message], batch: &[Message], since: f64) -> Option<Vec<MessageId>> {
    let time = |message: &Message| message.get("timestamp").and_then(Value::as_f64);
    let is_repeat = |(stored, sent): (&Message, &Message)| {
        stored == sent && (time(sent).is_some() || time(stored).is_some_and(|written| written >= since))
    };
    let mut runs = live.windows(batch.len().max(1)).filter(|_| !batch.is_empty());
    runs.rfind(|run| run.iter().zip(batch).all(is_repeat))?.iter().map(Message::id).collect()
}
