//! The PostgreSQL implementation of `Writer`.

use std::collections::HashSet;

use super::held::SessionState;
use super::link::{Statement, column};
use super::reader::View;
use super::rows::{self, Encoded};
use super::sessions::pack_attachments;
use crate::engine::query::{Arrival, Deletion, Inserted};
use crate::engine::{Reader, Writer};
use crate::error::Result;
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::columns::DISPLAY_COLUMNS;
use crate::hermes::record::{PROMPTS, Record, SessionRecord};
use crate::hermes::row::{Changes, Row, RowState};
use crate::hermes::session::no_such_session;
use crate::hermes::title::free_title;
use crate::ids::{random_hex, short_hash};
use crate::message::MessageId;
use crate::progress::{Progress, step};

impl View<'_> {
    /// Adds rows at the end of the session, and returns the id of the last.
    fn add_rows(&self, session_id: &str, new: Vec<Encoded>) -> Result<MessageId> {
        let count = new.len() as i64;
        let last = self.held.change(session_id, |state| {
            state.last_row_id += count;
            state.last_row_id
        })?;
        rows::insert(self.tx, session_id, MessageId(last - count + 1), new).map(|()| MessageId(last))
    }

    /// Whether the session exists. If so, it cannot be deleted before this transaction ends.
    fn keeps(&self, session_id: &str) -> Result<bool> {
        let lock = Statement::new("SELECT FROM secateur.sessions WHERE id = $1 FOR KEY SHARE");
        Ok(!self.tx.query(lock.with_bytes(session_id))?.is_empty())
    }

    /// Links the sessions that were imported before their parent, except one that would close a cycle.
    fn adopt_children(&self, parent: &str) -> Result<()> {
        let waiting = Statement::new("SELECT id FROM secateur.sessions WHERE awaited_parent = $1");
        let children = self.texts::<1>(waiting.with_bytes(parent))?.concat();
        let mut line = HashSet::new();
        let mut next = (!children.is_empty()).then(|| parent.to_owned());
        while let Some(id) = next.take().filter(|id| line.insert(id.clone())) {
            next = self.session_row(&id, &["parent_session_id"])?.and_then(|row| row.text("parent_session_id"));
        }
        for child in children {
            self.held.change(&child, |state| {
                state.awaited_parent = None;
                state.row.set("parent_session_id", (!line.contains(&child)).then(|| parent.to_owned()));
            })?;
        }
        Ok(())
    }
}

fn encoded(row: &Row, state: RowState) -> Encoded {
    let flags = state.flags();
    let cells = row.cells().chain(flags.iter().map(|(name, cell)| (*name, cell)));
    Encoded::of(cells.filter(|(_, cell)| !cell.is_null()).map(|(name, cell)| (name, cell.as_ref())))
}

