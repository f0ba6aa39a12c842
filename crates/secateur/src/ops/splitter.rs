//! Splitting messages that a caller says are stored, into rows as the session has them.

use crate::engine::lookups::Lookups;
use crate::error::{Refusal, Result};
use crate::hermes::edit::refuse;
use crate::hermes::same_message::says_the_same;
use crate::message::Message;
use crate::ops::client::LockedSession;

pub(crate) struct Splitter {
    /// The live messages in a provider's shape that are stored in one row, as version 1 of the store has them.
    stored_whole: Vec<Message>,
}

impl Splitter {
    /// Reads the session only if one of `messages` has a provider's shape.
    pub(crate) fn new<'a>(
        session: &LockedSession<'_>,
        mut messages: impl Iterator<Item = &'a Message>,
    ) -> Result<Self> {
        let mut stored_whole = Vec::new();
        if messages.any(Message::needs_splitting) {
            stored_whole = session.writer.messages(&session.rows().live())?;
            stored_whole.retain(Message::has_provider_shape);
        }
        Ok(Self { stored_whole })
    }

    fn is_stored_whole(&self, message: &Message) -> bool {
        let is_its_row =
            |whole: &Message| message.id().map_or_else(|| says_the_same(message, whole), |id| whole.id() == Some(id));
        self.stored_whole.iter().any(is_its_row)
    }

    pub(crate) fn rows(&self, messages: &[Message]) -> Vec<Message> {
        let rows = |message: &Message| match self.is_stored_whole(message) {
            true => vec![message.clone()],
            false => message.rows().into_owned(),
        };
        messages.iter().flat_map(rows).collect()
    }

    /// The changes to rows that make up a change to a message.
    pub(crate) fn changes(&self, original: &Message, replacement: &Message) -> Result<Vec<(Message, Message)>> {
        if !original.needs_splitting() || self.is_stored_whole(original) {
            return Ok(vec![(original.clone(), replacement.clone())]);
        }
        replacement.validate()?;
        let [old, new] = [original, replacement].map(|message| message.split().into_owned());
        if old.len() != new.len() {
            return Err(refuse(Refusal::OtherMessage, original));
        }
        Ok(old.into_iter().zip(new).filter(|(old, new)| old != new).collect())
    }
}
