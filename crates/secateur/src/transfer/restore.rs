//! Putting one frozen session back, in short transactions. The same steps finish a freeze or a thaw that was killed.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use rusqlite::OptionalExtension;

use super::cold::{ColdFile, Entry, Frozen, Reading};
use super::directory::{Directory, Identity, Overlap, Place};
use super::ledger::{self, Ledger};
use super::notes::{self, Note};
use super::place::{self, Parent};
use super::spilled;
use super::steps::{Batch, Steps};
use super::tables::{MESSAGES, PROMPTS, Record, Table};
use crate::error::{Error, ErrorKind, Result};
use crate::store::cell::{Cell, hash_value};
use crate::store::schema::quoted;
use crate::store::{ReadOnlyStore, Store, Tx};

/// The sessions that are back in the store but not yet out of the cold file: the id that each has now, by its own.
pub(super) type Thawed = HashMap<String, String>;

pub(super) struct Restore<'a> {
    cold: &'a ColdFile,
    entry: &'a Entry,
    pub(super) identity: Identity,
    parent: Parent,
    session: Record,
    dependants: Vec<(Table, Record)>,
    present: Present,
}

/// How the rows that a killed run has left in the store are recognised.
enum Present {
    ById(HashSet<i64>),
    /// The old ids are taken, as in a store that was made anew. Counts the rows that say each thing.
    ByContent(HashMap<blake3::Hash, u64>),
}

/// What had to differ from the frozen session.
#[derive(Default)]
pub(super) struct Restored {
    pub(super) new_title: Option<String>,
    pub(super) renumbered: bool,
    pub(super) pinned: bool,
}

impl<'a> Restore<'a> {
    /// Reads the whole session once, so that a damaged one is refused before anything is written.
    pub(super) fn prepare(
        store: &ReadOnlyStore,
        cold: &'a ColdFile,
        entry: &'a Entry,
        thawed: &Thawed,
    ) -> Result<Self> {
        let directory = Directory::with_cold(store, Some(cold));
        let identity = directory.identity(entry)?;
        let parent = parent_in_store(&directory, entry, thawed)?;
        cold.with(entry, |frozen| {
            frozen.verify()?;
            let (mut session, dependants) = frozen.head(Reading::Head)?;
            session.set("id", identity.name.clone());
            let dependants = dependants.into_iter().map(|(at, row)| (frozen.tables()[at].clone(), row)).collect();
            let present = Present::of(store, frozen, &identity.name)?;
            Ok(Self { cold, entry, identity, parent, session, dependants, present })
        })
    }

    /// Has the session pinned, if the store has pins.
    pub(super) fn pin(&mut self, store: &ReadOnlyStore) -> Result<()> {
        if store.schema()?.has_session_column("pinned") {
            self.session.set("pinned", Cell::Integer(1));
        }
        Ok(())
    }

    pub(super) fn run(mut self, store: &mut Store, steps: &mut Steps<'_>) -> Result<Restored> {
        for (_, file) in self.dependants.iter().filter(|(table, _)| table.name == spilled::TABLE) {
            spilled::put_back(store.path(), file)?;
        }
        let has_everything = self.identity.overlap == Overlap::Everything;
        let renumbered = !has_everything && matches!(self.present, Present::ByContent(_));
        let mut restored = Restored { renumbered, ..Restored::default() };
        let mut batch = Batch::default();
        let mut is_first = true;
        if !has_everything {
            self.cold.with(self.entry, |frozen| {
                frozen.each_row(Reading::Messages, |_, cells| {
                    if batch.is_full() {
                        steps.write(store, |tx| self.write(tx, &batch.rows, [is_first, false], &mut restored))?;
                        batch = Batch::default();
                        is_first = false;
                    }
                    if let Some(mut row) = self.present.if_missing(frozen.tables()[MESSAGES].record(cells)) {
                        row.set("session_id", self.identity.name.clone());
                        batch.push(row);
                    }
                    Ok(ControlFlow::Continue(()))
                })
            })?;
        }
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
        let name = &self.identity.name;
        if rows.iter().any(|row| !row.get("display_metadata").is_null()) {
            tx.ensure_display_metadata()?;
        }
        let sessions = Table::read(&tx.conn, "sessions", "id")?;
        let messages = Table::read(&tx.conn, "messages", "session_id")?;
        let is_new = is_first && self.identity.overlap == Overlap::Nothing;
        if is_new == tx.find_session(name)?.is_some() {
            let message =
                format!("session {name:?} was deleted or made anew while it was being thawed; it is still frozen");
            return Err(Error::new(ErrorKind::Stale, message).with_hint("run the command again"));
        }
        restored.pinned = *self.session.get("pinned") == Cell::Integer(1);
        if is_new {
            require_columns(&sessions, &self.session)?;
            self.insert_dependants(tx, |table| table.name == PROMPTS)?;
            restored.new_title = place::insert_linked(tx, &sessions, self.session.clone(), &self.parent)?;
            self.insert_dependants(tx, |table| table.name != PROMPTS && table.name != spilled::TABLE)?;
        } else if restored.pinned {
            tx.conn.execute("UPDATE sessions SET pinned = 1 WHERE id = ?1 AND NOT pinned", [name])?;
        }
        if is_first {
            place::adopt_children(tx, &self.entry.session.id, name)?;
        }
        rows.iter().try_for_each(|row| require_columns(&messages, row))?;
        place::keeping_session_row(tx, &sessions, name, || place::insert_messages(&tx.conn, &messages, rows))?;
        self.note_progress(tx, is_last)
    }

