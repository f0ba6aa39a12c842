//! Putting one frozen session back, in short transactions. Only the rows that the store lacks are inserted, so the
//! same steps also finish a freeze or a thaw that was killed.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use rusqlite::OptionalExtension;

use crate::error::{Error, ErrorKind, Result};
use crate::store::cell::{Cell, hash_value};
use crate::store::schema::quoted;
use crate::store::{ReadOnlyStore, Store, Tx};
use crate::transfer::cold::{Frozen, Reading};
use crate::transfer::place;
use crate::transfer::steps::{Batch, Steps};
use crate::transfer::tables::{MESSAGES, PROMPTS, Record, SESSIONS, Table};

pub(in crate::transfer) struct Restore<'a> {
    frozen: &'a Frozen<'a>,
    /// The session's id in the store: its own, unless another session has taken that.
    pub(in crate::transfer) id: String,
    session: Record,
    dependants: Vec<(usize, Record)>,
    present: Present,
}

/// How the rows that the store has already are recognised.
enum Present {
    ById(HashSet<i64>),
    /// The old ids are taken, as in a store that was made anew. Counts the rows that say each thing.
    ByContent(HashMap<blake3::Hash, u64>),
}

/// What had to differ from the frozen session.
#[derive(Default)]
pub(in crate::transfer) struct Restored {
    pub(super) new_title: Option<String>,
    pub(super) renumbered: bool,
    pub(super) pinned: bool,
}

impl<'a> Restore<'a> {
    /// Reads the whole session once, so that a damaged one is refused before anything is written.
    pub(in crate::transfer) fn prepare(store: &ReadOnlyStore, frozen: &'a Frozen<'a>, pin: bool) -> Result<Self> {
        frozen.verify()?;
        let (mut session, dependants) = frozen.head(Reading::Head)?;
        let mut id = frozen.about().id.clone();
        let mut other = store.conn.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1 AND started_at IS NOT ?2")?;
        while other.exists((&id, session.get("started_at")))? {
            id += "_thawed";
        }
        session.set("id", id.clone());
        if pin && store.schema()?.has_session_column("pinned") {
            session.set("pinned", Cell::Integer(1));
        }
        let present = Present::of(store, frozen, &id)?;
        Ok(Self { frozen, id, session, dependants, present })
    }

