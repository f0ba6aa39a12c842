//! Writing one imported session, whole or not at all.

use std::collections::HashSet;

use super::{Incoming, LeftOut, originals};
use crate::error::{Error, ErrorKind, Result};
use crate::json;
use crate::message::Handle;
use crate::message::content::MARKER;
use crate::progress::{Progress, step};
use crate::store::cell::{Cell, hash_value};
use crate::store::schema::Schema;
use crate::store::{ReadOnlyStore, Store, Tx, now};
use crate::transfer::place;
use crate::transfer::steps::Batch;
use crate::transfer::tables::{MESSAGES, PROMPTS, Record, SESSIONS, Table, layout};

pub(super) enum Landed {
    /// With its new title if its own was taken, and what the store had no place for.
    New(Option<String>, LeftOut),
    AlreadyThere,
}

impl Incoming<'_> {
    pub(super) fn land(&self, store: &mut Store, progress: &dyn Progress) -> Result<Landed> {
        let (id, schema) = (self.id(), store.schema()?);
        match store.locate(&id) {
            Ok(located) if located.id == id => {
                store.with_session(&id, |known, _| known.read(|| self.require_within(known, store, &schema)))?;
                Ok(Landed::AlreadyThere)
            }
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidInput) => Err(error),
            _ => store.write(|tx| match tx.find_session(&id)? {
                Some(_) => self.require_within(tx, tx, &schema).map(|()| Landed::AlreadyThere),
                None => self.insert(tx, progress),
            }),
        }
    }

    /// The known session may have been pruned, deduplicated or continued since, but must have every one of our messages.
    ///
    /// `store` holds the session, and `whole` its ancestors: an export carries their originals for the session's stubs.
    fn require_within(&self, store: &ReadOnlyStore, whole: &ReadOnlyStore, schema: &Schema) -> Result<()> {
        let (id, mut known) = (self.id(), HashSet::new());
        let messages = Table::read(&store.conn, "messages", "session_id")?;
        messages.each_row(store, &id, |cells| {
            let mut row = messages.record(cells);
            known.insert(says(&row));
            row.take("timestamp");
            known.insert(says(&row));
            Ok(())
        })?;
        for at in 0..self.count {
            let row = (self.row)(at, schema)?;
            let is_carried_original = || {
                let handle = Handle::of(row.get("content").bytes().unwrap_or_default());
                *row.get("active") == Cell::Integer(0) && whole.recall_anywhere(&id, handle).is_ok()
            };
            if !known.contains(&says(&row)) && !is_carried_original() {
                let message =
                    format!("the store has a different session {id:?}, which lacks message {} of this one", at + 1);
                return Err(Error::new(ErrorKind::AlreadyExists, message)
                    .with_hint("import into another store with --db, or delete that session first"));
            }
        }
        Ok(())
    }

    fn insert(&self, tx: &Tx<'_>, progress: &dyn Progress) -> Result<Landed> {
        let (id, schema, mut left_out) = (self.id(), tx.schema()?, LeftOut::default());
        if tx.conn.prepare_cached("SELECT 1 FROM messages WHERE session_id = ?1")?.exists([&id])? {
            let message = format!("the store has messages of {id:?} already, though no such session");
            return Err(Error::new(ErrorKind::AlreadyExists, message).with_hint("import into another store with --db"));
        }
        let mut tables = layout(tx)?;
        self.widen_new_store(tx, &mut tables)?;
        let first_time = (0..self.count.min(1)).map(|at| (self.row)(at, &schema)).next().transpose()?;
        let first_time = first_time.and_then(|row| row.get("timestamp").number());
        let session = self.own_row(tx, &tables, first_time.unwrap_or_else(now))?;
        left_out.add_lacking(&tables[SESSIONS], &session);
        let started_at = session.get("started_at").number().unwrap_or_else(now);
        let new_title = place::insert_session(tx, &tables[SESSIONS], session)?;
        self.insert_dependants(tx, &tables, &mut left_out)?;
        let insert = || self.insert_messages(tx, started_at, &mut left_out, progress);
        let last_time = place::keeping_session_row(tx, &tables[SESSIONS], &id, insert)?;
        originals::insert(tx, &id, &self.originals)?;
        if self.ends_with_last_message {
            tx.conn.execute("UPDATE sessions SET ended_at = ?2 WHERE id = ?1", (&id, last_time))?;
        }
        if !self.has_counters {
            tx.recount(&id)?;
        }
        Ok(Landed::New(new_title, left_out))
    }

    /// Returns the time of the last one.
    fn insert_messages(
        &self,
        tx: &Tx<'_>,
        mut clock: f64,
        left_out: &mut LeftOut,
        progress: &dyn Progress,
    ) -> Result<f64> {
        let (schema, mut batch) = (tx.schema()?, Batch::default());
        for at in 0..self.count {
            let mut row = (self.row)(at, &schema)?;
            row.set("session_id", self.id());
            // Equal times would make equal messages look like copies of one.
            clock = row.get("timestamp").number().unwrap_or(clock + 1e-6);
            if row.get("timestamp").is_null() {
                row.set("timestamp", Cell::Real(clock));
            }
            batch.push(row);
            if batch.is_full() || at + 1 == self.count {
                let rows = std::mem::take(&mut batch).rows;
                if rows.iter().any(|row| !row.get("display_metadata").is_null()) {
                    tx.ensure_display_metadata()?;
                }
                let messages = Table::read(&tx.conn, "messages", "session_id")?;
                rows.iter().for_each(|row| left_out.add_lacking(&messages, row));
                place::insert_messages(&tx.conn, &messages, &rows)?;
                step(progress, rows.len() as u64)?;
            }
        }
        Ok(clock)
    }

    /// A store that has no sessions yet takes on the columns that the export's store had beyond ours.
    fn widen_new_store(&self, tx: &Tx<'_>, tables: &mut [Table]) -> Result<()> {
        if !self.columns.is_empty() && !tx.conn.prepare_cached("SELECT 1 FROM sessions")?.exists([])? {
            for table in &mut tables[..=MESSAGES] {
                for column in self.columns.get(&table.name).into_iter().flatten() {
                    if !table.has(&column.name) {
                        table.add_column(&tx.conn, column)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The session's row, with its prompt where this store keeps prompts.
    fn own_row(&self, tx: &Tx<'_>, tables: &[Table], first_time: f64) -> Result<Record> {
        let mut session = self.session.clone();
        for (column, default) in [("source", "import".to_owned().into()), ("started_at", Cell::Real(first_time))] {
            if session.get(column).is_null() {
                session.set(column, default);
            }
        }
        let mut prompts = self.dependants.iter().filter(|(table, _)| table == PROMPTS).map(|(_, row)| row);
        let hash = session.take("system_prompt_hash");
        if let Some(table) = tables.iter().find(|table| table.name == PROMPTS) {
            prompts.try_for_each(|row| table.insert_unless_present(&tx.conn, row))?;
            if tx.conn.prepare_cached("SELECT 1 FROM system_prompts WHERE hash = ?1")?.exists([&hash])? {
                session.set("system_prompt_hash", hash);
            }
        } else if let Some(row) = prompts.find(|row| *row.get("hash") == hash) {
            session.set("system_prompt", row.get("prompt").clone());
        }
        Ok(session)
    }

    /// A file cannot write to any table that it names: only to those whose rows belong to a session.
    fn insert_dependants(&self, tx: &Tx<'_>, tables: &[Table], left_out: &mut LeftOut) -> Result<()> {
        for (name, row) in self.dependants.iter().filter(|(table, _)| table != PROMPTS) {
            let Some(table) = tables[MESSAGES + 1..].iter().find(|table| table.name == *name) else {
                left_out.add(format!("rows of the table {name:?}, which this store lacks"));
                continue;
            };
            let mut row = row.clone();
            row.set(&table.key, self.id());
            left_out.add_lacking(table, &row);
            table.insert_under_free_key(&tx.conn, row)?;
        }
        Ok(())
    }
}

/// Equal for rows that are the same message, however their JSON is spelled.
fn says(row: &Record) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for (name, marker) in [("role", None), ("tool_call_id", None), ("content", Some(MARKER)), ("tool_calls", Some(""))]
    {
        let respelled = marker.and_then(|marker| {
            let text = row.get(name).text()?;
            let text = text.strip_prefix(marker)?;
            Some(Cell::from(in_key_order(json::parse(text).ok()?) + &json::rounded_numbers(text).join(" ")))
        });
        hash_value(&mut hasher, respelled.as_ref().unwrap_or(row.get(name)).as_ref());
    }
    hasher.update(&row.get("timestamp").number().unwrap_or(f64::NAN).to_le_bytes()).finalize()
}

pub(super) fn in_key_order(mut value: serde_json::Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

impl LeftOut {
    fn add_lacking(&mut self, table: &Table, row: &Record) {
        // A later Hermes has counters and flags that an earlier store lacks, and 0 is their default.
        let is_unset = |column: &str| {
            *row.get(column) == Cell::Integer(0) && (table.name != "messages" || column == "_compressed_summary")
        };
        for column in table.lacks(row).filter(|column| !is_unset(column)) {
            self.add(format!("values of {}.{column}, which this store lacks", table.name));
        }
    }
}
