//! Writing one frozen session back into the store, in short transactions.
//!
//! Rows that the store already has are skipped, so this also recovers from a freeze or thaw that was killed.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use rusqlite::OptionalExtension;

use crate::engine::sqlite::cold::directory::{Directory, Identity, Overlap, Place};
use crate::engine::sqlite::cold::{ColdFile, Entry, Frozen, Reading};
use crate::engine::sqlite::db::{Db, DbWriter, Tx};
use crate::engine::sqlite::ledger::{self, Ledger};
use crate::engine::sqlite::notes::{self, Note};
use crate::engine::sqlite::place::{self, Parent};
use crate::engine::sqlite::schema::quoted;
use crate::engine::sqlite::tables::{MESSAGES, Table};
use crate::engine::sqlite::work::steps::Steps;
use crate::engine::sqlite::{rows, sessions, spilled};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::record::{Batch, PROMPTS, Record};
use crate::hermes::same_message::message_digest;

/// The sessions that are back in the store but still in the cold file: a map from frozen id to id in the store.
pub(crate) type Thawed = HashMap<String, String>;

pub(crate) struct PutBack<'a> {
    cold: &'a ColdFile,
    entry: &'a Entry,
    pub(crate) identity: Identity,
    parent: Parent,
    session: Record,
    dependants: Vec<(Table, Record)>,
    present: Present,
}

/// The session's rows that the store already has, as after a killed run, and how they are recognised.
enum Present {
    ById(HashSet<i64>),
    /// Used when the frozen row ids do not match the store's, as in a recreated store. Counts rows by content digest.
    ByContent(HashMap<blake3::Hash, u64>),
}

/// How the restored session had to differ from the frozen one.
#[derive(Default)]
pub(crate) struct Restored {
    pub(crate) new_title: Option<String>,
    pub(crate) renumbered: bool,
    pub(crate) pinned: bool,
}

impl<'a> PutBack<'a> {
    /// Reads the whole session once, so that a damaged one is refused before anything is written.
    pub(crate) fn prepare(store: &Db, cold: &'a ColdFile, entry: &'a Entry, thawed: &Thawed) -> Result<Self> {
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

    /// Marks the session to be restored as pinned, if the store's schema has that column.
    pub(crate) fn pin(&mut self, store: &Db) -> Result<()> {
        if store.schema()?.has_session_column("pinned") {
            self.session.set("pinned", Cell::Integer(1));
        }
        Ok(())
    }

    pub(crate) fn run(mut self, store: &mut DbWriter, steps: &mut Steps<'_>) -> Result<Restored> {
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
        let sessions = Table::read(&tx.conn, "sessions", "id")?;
        let is_new = is_first && self.identity.overlap == Overlap::Nothing;
        if is_new == sessions::exists(tx, name)? {
            let message =
                format!("session {name:?} was deleted or made anew while it was being thawed; it is still frozen");
            return Err(Error::new(ErrorKind::Stale, message).with_hint("try again"));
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
        place::add_messages(tx, name, rows)?;
        // Checked afterwards, because adding the rows may have added a column.
        let messages = Table::read(&tx.conn, "messages", "session_id")?;
        rows.iter().try_for_each(|row| require_columns(&messages, row))?;
        self.note_progress(tx, is_last)
    }

    fn note_progress(&self, tx: &Tx<'_>, is_done: bool) -> Result<()> {
        let about = &self.entry.session;
        // If the store records a later freeze of this session, keep that record: the later version is not back yet.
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
            // A trigger on `sessions` may have added a row to this table. The frozen rows replace it.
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
        // Another session now has the parent's id, so do not link to it.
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
    fn of(store: &Db, frozen: &Frozen<'_>, id: &str) -> Result<Self> {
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
        let has_rows = rows::exist(store, id)?;
        if !is_taken && (!has_rows || !ours.is_empty()) {
            return Ok(Self::ById(ours));
        }
        let (stored, mut counts) = (Table::read(&store.conn, "messages", "session_id")?, HashMap::new());
        stored.each_row(store, &id, |cells| {
            *counts.entry(message_digest(&stored.record(cells))).or_default() += 1;
            Ok(())
        })?;
        Ok(Self::ByContent(counts))
    }

    /// Returns the row to insert, or `None` if the store already has it.
    fn if_missing(&mut self, mut row: Record) -> Option<Record> {
        match self {
            Self::ById(ids) => (!matches!(row.get("id"), Cell::Integer(id) if ids.contains(id))).then_some(row),
            Self::ByContent(counts) => {
                if let Some(count @ 1..) = counts.get_mut(&message_digest(&row)) {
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
