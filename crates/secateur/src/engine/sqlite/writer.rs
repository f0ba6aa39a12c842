//! The SQLite implementation of `Writer`, for sessions in the store and in the cold file.

use std::cell::RefCell;

use super::cold::directory::{Directory, Place};
use super::cold::{ColdFile, ColdWriter};
use super::ledger::{self, Ledger};
use super::meta::{meta, set_meta};
use super::notes::{Note, receipt_key};
use super::reader::View;
use super::removal::{self, Cause, Removal};
use crate::engine::Writer;
use crate::engine::query::{Arrival, Deletion, Inserted};
use crate::engine::sqlite::db::Tx;
use crate::engine::sqlite::display_trigger::without_display_trigger;
use crate::engine::sqlite::{place, rows, sessions};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::record::{Record, SessionRecord};
use crate::hermes::row::{Changes, Row, RowState};
use crate::hermes::session_entry::SessionEntry;
use crate::message::MessageId;
use crate::progress::{Progress, step};

pub(crate) struct Writing<'a> {
    tx: &'a Tx<'a>,
    frozen_changes: RefCell<FrozenChanges>,
}

/// The changes to make in the cold file after the store's transaction commits. Sessions are named by their stored ids.
#[derive(Default)]
pub(super) struct FrozenChanges {
    added_rows: Vec<(String, Vec<Record>)>,
    orphaned: Vec<String>,
    removed: Vec<String>,
}

pub(crate) type SqliteWriter<'a> = View<'a, Writing<'a>>;

impl<'a> SqliteWriter<'a> {
    /// Sees only the sessions in the store.
    pub(super) fn on(tx: &'a Tx<'a>) -> Self {
        Self::new(tx, None, Writing { tx, frozen_changes: RefCell::default() })
    }

    /// The caller has locked the cold file, if there is one.
    pub(super) fn on_both(tx: &'a Tx<'a>, cold: Option<&'a ColdFile>) -> Self {
        Self::new(tx, Some(Directory::with_cold(tx, cold)), Writing { tx, frozen_changes: RefCell::default() })
    }

    pub(super) fn into_frozen_changes(self) -> FrozenChanges {
        self.access.frozen_changes.into_inner()
    }

    fn add_to_frozen(&self, session_id: &str, stored_id: String, mut added: Vec<Record>) -> Result<()> {
        let newest = self.on_rows_of(session_id.into(), rows::newest_id)?;
        let first = rows::reserve_ids(self.access.tx, added.len() as i64, newest)?;
        for (id, row) in (first..).zip(&mut added) {
            row.set("id", Cell::Integer(id));
            row.set("session_id", stored_id.clone());
        }
        self.access.frozen_changes.borrow_mut().added_rows.push((stored_id, added));
        Ok(())
    }

    /// Queues a frozen session for removal. Returns its number of rows, or 0 if some of them are also in the store.
    fn delete_frozen(&self, session: &SessionEntry, has_ledger: bool) -> Result<u64> {
        self.access.frozen_changes.borrow_mut().removed.push(session.stored_id().to_owned());
        let Some(directory) = &self.directory else { return Ok(0) };
        let Some(Place::Cold(entry)) = directory.find(&session.id)? else { return Ok(0) };
        if has_ledger && let Ok(unpacked) = directory.unpack(&session.id, &entry) {
            ledger::queue_files(&self.store.conn, &unpacked.conn, &session.id)?;
        }
        Ok(if session.details.is_partly_stored { 0 } else { entry.session.rows })
    }
}

impl FrozenChanges {
    pub(super) fn apply(self, cold: &mut ColdWriter) -> Result<()> {
        self.added_rows.iter().try_for_each(|(id, rows)| cold.add_messages(id, rows))?;
        self.orphaned.iter().try_for_each(|id| cold.set_parent(id, None))?;
        cold.remove(&self.removed);
        Ok(())
    }
}

