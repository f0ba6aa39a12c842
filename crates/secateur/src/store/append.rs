//! Adding messages to the end of a transcript, and taking them back.

use super::row::Row;
use super::rows::{Clock, RowState, StoredRow, live_in_session};
use super::schema::LIVE;
use super::{ReadOnlyStore, Store, Tx};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Message, MessageId, Origin};

impl Store {
    /// Appends one message and returns its row's id.
    pub fn append(&mut self, session_id: &str, message: &Message) -> Result<MessageId> {
        Ok(self.append_batch(session_id, std::slice::from_ref(message))?[0])
    }

    /// Appends all of the messages or none, and returns their ids. As in Hermes, an append ignores leases.
    pub fn append_batch(&mut self, session_id: &str, messages: &[Message]) -> Result<Vec<MessageId>> {
        let rows = self.write(|tx| tx.append(session_id, messages))?;
        Ok(rows.into_iter().map(|(id, _)| id).collect())
    }

    /// Withdraws a live message and all after it, and returns their number. Their rows stay, hidden from search.
    pub fn rewind(&mut self, session_id: &str, from: MessageId) -> Result<u64> {
        self.write(|tx| {
            tx.require_open(session_id)?;
            let undone = tx.rows_where(&format!("{} AND id >= ?2", live_in_session()), (session_id, from.0))?;
            if undone.first().is_none_or(|first| first.id != from) {
                let message = format!("session {session_id:?} has no live message {from}");
                return Err(Error::new(ErrorKind::NotFound, message).with_hint("reload the session"));
            }
            tx.withdraw(session_id, &undone)?;
            Ok(undone.len() as u64)
        })
    }

    /// Withdraws the last live message, as [`Store::rewind`] does, and returns it. `None` if there is none.
    pub fn pop(&mut self, session_id: &str) -> Result<Option<Message>> {
        self.write(|tx| {
            tx.require_open(session_id)?;
            let last = format!("id = (SELECT max(+id) FROM messages WHERE session_id = ?1 AND {LIVE})");
            let Some(last) = tx.rows_where(&last, [session_id])?.pop() else { return Ok(None) };
            tx.withdraw(session_id, std::slice::from_ref(&last))?;
            Ok(Some(Message { origin: Origin::default(), ..last.message() }))
        })
    }
}

impl Tx<'_> {
    fn withdraw(&self, session_id: &str, undone: &[StoredRow]) -> Result<()> {
        self.require_unleased(session_id, None)?;
        for stored in undone {
            for row in self.twins_of(session_id, stored)?.iter().chain([stored]) {
                self.update_row(row.id, &RowState::Withdrawn.flags())?;
            }
        }
        let count = "UPDATE sessions SET rewind_count = ifnull(rewind_count, 0) + 1 WHERE id = ?1";
        self.conn.execute(count, [session_id])?;
        self.raise_revision(&session_id)?;
        self.recount(session_id).map(drop)
    }

    pub(crate) fn append(&self, session_id: &str, messages: &[Message]) -> Result<Vec<(MessageId, Row)>> {
        self.require_open(session_id)?;
        let (schema, mut clock) = (self.schema()?, Clock::new());
        let mut rows = Vec::with_capacity(messages.len());
        for message in messages {
            message.validate()?;
            let mut row = Row::encode(message, &schema);
            rows.push((self.insert_row(session_id, &mut row, &mut clock)?, row));
        }
        let calls: usize = messages.iter().map(|message| message.tool_calls().len()).sum();
        let mut count = self.conn.prepare_cached(
            "UPDATE sessions SET message_count = ifnull(message_count, 0) + ?2,
                                 tool_call_count = ifnull(tool_call_count, 0) + ?3 WHERE id = ?1",
        )?;
        count.execute((session_id, messages.len(), calls))?;
        Ok(rows)
    }
}

impl ReadOnlyStore {
    /// Makes current Hermes reload a session. Its own triggers miss rows that are added back, withdrawn or removed.
    pub(crate) fn raise_revision(&self, session_id: &dyn rusqlite::ToSql) -> Result<()> {
        if self.schema()?.has_session_column("transcript_revision") {
            let raise = "UPDATE sessions SET transcript_revision = transcript_revision + 1 WHERE id = ?1";
            self.conn.prepare_cached(raise)?.execute([session_id])?;
        }
        Ok(())
    }
}