impl Writer for View<'_> {
    fn insert_session(&self, session: &SessionRecord, arrival: Arrival) -> Result<Inserted> {
        let id = session.row.text("id").unwrap_or_default();
        let mut state = SessionState::default();
        session.row.0.iter().filter(|(name, _)| name != "system_prompt").for_each(|(name, cell)| state.set(name, cell));
        state.row.set("id", id.clone());
        if let Some(parent) = state.row.text("parent_session_id").filter(|parent| *parent != id)
            && !self.keeps(&parent)?
        {
            if arrival == Arrival::New {
                return Err(self.tx.collided());
            }
            state.row.take("parent_session_id");
            state.awaited_parent = Some(parent.into_bytes());
        }
        let mut inserted = Inserted::default();
        if arrival == Arrival::Imported {
            let holder = "SELECT id FROM secateur.sessions WHERE has_unique_title AND title = $1";
            let is_taken = |title: &str| Ok(!self.texts::<1>(Statement::new(holder).with_bytes(title))?.is_empty());
            inserted.new_title = free_title(&mut state.row, is_taken)?;
        }
        self.held.insert(&id, state, pack_attachments(session))?;
        if arrival == Arrival::Imported {
            self.adopt_children(&id)?;
        }
        Ok(inserted)
    }

    fn update_session(&self, session_id: &str, changes: &Changes) -> Result<()> {
        let columns = self.columns()?;
        let known = changes.iter().filter(|(name, _)| columns.has_session_column(name));
        self.held.change(session_id, |state| known.for_each(|(name, cell)| state.set(name, cell)))
    }

    fn delete_sessions(&self, deletion: &Deletion<'_>, progress: &dyn Progress) -> Result<u64> {
        let ids = Vec::from_iter(deletion.stored.iter().map(|&(id, _)| id));
        let on_ids = |sql| Statement::new(sql).with_list(&ids);
        let children = on_ids("SELECT id FROM secateur.sessions WHERE parent_id = ANY($1) AND id <> ALL($1)");
        for [child] in self.texts(children)? {
            self.held.change(&child, |state| state.row.take("parent_session_id"))?;
        }
        ids.iter().for_each(|id| self.held.note_deleted(id));
        self.tx.queue(on_ids("DELETE FROM secateur.sessions WHERE id = ANY($1)"))?;
        self.tx.queue(on_ids("DELETE FROM secateur.append_receipts WHERE session_id = ANY($1)"))?;
        let mut rows = 0;
        // In portions, so that no statement outlasts the time-out.
        for ids in ids.chunks(64) {
            let delete = "WITH gone AS (DELETE FROM secateur.messages WHERE session_id = ANY($1) RETURNING 1)
                          SELECT count(*) FROM gone";
            for count in self.tx.query(Statement::new(delete).with_list(ids))? {
                rows += column::<i64>(&count, 0)?.unsigned_abs();
            }
            step(progress, ids.len() as u64)?;
        }
        Ok(rows)
    }

    fn insert_row(&self, session_id: &str, row: &Row, state: RowState) -> Result<MessageId> {
        self.add_rows(session_id, vec![encoded(row, state)])
    }

    fn insert_live_rows(&self, rows: &[(&str, Row)]) -> Result<Vec<MessageId>> {
        let mut ids = Vec::new();
        for run in rows.chunk_by(|(one, _), (next, _)| one == next) {
            let last = self.add_rows(run[0].0, run.iter().map(|(_, row)| encoded(row, RowState::Live)).collect())?;
            ids.extend((0..run.len() as i64).rev().map(|before| MessageId(last.0 - before)));
        }
        Ok(ids)
    }

    fn replace_row(&self, session_id: &str, id: MessageId, row: &Row) -> Result<()> {
        self.delete_rows(session_id, &[id])?;
        rows::insert(self.tx, session_id, id, vec![encoded(row, RowState::Live)])
    }

    fn set_system_prompt(&self, session_id: &str, prompt: &str) -> Result<()> {
        let mut session = self.session_record(session_id.into())?.ok_or_else(|| no_such_session(session_id))?;
        let earlier = session.row.get("system_prompt_hash").clone();
        session.dependants.retain(|(table, row)| table != PROMPTS || *row.get("hash") != earlier);
        session.set_system_prompt(prompt);
        self.update_session(session_id, &vec![("system_prompt_hash", session.row.get("system_prompt_hash").clone())])?;
        let update = Statement::new("UPDATE secateur.sessions SET attachments = $2 WHERE id = $1");
        self.tx.queue(update.with_bytes(session_id).with(pack_attachments(&session)))
    }

    fn insert_records(&self, session_id: &str, records: &[Record]) -> Result<()> {
        // As in a file, a row from a store without uids gets one.
        let with_uid = |row: &Record| {
            let uid = (!row.has("message_uid")).then(random_hex);
            let cells = row.0.iter().map(|(name, cell)| (name.as_str(), cell.as_ref()));
            Encoded::of(cells.chain(uid.as_ref().map(|uid| ("message_uid", CellRef::from(uid)))))
        };
        self.add_rows(session_id, records.iter().map(with_uid).collect())?;
        self.tx.flush()
    }

    fn copy_rows(&self, session_id: &str, ids: &[MessageId], changes: &Changes) -> Result<MessageId> {
        let copy = |mut row: Record| {
            DISPLAY_COLUMNS.into_iter().for_each(|name| row.set(name, Cell::Null));
            changes.iter().for_each(|(name, cell)| row.set(name, cell.clone()));
            Encoded::of_record(&row)
        };
        self.add_rows(session_id, rows::records(self.tx, session_id, ids)?.into_iter().map(copy).collect())
    }

    fn update_rows(&self, session_id: &str, edits: &[(MessageId, &Changes)]) -> Result<()> {
        self.raise_revision(session_id)?;
        rows::update(self.tx, session_id, edits)
    }

    fn delete_rows(&self, session_id: &str, ids: &[MessageId]) -> Result<()> {
        self.raise_revision(session_id)?;
        rows::delete(self.tx, session_id, ids)
    }

    fn receipt(&self, session_id: &str, key: &str) -> Result<Option<String>> {
        let select = "SELECT receipt FROM secateur.append_receipts WHERE session_id = $1 AND key_hash = $2";
        Ok(self.texts::<1>(Statement::new(select).with_bytes(session_id).with_bytes(short_hash(key)))?.concat().pop())
    }

    fn set_receipt(&self, session_id: &str, key: &str, receipt: &str) -> Result<()> {
        let upsert = "INSERT INTO secateur.append_receipts VALUES ($1, $2, $3)
                      ON CONFLICT (session_id, key_hash) DO UPDATE SET receipt = $3";
        self.tx.queue(Statement::new(upsert).with_bytes(session_id).with_bytes(short_hash(key)).with_bytes(receipt))
    }

    fn set_import_mark(&self, key: &str, value: &str) -> Result<()> {
        let upsert = "INSERT INTO secateur.import_marks VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET mark = $2";
        self.tx.queue(Statement::new(upsert).with_bytes(key).with_bytes(value))
    }

    fn raise_revision(&self, session_id: &str) -> Result<()> {
        self.held.change(session_id, |state| state.edit_mark = self.held.token)
    }
}
