//! A transcript's messages in the shapes that the caller gave them, kept beside the rows that they were split into.

use std::ops::Range;

use crate::message::{Message, shape};

/// Empty as long as every row is a message of its own in the chat shape.
#[derive(Debug, Clone, Default)]
pub(super) struct Given {
    messages: Vec<Message>,
    /// The position of each message's first row.
    starts: Vec<usize>,
}

impl Given {
    pub(super) fn messages<'a>(&'a self, rows: &'a [Message]) -> &'a [Message] {
        if self.starts.is_empty() { rows } else { &self.messages }
    }

    /// Takes in the rows from position `first_new` on.
    pub(super) fn extend(&mut self, rows: &[Message], first_new: usize) {
        if self.starts.is_empty() && !rows[first_new..].iter().any(Message::was_split) {
            return;
        }
        // The new rows may continue the last message.
        let mut start = self.starts.pop().unwrap_or(0);
        self.messages.pop();
        for group in shape::by_message(&rows[start..]) {
            self.starts.push(start);
            self.messages.push(shape::join(group));
            start += group.len();
        }
    }

    /// Rebuilds the messages of these changed rows.
    pub(super) fn update(&mut self, rows: &[Message], changed: impl Iterator<Item = usize>) {
        if !self.starts.is_empty() {
            for at in self.positions_of(changed) {
                self.messages[at] = shape::join(&rows[self.rows_of(at, rows.len())]);
            }
        }
    }

    fn position_of(&self, row: usize) -> usize {
        if self.starts.is_empty() { row } else { self.starts.partition_point(|&start| start <= row).saturating_sub(1) }
    }

    /// The positions of the messages that these rows belong to. The rows must be in order.
    pub(super) fn positions_of(&self, rows: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut positions = Vec::from_iter(rows.map(|row| self.position_of(row)));
        positions.dedup();
        positions
    }

    /// Empty if there is no such message.
    pub(super) fn rows_of(&self, message: usize, row_count: usize) -> Range<usize> {
        let start = |at: usize| match self.starts.is_empty() {
            true => at.min(row_count),
            false => self.starts.get(at).copied().unwrap_or(row_count),
        };
        start(message)..start(message.saturating_add(1))
    }
}
