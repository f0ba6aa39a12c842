//! Finding the rows and values that take the most room.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::packing::{Record, value_bytes};
use super::report::{LargeRow, RepeatedPayload};
use crate::hermes::cell::bytes_of;

/// A shorter value is not worth reporting, however often it recurs.
const LEAST_PAYLOAD_BYTES: usize = 1024;
const LISTED: usize = 10;

#[derive(Default)]
pub(super) struct Bulk {
    /// The largest first.
    pub(super) largest: Vec<LargeRow>,
    /// Each long value, by its column and the start of its hash: its first row, its size and its number of rows.
    payloads: HashMap<(usize, [u8; 16]), (i64, u64, u64)>,
}

impl Bulk {
    /// Counts a row that is no redundant copy.
    pub(super) fn add(&mut self, record: &Record<'_>, columns: &[String], session_id: &[u8], role: &[u8]) {
        let place = self.largest.partition_point(|row| row.bytes >= record.bytes);
        if place < LISTED {
            let heaviest = record.values.iter().zip(columns).max_by_key(|(value, _)| value_bytes(**value));
            let row = LargeRow {
                message_id: record.rowid,
                session_id: String::from_utf8_lossy(session_id).into(),
                role: String::from_utf8_lossy(role).into(),
                column: heaviest.map(|(_, name)| name.clone()).unwrap_or_default(),
                bytes: record.bytes,
            };
            self.largest.insert(place, row);
            self.largest.truncate(LISTED);
        }
        for (column, value) in record.values.iter().enumerate() {
            if let Some(bytes) = bytes_of(*value).filter(|bytes| bytes.len() >= LEAST_PAYLOAD_BYTES) {
                let hash = blake3::hash(bytes).as_bytes().first_chunk().copied().unwrap_or_default();
                self.payloads.entry((column, hash)).or_insert((record.rowid, bytes.len() as u64, 0)).2 += 1;
            }
        }
    }

    /// The values that several rows hold, those that waste the most first.
    pub(super) fn repeated(&self, columns: &[String]) -> Vec<RepeatedPayload> {
        let mut repeated: Vec<_> = self.payloads.iter().filter(|(_, (.., rows))| *rows > 1).collect();
        repeated.sort_by_key(|(_, (first, bytes, rows))| (Reverse(bytes * (rows - 1)), *first));
        let listed = repeated.into_iter().take(LISTED).map(|((column, _), &(message_id, bytes_each, rows))| {
            RepeatedPayload { message_id, column: columns.get(*column).cloned().unwrap_or_default(), rows, bytes_each }
        });
        listed.collect()
    }
}