    pub(in crate::transfer) fn run(mut self, store: &mut Store, steps: &mut Steps<'_>) -> Result<Restored> {
        let mut restored =
            Restored { renumbered: matches!(self.present, Present::ByContent(_)), ..Restored::default() };
        let (frozen, mut batch, mut is_first) = (self.frozen, Batch::default(), true);
        frozen.each_row(Reading::Messages, |_, cells| {
            if batch.is_full() {
                steps.write(store, |tx| self.write(tx, &batch.rows, [is_first, false], &mut restored))?;
                (batch, is_first) = (Batch::default(), false);
            }
            if let Some(mut row) = self.present.if_missing(frozen.tables()[MESSAGES].record(cells)) {
                row.set("session_id", self.id.clone());
                batch.push(row);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        steps.write(store, |tx| self.write(tx, &batch.rows, [is_first, true], &mut restored))?;
        Ok(restored)
    }

    fn write(
        &self,
        tx: &Tx<'_>,
        rows: &[Record],
        [is_first, is_last]: [bool; 2],
        restored: &mut Restored,
    ) -> Result<()> {
        if rows.iter().any(|row| !row.get("display_metadata").is_null()) {
            tx.ensure_display_metadata()?;
        }
        let (sessions, messages) = (self.target(tx, SESSIONS)?, self.target(tx, MESSAGES)?);
        if tx.find_session(&self.id)?.is_none() {
            // The rows that were found or written before went with it.
            if !is_first || self.present.is_any() {
                let message =
                    format!("session {:?} was deleted while it was being thawed; it is still frozen", self.id);
                return Err(Error::new(ErrorKind::Stale, message).with_hint("run the command again"));
            }
            require_columns(&sessions, &self.session)?;
            self.insert_dependants(tx, |table| table.name == PROMPTS)?;
            restored.new_title = place::insert_session(tx, &sessions, self.session.clone())?;
            self.insert_dependants(tx, |table| table.name != PROMPTS)?;
        } else if *self.session.get("pinned") == Cell::Integer(1) {
            tx.conn.execute("UPDATE sessions SET pinned = 1 WHERE id = ?1 AND NOT pinned", [&self.id])?;
        }
        restored.pinned = *self.session.get("pinned") == Cell::Integer(1);
        rows.iter().try_for_each(|row| require_columns(&messages, row))?;
        place::keeping_session_row(tx, &sessions, &self.id, || place::insert_messages(&tx.conn, &messages, rows))?;
        place::set_partial(&tx.conn, &self.id, !is_last)
    }

    fn target(&self, store: &ReadOnlyStore, at: usize) -> Result<Table> {
        let table = &self.frozen.tables()[at];
        Table::read(&store.conn, &table.name, &table.key)
    }

    fn insert_dependants(&self, tx: &Tx<'_>, is_due: impl Fn(&Table) -> bool) -> Result<()> {
        let mut emptied = HashSet::new();
        for (at, row) in self.dependants.iter().filter(|(at, _)| is_due(&self.frozen.tables()[*at])) {
            let (table, mut row) = (self.target(tx, *at)?, row.clone());
            require_columns(&table, &row)?;
            if table.name == PROMPTS {
                table.insert_unless_present(&tx.conn, &row)?;
                continue;
            }
            // A trigger may have given the session's new row a first row here, which the frozen ones replace.
            if emptied.insert(&self.frozen.tables()[*at].name) {
                tx.conn.execute(
                    &format!("DELETE FROM {} WHERE {} = ?1", quoted(&table.name), quoted(&table.key)),
                    [&self.id],
                )?;
            }
            row.set(&table.key, self.id.clone());
            table.insert_under_free_key(&tx.conn, row)?;
        }
        Ok(())
    }
}

fn require_columns(table: &Table, row: &Record) -> Result<()> {
    let Some(column) = table.lacks(row).next() else { return Ok(()) };
    let message = format!("the store has no place for the session's column {}.{column}", table.name);
    Err(Error::new(ErrorKind::Unsupported, message)
        .with_hint("open the store once with the Hermes that wrote the session, or export the session"))
}

impl Present {
    fn of(store: &ReadOnlyStore, frozen: &Frozen<'_>, id: &str) -> Result<Self> {
        let messages = &frozen.tables()[MESSAGES];
        let mut lookup =
            store.conn.prepare_cached("SELECT session_id IS ?2 AND timestamp IS ?3 FROM messages WHERE id = ?1")?;
        let (mut ours, mut is_taken) = (HashSet::new(), false);
        frozen.each_row(Reading::Newest(&["id", "timestamp"]), |_, cells| {
            let (row_id, timestamp) = (messages.get(&cells, "id"), messages.get(&cells, "timestamp"));
            match (lookup.query_row((row_id, id, timestamp), |row| row.get(0)).optional()?, row_id) {
                (Some(true), &Cell::Integer(row_id)) => drop(ours.insert(row_id)),
                (found, _) => is_taken |= found.is_some(),
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let has_rows = store.conn.prepare_cached("SELECT 1 FROM messages WHERE session_id = ?1")?.exists([id])?;
        if !is_taken && (!has_rows || !ours.is_empty()) {
            return Ok(Self::ById(ours));
        }
        let (stored, mut counts) = (Table::read(&store.conn, "messages", "session_id")?, HashMap::new());
        stored.each_row(store, &id, |cells| {
            *counts.entry(says(&stored.record(cells))).or_default() += 1;
            Ok(())
        })?;
        Ok(Self::ByContent(counts))
    }

    fn is_any(&self) -> bool {
        match self {
            Self::ById(ids) => !ids.is_empty(),
            Self::ByContent(counts) => !counts.is_empty(),
        }
    }

    /// The row as it is to be inserted, unless the store has it.
    fn if_missing(&mut self, mut row: Record) -> Option<Record> {
        match self {
            Self::ById(ids) => (!matches!(row.get("id"), Cell::Integer(id) if ids.contains(id))).then_some(row),
            Self::ByContent(counts) => {
                if let Some(count @ 1..) = counts.get_mut(&says(&row)) {
                    *count -= 1;
                    return None;
                }
                row.take("id");
                row.take("display_order");
                Some(row)
            }
        }
    }
}

fn says(row: &Record) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for name in ["role", "content", "tool_call_id", "tool_calls", "timestamp"] {
        hash_value(&mut hasher, row.get(name).as_ref());
    }
    hasher.finalize()
}
