//! The sessions that a write has locked. Their rows are changed in memory, and written once.

use std::cell::RefCell;
use std::collections::BTreeMap;

use tokio_postgres::Row;

use super::link::{Statement, Transaction, column};
use super::packed::{self, Packer};
use super::sessions;
use crate::engine::query::Revision;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::record::Record;
use crate::hermes::session::no_such_session;
use crate::hermes::session_entry::SessionEntry;
use crate::hermes::title::may_share_title;
use crate::hermes::usual_columns::{Kind, SESSION_COLUMNS, kind_of};
use crate::message::MessageId;

/// How many later writes to a session may pass before a writer can no longer tell whether its own was committed.
const REMEMBERED_WRITES: usize = 32;
const READ_COLUMNS: &str = "id, cells, awaited_parent, last_row_id, edit_mark, write_count, recent_writes";
const WRITTEN_COLUMNS: &str = "cells, owner, source, started_at, title, has_unique_title, parent_id, delegate_from,
                               awaited_parent, last_row_id, edit_mark, write_count, recent_writes";

/// A row of `sessions`, without its attachments.
#[derive(Default)]
pub(super) struct SessionState {
    /// It may lack the columns that have their default.
    pub(super) row: Record,
    pub(super) awaited_parent: Option<Vec<u8>>,
    pub(super) last_row_id: i64,
    pub(super) edit_mark: i64,
    write_count: i64,
    recent_writes: Vec<i64>,
    is_unsaved: bool,
}

impl SessionState {
    pub(super) fn read(tx: &Transaction<'_>, session_id: &str) -> Result<Option<Self>> {
        let select = Statement::new(format!("SELECT {READ_COLUMNS} FROM secateur.sessions WHERE id = $1"));
        tx.query(select.with_bytes(session_id))?.first().map(Self::of).transpose()
    }

    fn of(row: &Row) -> Result<Self> {
        Ok(Self {
            row: packed::to_record(&packed::unpack(column(row, 1)?)?),
            awaited_parent: column(row, 2)?,
            last_row_id: column(row, 3)?,
            edit_mark: column(row, 4)?,
            write_count: column(row, 5)?,
            recent_writes: column(row, 6)?,
            is_unsaved: false,
        })
    }

    pub(super) fn get(&self, name: &str) -> CellRef<'_> {
        let default = || kind_of(SESSION_COLUMNS, name).map_or(CellRef::Null, Kind::default_value);
        if self.row.has(name) { self.row.get(name).as_ref() } else { default() }
    }

    pub(super) fn set(&mut self, name: &str, value: &Cell) {
        self.row.set(name, packed::converted(SESSION_COLUMNS, name, value.as_ref()).unwrap_or_else(|| value.clone()));
    }

    pub(super) fn revision(&self) -> Revision {
        Revision {
            last_id: MessageId(self.last_row_id),
            live_rows: self.get("message_count").integer().unwrap_or_default(),
            edits: vec![Cell::Integer(self.edit_mark), self.get("model_config").into()],
        }
    }

    /// Adds the values of [`WRITTEN_COLUMNS`] to a statement.
    fn add_to(&self, statement: Statement) -> Statement {
        let mut cells = Packer::default();
        self.row.0.iter().for_each(|(name, cell)| cells.add_column(SESSION_COLUMNS, name, cell.as_ref()));
        let entry = SessionEntry::read(|name| self.get(name), None, false);
        let bytes = |text: Option<String>| text.map(String::into_bytes);
        statement
            .then("$?", cells.0)
            .then(", $?", bytes(entry.user_id))
            .then(", $?", entry.source.into_bytes())
            .then(", $?", self.get("started_at").number().unwrap_or_default())
            .then(", $?", bytes(entry.title))
            .then(", $?", !self.get("title").is_null() && !may_share_title(&self.row))
            .then(", $?", bytes(entry.parent_id))
            .then(", $?", bytes(entry.details.delegate_from))
            .then(", $?", self.awaited_parent.clone())
            .then(", $?", self.last_row_id)
            .then(", $?", self.edit_mark)
            .then(", $?", self.write_count)
            .then(", $?", self.recent_writes.clone())
    }
}

/// Something that a write has changed, by which to tell later whether it was committed.
#[derive(Clone)]
pub(super) enum Evidence {
    /// The session, and its count of writes before this one.
    Written(String, i64),
    Deleted(String),
}

pub(super) struct Held<'a> {
    tx: &'a Transaction<'a>,
    /// A random number that names this write, in all its attempts.
    pub(super) token: i64,
    /// `None` for a session that does not exist.
    sessions: RefCell<BTreeMap<String, Option<SessionState>>>,
    evidence: RefCell<Option<Evidence>>,
}

impl<'a> Held<'a> {
    pub(super) fn new(tx: &'a Transaction<'a>, token: i64) -> Self {
        Self { tx, token, sessions: RefCell::default(), evidence: RefCell::default() }
    }

    /// Locks sessions against other writers. Children can still be created.
    pub(super) fn lock(&self, ids: &[&str]) -> Result<()> {
        self.lock_for("NO KEY UPDATE", ids).map(drop)
    }