    fn note_progress(&self, tx: &Tx<'_>, is_done: bool) -> Result<()> {
        let about = &self.entry.session;
        // If the store knows of a later version, that one is still missing.
        let is_the_latest = notes::frozen_at(tx, &about.id)?.is_none_or(|latest| latest <= about.frozen_at);
        match (is_done, is_the_latest) {
            (true, true) => Note::Frozen.clear(&tx.conn, &about.id)?,
            (false, true) => Note::Frozen.set(&tx.conn, &about.id, &about.frozen_at.to_string())?,
            (_, false) => {}
        }
        match is_done {
            true => Note::Partial.clear(&tx.conn, &self.identity.name),
            false => Note::Partial.set(&tx.conn, &self.identity.name, "1"),
        }
    }

    fn insert_dependants(&self, tx: &Tx<'_>, is_due: impl Fn(&Table) -> bool) -> Result<()> {
        let name = &self.identity.name;
        let mut emptied = HashSet::new();
        for (frozen_table, row) in self.dependants.iter().filter(|(table, _)| is_due(table)) {
            let table = Table::read(&tx.conn, &frozen_table.name, &frozen_table.key)?;
            let mut row = row.clone();
            require_columns(&table, &row)?;
            if table.name == PROMPTS {
                table.insert_unless_present(&tx.conn, &row)?;
                continue;
            }
            if Ledger::owns(&table) && tx.schema()?.has_ledger() {
                ledger::put_back(&tx.conn, &table, row, &self.entry.session.id, name)?;
                continue;
            }
            // A trigger may have given the session's new row a first row here, which the frozen ones replace.
            if emptied.insert(&frozen_table.name) {
                tx.conn.execute(
                    &format!("DELETE FROM {} WHERE {} = ?1", quoted(&table.name), quoted(&table.key)),
                    [name],
                )?;
            }
            row.set(&table.key, name.clone());
            table.insert_under_free_key(&tx.conn, row)?;
        }
        Ok(())
    }
}

fn parent_in_store(directory: &Directory<'_>, child: &Entry, thawed: &Thawed) -> Result<Parent> {
    let Some(id) = child.session.parent_id.clone() else { return Ok(Parent::None) };
    Ok(match directory.relative_of(child, &id)? {
        _ if id == child.session.id => Parent::InStore(directory.identity(child)?.name),
        Some(Place::Store) => Parent::InStore(id),
        Some(Place::Cold(_)) if thawed.contains_key(&id) => Parent::InStore(thawed[&id].clone()),
        Some(Place::Cold(parent)) => match directory.identity(&parent)? {
            Identity { overlap: Overlap::Nothing, .. } => Parent::Awaited(id),
            Identity { name, .. } => Parent::InStore(name),
        },
        // Whatever has the id now is not the parent.
        None if directory.find(&id)?.is_some() => Parent::None,
        None => Parent::Awaited(id),
    })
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
