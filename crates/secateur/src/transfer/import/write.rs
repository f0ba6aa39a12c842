//! Writing one imported session in one transaction.

use super::growth::Growth;
use super::{Incoming, LeftOut, originals};
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::Arrival;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::columns::Columns;
use crate::hermes::record::SessionRecord;
use crate::ops::client::{Client, LockedSession};
use crate::ops::fit::unfold;
use crate::progress::Progress;
use crate::remedy::Remedy;
use crate::time::now;

/// `left_out` is the data that the store has no place for.
pub(super) enum Written {
    /// `title` is its new title, if its own was in use.
    New {
        title: Option<String>,
        left_out: LeftOut,
    },
    Grown {
        rows: u64,
        left_out: LeftOut,
    },
    AlreadyThere,
}

impl Incoming<'_> {
    pub(super) fn write(&self, client: &mut Client, progress: &dyn Progress) -> Result<Written> {
        let id = self.id();
        let is_up_to_date = client.read_with_frozen(|reader| match Growth::plan(self, reader)? {
            Some(growth) if growth.changes_messages() && reader.is_frozen(&id)? => {
                let message = format!("session {id:?} has new or undone messages, but it is frozen");
                Err(Error::new(ErrorKind::AlreadyExists, message).with_remedy(Remedy::ThawAndImport))
            }
            Some(growth) => Ok(growth.is_empty() || reader.is_frozen(&id)?),
            None => Ok(false),
        })?;
        if is_up_to_date {
            return Ok(Written::AlreadyThere);
        }
        client.write(&id, |session| {
            let mut left_out = LeftOut::default();
            let mut growth = Growth::plan(self, session.writer)?;
            while growth.as_ref().is_some_and(|growth| growth.needs_unfolding) {
                match unfold(session) {
                    Err(error) if error.kind() == ErrorKind::NotFound => break,
                    unfolded => _ = unfolded?,
                }
                growth = Growth::plan(self, session.writer)?;
            }
            Ok(match growth {
                Some(growth) if growth.is_empty() => Written::AlreadyThere,
                Some(growth) => Written::Grown { rows: growth.apply(session, &mut left_out, progress)?, left_out },
                None => self.insert(session, progress)?,
            })
        })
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
        let last_time = self.insert_messages(session, 0..self.count, started_at, &mut left_out, progress)?;
        originals::insert(session, &self.originals)?;
        if self.ends_with_last_message {
            writer.update_session(id, &vec![("ended_at", Cell::Real(last_time))])?;
        }
        if !self.has_counters {
            writer.recount(id)?;
        }
        Ok(Written::New { title: inserted.new_title, left_out })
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
}
