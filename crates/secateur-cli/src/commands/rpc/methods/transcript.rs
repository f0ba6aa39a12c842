//! Methods that read, find, withdraw and replace messages.

use std::collections::BTreeMap;

use secateur::{Compaction, ConfigPatch, Message, MessageId, Search};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Connection, Fault, Method, Outcome, parse_messages, spell_message};
use crate::commands::serving::history;
use crate::commands::serving::page::Page;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Messages {
    session_id: String,
    last: Option<usize>,
}

#[derive(Serialize)]
struct Listing {
    messages: Vec<Box<RawValue>>,
    ids: Vec<Option<MessageId>>,
    /// How many messages there are, and a hash of them.
    digest: String,
}

impl Listing {
    fn of(wanted: &[Message]) -> Outcome<Self> {
        let messages: Vec<_> = wanted.iter().map(spell_message).collect::<Result<_, _>>()?;
        let mut hasher = blake3::Hasher::new();
        messages.iter().for_each(|message| _ = hasher.update(message.get().as_bytes()));
        let digest = format!("{}:{}", messages.len(), &hasher.finalize().to_hex()[..32]);
        Ok(Self { messages, ids: wanted.iter().map(Message::id).collect(), digest })
    }
}

impl Method for Messages {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let (store, id) = (connection.reader()?, &self.session_id);
        Listing::of(&self.last.map_or_else(|| store.messages(id), |last| store.last_messages(id, last))?)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FullHistory {
    session_id: String,
}

impl Method for FullHistory {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        Listing::of(&connection.reader()?.full_history(&self.session_id)?)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rewind {
    session_id: String,
    message_id: MessageId,
    lease_holder: Option<String>,
}

impl Method for Rewind {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let store = connection.writer(self.lease_holder.as_deref())?;
        Ok(json!({"withdrawn": store.rewind(&self.session_id, self.message_id)?}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pop {
    session_id: String,
    lease_holder: Option<String>,
}

impl Method for Pop {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let popped = connection.writer(self.lease_holder.as_deref())?.pop(&self.session_id)?;
        Ok(BTreeMap::from([("message", popped.as_ref().map(spell_message).transpose()?)]))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ArchiveAndCompact<'a> {
    session_id: String,
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
    #[serde(borrow, default)]
    held: Vec<&'a RawValue>,
    /// Instead of `held`: the `digest` of the transcript that the messages were made from.
    held_digest: Option<String>,
    watermark: Option<MessageId>,
    covered_ids: Option<Vec<MessageId>>,
    #[serde(default)]
    tail_count: usize,
    #[serde(default)]
    carried_ids: Vec<MessageId>,
    #[serde(default)]
    model_config_patch: ConfigPatch,
    lock_holder: Option<String>,
    lease_holder: Option<String>,
}

impl Method for ArchiveAndCompact<'_> {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let messages = parse_messages("messages", &self.messages)?;
        let mut how = Compaction::default();
        how.held = parse_messages("held", &self.held)?;
        if let Some(digest) = &self.held_digest {
            how.held = connection.reader()?.messages(&self.session_id)?;
            let count = digest.split(':').next().and_then(|count| count.parse().ok()).unwrap_or(usize::MAX);
            if Listing::of(&how.held[..count.min(how.held.len())])?.digest != *digest {
                return Err(Fault::stale(&self.session_id));
            }
        }
        (how.watermark, how.covered_ids) = (self.watermark, self.covered_ids);
        (how.tail_count, how.carried_ids) = (self.tail_count, self.carried_ids);
        (how.lock_holder, how.patch) = (self.lock_holder, self.model_config_patch);
        let store = connection.writer(self.lease_holder.as_deref())?;
        Ok(json!({"live_rows": store.archive_and_compact(&self.session_id, &messages, &how)?}))
    }
}

impl Method for Search {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        Ok(json!({"hits": connection.reader()?.search(&self)?}))
    }
}

#[derive(Deserialize)]
pub(super) struct SearchFrozen(Search);

impl Method for SearchFrozen {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        Ok(json!({"hits": connection.reader()?.search_frozen(&self.0)?}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HistoryPage {
    session_id: String,
    message_id: Option<MessageId>,
    since: Option<f64>,
    offset: Option<usize>,
    max_chars: usize,
}

impl Method for HistoryPage {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let store = connection.reader()?;
        // The start of an id is no session here: it could name that of another user.
        if !store.locate(&self.session_id).is_ok_and(|found| found.id == self.session_id) {
            store.session_info(&self.session_id)?;
        }
        let (text, start) = history::as_text(store, &self.session_id, self.message_id, self.since)?;
        Ok(Page::of(&text, self.offset.unwrap_or(start), self.max_chars))
    }
}
