//! Inserting an imported session's messages.

use super::{Incoming, LeftOut};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::record::Batch;
use crate::hermes::twin::twin_metadata;
use crate::ops::client::LockedSession;
use crate::progress::{Progress, step};
use crate::time::RowClock;

impl Incoming<'_> {
    /// Inserts the messages at these positions, and returns the latest timestamp. One without a time gets the next
    /// after `time`.
    pub(super) fn insert_messages(
        &self,
        session: &LockedSession<'_>,
        positions: impl Iterator<Item = usize>,
        mut time: f64,
        left_out: &mut LeftOut,
        progress: &dyn Progress,
    ) -> Result<f64> {
        let columns = session.writer.columns()?;
        let mut batch = Batch::default();
        let mut latest = time;
        let mut positions = positions.peekable();
        while let Some(at) = positions.next() {
            let mut row = (self.row)(at, &columns)?;
            row.set("session_id", self.id());
            if self.twins.contains(&at) {
                row.set("display_metadata", twin_metadata(row.metadata()));
            }
            time = row.get("timestamp").number().unwrap_or_else(|| RowClock::starting_at(time).tick());
            latest = latest.max(time);
            if row.get("timestamp").is_null() {
                row.set("timestamp", Cell::Real(time));
            }
            // `display_metadata` always counts as present, since the engine adds that column when it is first needed.
            for column in
                row.columns_without_place(|name| name == "display_metadata" || columns.has_message_column(name))
            {
                left_out.add_value("messages", column, row.get(column));
            }
            batch.push(row);
            if batch.is_full() || positions.peek().is_none() {
                let rows = std::mem::take(&mut batch).rows;
                session.writer.insert_records(session.id, &rows)?;
                step(progress, rows.len() as u64)?;
            }
        }
        Ok(latest)
    }
}

impl LeftOut {
    /// Counts a value that the store has no column for.
    pub(super) fn add_value(&mut self, table: &str, column: &str, value: &Cell) {
        // Do not report zeros: that is the default of the counters and flags that newer Hermes releases added.
        let is_unset = *value == Cell::Integer(0) && (table != "messages" || column == "_compressed_summary");
        if !is_unset {
            self.add(format!("values of {table}.{column}, which this store lacks"));
        }
    }
}