impl Writer for SqliteWriter<'_> {
    fn insert_session(&self, session: &SessionRecord, arrival: Arrival) -> Result<Inserted> {
        place::insert_session(self.access.tx, session, arrival)
    }

    fn update_session(&self, session_id: &str, changes: &Changes) -> Result<()> {
        sessions::update(self.access.tx, session_id, changes)
    }

    fn delete_sessions(&self, deletion: &Deletion<'_>, progress: &dyn Progress) -> Result<u64> {
        let tx = self.access.tx;
        let ledger = Ledger::read(tx)?;
        let mut rows = 0;
        for session in &deletion.frozen {
            rows += self.delete_frozen(session, ledger.is_some())?;
        }
        if deletion.drops_routes {
            removal::remove_routes(tx, deletion.stored.iter().map(|(id, _)| *id))?;
        }
        if !deletion.stored.is_empty() {
            let removal = Removal::new(tx, ledger.as_ref())?;
            without_display_trigger(&tx.conn, || {
                for &(id, marker) in &deletion.stored {
                    rows += removal.remove(id, &removal.prompts_of(id)?, Cause::Deleted(marker))?;
                    step(progress, 1)?;
                }
                Ok(())
            })?;
        }
        deletion.frozen.iter().try_for_each(|session| removal::forget_frozen(&tx.conn, session.stored_id()))?;
        let orphaned = deletion.frozen_orphans.iter().map(|session| session.stored_id().to_owned());
        self.access.frozen_changes.borrow_mut().orphaned.extend(orphaned);
        Ok(rows)
    }

    fn insert_row(&self, session_id: &str, row: &Row, state: RowState) -> Result<MessageId> {
        rows::insert(self.access.tx, session_id, None, row, state)
    }

    fn insert_live_rows(&self, rows: &[(&str, Row)]) -> Result<Vec<MessageId>> {
        rows::insert_live(self.access.tx, rows)
    }

    fn replace_row(&self, session_id: &str, id: MessageId, row: &Row) -> Result<()> {
        rows::delete(self.access.tx, &[id])?;
        rows::insert(self.access.tx, session_id, Some(id), row, RowState::Live).map(drop)
    }

    fn set_system_prompt(&self, session_id: &str, prompt: &str) -> Result<()> {
        let tx = self.access.tx;
        let removal = Removal::new(tx, None)?;
        let earlier = removal.prompts_of(session_id)?;
        place::set_system_prompt(tx, session_id, prompt)?;
        removal.remove_unused(&earlier)
    }

    fn insert_records(&self, session_id: &str, rows: &[Record]) -> Result<()> {
        match self.directory.as_ref().map(|directory| directory.find(session_id)).transpose()?.flatten() {
            Some(Place::Cold(entry)) => self.add_to_frozen(session_id, entry.session.id, rows.to_vec()),
            _ => place::add_messages(self.access.tx, session_id, rows),
        }
    }

    fn copy_rows(&self, _session_id: &str, ids: &[MessageId], changes: &Changes) -> Result<MessageId> {
        rows::copy(self.access.tx, ids, changes)
    }

    fn update_rows(&self, _session_id: &str, edits: &[(MessageId, &Changes)]) -> Result<()> {
        rows::update(self.access.tx, edits)
    }

    fn delete_rows(&self, _session_id: &str, ids: &[MessageId]) -> Result<()> {
        rows::delete(self.access.tx, ids)
    }

    fn receipt(&self, session_id: &str, key: &str) -> Result<Option<String>> {
        meta(&self.store.conn, &receipt_key(session_id, key))
    }

    fn set_receipt(&self, session_id: &str, key: &str, receipt: &str) -> Result<()> {
        set_meta(&self.store.conn, &receipt_key(session_id, key), receipt)
    }

    fn set_import_mark(&self, key: &str, value: &str) -> Result<()> {
        Note::Imported.set(&self.store.conn, key, value)
    }

    fn raise_revision(&self, _session_id: &str) -> Result<()> {
        sessions::raise_revisions(self.access.tx)
    }
}