    /// Locks sessions and their relatives, and keeps them from getting new ones.
    pub(super) fn lock_related(&self, ids: &[&str]) -> Result<()> {
        self.lock_for("UPDATE", ids)?;
        while self.lock_for("UPDATE", &Vec::from_iter(sessions::related(self.tx, ids)?.iter().map(|it| &*it.id)))? {}
        Ok(())
    }

    /// Returns whether any of them was not held yet.
    fn lock_for(&self, strength: &str, ids: &[&str]) -> Result<bool> {
        let mut sessions = self.sessions.borrow_mut();
        let new = Vec::from_iter(ids.iter().copied().filter(|&id| !sessions.contains_key(id)));
        let select = format!("SELECT {READ_COLUMNS} FROM secateur.sessions WHERE");
        let select = match new[..] {
            [] => return Ok(false),
            [id] => Statement::new(format!("{select} id = $1 FOR {strength}")).with_bytes(id),
            _ => Statement::new(format!("{select} id = ANY($1) ORDER BY id FOR {strength}")).with_list(&new),
        };
        let rows = self.tx.query(select)?;
        sessions.extend(new.into_iter().map(|id| (id.to_owned(), None)));
        for row in &rows {
            sessions.insert(String::from_utf8_lossy(column(row, 0)?).into_owned(), Some(SessionState::of(row)?));
        }
        Ok(true)
    }

    /// `None` if the session is not locked.
    pub(super) fn look<T>(&self, id: &str, read: impl FnOnce(&SessionState) -> T) -> Option<Option<T>> {
        self.sessions.borrow().get(id).map(|state| state.as_ref().map(read))
    }

    /// Locks the session if need be, and changes it.
    pub(super) fn change<T>(&self, id: &str, change: impl FnOnce(&mut SessionState) -> T) -> Result<T> {
        self.lock(&[id])?;
        let mut sessions = self.sessions.borrow_mut();
        let state = sessions.get_mut(id).and_then(Option::as_mut).ok_or_else(|| no_such_session(id))?;
        self.sign(id, state);
        state.is_unsaved = true;
        Ok(change(state))
    }

    fn sign(&self, id: &str, state: &mut SessionState) {
        if state.recent_writes.first() != Some(&self.token) {
            self.evidence.replace(Some(Evidence::Written(id.to_owned(), state.write_count)));
            state.write_count += 1;
            state.recent_writes.insert(0, self.token);
            state.recent_writes.truncate(REMEMBERED_WRITES);
        }
    }

    /// If another writer is creating the same session, this collides with it.
    pub(super) fn insert(&self, id: &str, mut state: SessionState, attachments: Vec<u8>) -> Result<()> {
        state.edit_mark = self.token;
        self.sign(id, &mut state);
        let insert = format!("INSERT INTO secateur.sessions (id, attachments, {WRITTEN_COLUMNS}) VALUES ($1, $2, ");
        self.tx.queue(state.add_to(Statement::new(insert).with_bytes(id).with(attachments)).then_sql(")"))?;
        self.sessions.borrow_mut().insert(id.to_owned(), Some(state));
        Ok(())
    }

    pub(super) fn note_deleted(&self, id: &str) {
        self.sessions.borrow_mut().insert(id.to_owned(), None);
        self.evidence.replace(Some(Evidence::Deleted(id.to_owned())));
    }

    /// Queues the changes. Call it before the commit, and before any query of `sessions`.
    pub(super) fn save(&self) -> Result<()> {
        for (id, state) in self.sessions.borrow_mut().iter_mut() {
            if let Some(state) = state.as_mut().filter(|state| state.is_unsaved) {
                state.is_unsaved = false;
                let update = Statement::new(format!("UPDATE secateur.sessions SET ({WRITTEN_COLUMNS}) = ("));
                self.tx.queue(state.add_to(update).then(") WHERE id = $?", id.as_bytes().to_vec()))?;
            }
        }
        Ok(())
    }

    pub(super) fn evidence(&self) -> Option<Evidence> {
        self.evidence.borrow().clone()
    }

    /// Whether an earlier attempt of this write was committed. Taking the lock waits for that attempt to end.
    pub(super) fn was_committed(&self, evidence: &Evidence) -> Result<bool> {
        let (Evidence::Written(id, _) | Evidence::Deleted(id)) = evidence;
        self.lock_for("UPDATE", &[id])?;
        let seen = self.look(id, |state| (state.recent_writes.contains(&self.token), state.write_count)).flatten();
        match (evidence, seen) {
            (Evidence::Deleted(_), seen) => Ok(seen.is_none()),
            (Evidence::Written(_, before), Some((false, count))) if count - before > REMEMBERED_WRITES as i64 => Err(
                Error::new(ErrorKind::Unavailable, "the connection was lost, and the session has changed much since"),
            ),
            (Evidence::Written(..), seen) => Ok(seen.is_some_and(|(has_token, _)| has_token)),
        }
    }
}
