//! Writing one imported session in one transaction.

use std::collections::HashSet;

use super::{Incoming, LeftOut, originals};
use crate::engine::Reader;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::{Arrival, MORE, RowQuery, Select};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::columns::Columns;
use crate::hermes::record::{Batch, SessionRecord};
use crate::hermes::same_message::message_digest;
use crate::message::Handle;
use crate::ops::client::{Client, LockedSession};
use crate::ops::recall::recall;
use crate::progress::{Progress, step};
use crate::time::{RowClock, now};

pub(super) enum Written {
    /// The session was added. Holds its new title if the old one was in use, and the data that could not be stored.
    New(Option<String>, LeftOut),
    AlreadyThere,
}

impl Incoming<'_> {
    pub(super) fn write(&self, client: &mut Client, progress: &dyn Progress) -> Result<Written> {
        if client.read_with_frozen(|reader| self.is_already_in(reader))? {
            return Ok(Written::AlreadyThere);
        }
        client.write(&self.id(), |session| match self.is_already_in(session.writer)? {
            true => Ok(Written::AlreadyThere),
            false => self.insert(session, progress),
        })
    }

    /// Whether the session is already in the store. Fails if the store has a different session with this id.
    ///
    /// The stored session may have been pruned, deduplicated or continued since, but must have all of these messages.
    fn is_already_in(&self, reader: &dyn Reader) -> Result<bool> {
        let id = self.id();
        if !reader.has_session(&id)? {
            return Ok(false);
        }
        let mut known = HashSet::new();
        reader.rows(&RowQuery::of(&id), Select::All, &mut |row| {
            let mut row = row.to_record();
            known.insert(message_digest(&row));
            row.take("timestamp");
            known.insert(message_digest(&row));
            MORE
        })?;
        let columns = reader.columns()?;
        for at in 0..self.count {
            let row = (self.row)(at, &columns)?;
            // An export of one session also carries the originals that its ancestors have for its stubs.
            let is_carried_original = || {
                let handle = Handle::of(row.get("content").bytes().unwrap_or_default());
                *row.get("active") == Cell::Integer(0) && recall(reader, &id, handle).is_ok()
            };
            if !known.contains(&message_digest(&row)) && !is_carried_original() {
                let message =
                    format!("the store has a different session {id:?}, which lacks message {} of this one", at + 1);
                return Err(Error::new(ErrorKind::AlreadyExists, message)
                    .with_hint("import into another store, or delete that session first"));
            }
        }
        Ok(true)
    }

    fn insert(&self, session: &LockedSession<'_>, progress: &dyn Progress) -> Result<Written> {
        let LockedSession { writer, id, .. } = *session;
        if writer.has_rows(id)? {
            let message = format!("the store has messages of {id:?} already, though no such session");
            return Err(Error::new(ErrorKind::AlreadyExists, message).with_hint("import it into another store"));
        }
        let record = self.with_required_columns(&*writer.columns()?)?;
        let inserted = writer.insert_session(&record, Arrival::Imported)?;
        let mut left_out = LeftOut::default();
        inserted.skipped_values.iter().for_each(|(table, column, cell)| left_out.add_value(table, column, cell));
        for table in &inserted.skipped_rows {
            left_out.add(format!("rows of the table {table:?}, which this store lacks"));
        }
        let started_at = record.row.get("started_at").number().unwrap_or_else(now);
        let last_time = self.insert_messages(session, started_at, &mut left_out, progress)?;
        originals::insert(session, &self.originals)?;
        if self.ends_with_last_message {
            writer.update_session(id, &vec![("ended_at", Cell::Real(last_time))])?;
        }
        if !self.has_counters {
            writer.recount(id)?;
        }
        Ok(Written::New(inserted.new_title, left_out))
    }

    /// The session, with a source and a start time if the file gave none.
    fn with_required_columns(&self, columns: &Columns) -> Result<SessionRecord> {
        let first = (self.count > 0).then(|| (self.row)(0, columns)).transpose()?;
        let first_time = first.and_then(|row| row.get("timestamp").number()).unwrap_or_else(now);
        let mut session = self.session.clone();
        for (column, default) in [("source", "import".to_owned().into()), ("started_at", Cell::Real(first_time))] {
            if session.row.get(column).is_null() {
                session.row.set(column, default);
            }
        }
        Ok(session)
    }

    /// Inserts the messages, and returns the timestamp of the last one.
    fn insert_messages(
        &self,
        session: &LockedSession<'_>,
        mut time: f64,
        left_out: &mut LeftOut,
        progress: &dyn Progress,
    ) -> Result<f64> {
        let columns = session.writer.columns()?;
        let mut batch = Batch::default();
        for at in 0..self.count {
            let mut row = (self.row)(at, &columns)?;
            row.set("session_id", self.id());
            time = row.get("timestamp").number().unwrap_or_else(|| RowClock::starting_at(time).tick());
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
            if batch.is_full() || at + 1 == self.count {
                let rows = std::mem::take(&mut batch).rows;
                session.writer.insert_records(session.id, &rows)?;
                step(progress, rows.len() as u64)?;
            }
        }
        Ok(time)
    }
}

impl LeftOut {
    /// Counts a value that the store has no column for.
    fn add_value(&mut self, table: &str, column: &str, value: &Cell) {
        // Do not report zeros: that is the default of the counters and flags that newer Hermes releases added.
        let is_unset = *value == Cell::Integer(0) && (table != "messages" || column == "_compressed_summary");
        if !is_unset {
            self.add(format!("values of {table}.{column}, which this store lacks"));
        }
    }
}
