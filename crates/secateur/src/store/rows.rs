//! Reading, inserting, copying and updating single rows of `messages`.

use rusqlite::types::ToSql;
use rusqlite::{Params, params_from_iter};
use serde_json::json;

use super::cell::Cell;
use super::row::Row;
use super::schema::{LIVE, quoted};
use super::{ReadOnlyStore, Tx, now, random_hex};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Message, MessageId};

/// New values for some columns of a row.
pub(crate) type Changes = Vec<(&'static str, Cell)>;

/// Where a row stands. `Withdrawn` rows were undone by the user or superseded by a copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowState {
    Live,
    Archived,
    Withdrawn,
}

impl RowState {
    /// From the values of `active` and `compacted`.
    pub(crate) fn of(active: &Cell, compacted: &Cell) -> Self {
        match (active, compacted) {
            (Cell::Integer(0), Cell::Integer(1)) => Self::Archived,
            (Cell::Integer(0), _) => Self::Withdrawn,
            _ => Self::Live,
        }
    }

    pub(crate) fn flags(self) -> Changes {
        let flag = |state| Cell::Integer(i64::from(self == state));
        vec![("active", flag(Self::Live)), ("compacted", flag(Self::Archived))]
    }
}

#[derive(Debug, Clone)]
pub(crate) struct StoredRow {
    pub(crate) id: MessageId,
    pub(crate) state: RowState,
    pub(crate) row: Row,
}

impl StoredRow {
    pub(crate) fn message(&self) -> Message {
        self.row.decode(self.id)
    }
}

/// Selects the live rows of session `?1`. Its ids come from a covering index, so archived rows are never read.
pub(crate) fn live_in_session() -> String {
    format!("id IN (SELECT id FROM messages WHERE session_id = ?1 AND {LIVE})")
}

impl ReadOnlyStore {
    /// The live transcript: what goes to the model, in order.
    pub fn messages(&self, session_id: &str) -> Result<Vec<Message>> {
        self.read(|| {
            self.require_session(session_id)?;
            self.require_agreeing_indexes(&session_id)?;
            let mut messages = Vec::new();
            self.each_row(&live_in_session(), [session_id], |stored| messages.push(stored.message()))?;
            Ok(messages)
        })
    }

    /// A session's rows are found through an index, so a damaged one would drop some unnoticed. The others would not.
    pub(crate) fn require_agreeing_indexes(&self, session_id: &dyn ToSql) -> Result<()> {
        let mut answers = Vec::new();
        for index in &self.schema()?.session_indexes {
            let sql =
                format!("SELECT count(*), total(id) FROM messages INDEXED BY {} WHERE session_id = ?1", quoted(index));
            answers.push(self.conn.prepare_cached(&sql)?.query_row([session_id], |row| <(i64, f64)>::try_from(row))?);
        }
        if answers.windows(2).all(|pair| pair[0] == pair[1]) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Damaged, "the store's indexes disagree on a session's rows")
            .with_hint("`secateur sessions check` lists the damage; keep a copy of the file"))
    }

    /// Visits the rows that meet an SQL condition, in id order.
    pub(crate) fn each_row(
        &self,
        condition: &str,
        params: impl Params,
        mut visit: impl FnMut(StoredRow),
    ) -> Result<()> {
        let columns = Row::select_list(&*self.schema()?);
        let sql = format!("SELECT id, active, compacted, {columns} FROM messages WHERE {condition} ORDER BY id");
        let mut statement = self.conn.prepare_cached(&sql)?;
        let mut results = statement.query(params)?;
        while let Some(result) = results.next()? {
            let state = RowState::of(&result.get(1)?, &result.get(2)?);
            visit(StoredRow { id: MessageId(result.get(0)?), state, row: Row::read(result, 3)? });
        }
        Ok(())
    }

    pub(crate) fn rows_where(&self, condition: &str, params: impl Params) -> Result<Vec<StoredRow>> {
        let mut rows = Vec::new();
        self.each_row(condition, params, |stored| rows.push(stored))?;
        Ok(rows)
    }

    pub(crate) fn row_in_session(&self, session_id: &str, id: MessageId) -> Result<Option<StoredRow>> {
        Ok(self.rows_where("id = ?1 AND +session_id = ?2", (id.0, session_id))?.pop())
    }
}

/// Hands out timestamps that rise within a transaction, as equal ones would make equal messages look like copies.
pub(crate) struct Clock(f64);

impl Clock {
    pub(crate) fn new() -> Self {
        Self(now())
    }

    fn tick(&mut self) -> f64 {
        self.0 += 1e-6;
        self.0
    }
}

impl Tx<'_> {
    /// Inserts a live row, first filling in its timestamp and uid if it has none. The counters are the caller's job.
    pub(crate) fn insert_row(&self, session_id: &str, row: &mut Row, clock: &mut Clock) -> Result<MessageId> {
        if row.get("timestamp").is_null() {
            row.set("timestamp", Cell::Real(clock.tick()));
        }
        if row.get("message_uid").is_null() && self.schema()?.has_message_column("message_uid") {
            row.set("message_uid", random_hex().into());
        }
        if !row.get("display_metadata").is_null() {
            self.ensure_display_metadata()?;
        }
        let (names, cells): (Vec<_>, Vec<_>) = row.cells().filter(|(_, cell)| !cell.is_null()).unzip();
        let slots = ", ?".repeat(names.len());
        let sql = format!("INSERT INTO messages (session_id, active, {}) VALUES (?, 1{slots})", names.join(", "));
        let values = cells.into_iter().map(|cell| cell as &dyn ToSql);
        self.conn
            .prepare_cached(&sql)?
            .execute(params_from_iter([&session_id as &dyn ToSql].into_iter().chain(values)))?;
        Ok(MessageId(self.conn.last_insert_rowid()))
    }

    /// Inserts a copy of a row, unknown columns included, but for `changes` and the two display columns.
    pub(crate) fn copy_row(&self, id: MessageId, changes: &Changes) -> Result<MessageId> {
        self.copy_rows(&[id], changes)?;
        Ok(MessageId(self.conn.last_insert_rowid()))
    }

    /// As [`Tx::copy_row`], in id order. It is one statement, as each statement adds a segment to the search index.
    pub(super) fn copy_rows(&self, ids: &[MessageId], changes: &Changes) -> Result<()> {
        self.prepare_for(changes)?;
        let schema = self.schema()?;
        let is_copied = |name: &&String| !matches!(name.as_str(), "id" | "display_identity" | "display_order");
        let source = |name: &String| match changes.iter().position(|(changed, _)| changed == name) {
            Some(at) => format!("?{}", at + 2),
            None => quoted(name),
        };
        let (names, sources): (Vec<_>, Vec<_>) =
            schema.message_columns.iter().filter(is_copied).map(|name| (quoted(name), source(name))).unzip();
        let sql = format!(
            "INSERT INTO messages ({}) SELECT {} FROM messages WHERE id IN (SELECT value FROM json_each(?1)) ORDER BY id",
            names.join(", "),
            sources.join(", ")
        );
        self.run(&sql, json!(ids).to_string().into(), changes)
    }

    pub(crate) fn update_row(&self, id: MessageId, changes: &Changes) -> Result<()> {
        self.prepare_for(changes)?;
        let sets: Vec<_> = changes.iter().enumerate().map(|(at, (name, _))| format!("{name} = ?{}", at + 2)).collect();
        self.run(&format!("UPDATE messages SET {} WHERE id = ?1", sets.join(", ")), Cell::Integer(id.0), changes)
    }

    /// As [`Tx::update_row`] for each. The rows that only get a plain text body share one statement.
    pub(super) fn update_rows<'a>(&self, edits: impl Iterator<Item = (MessageId, &'a Changes)>) -> Result<()> {
        let mut bodies = Vec::new();
        for (id, changes) in edits {
            let only_body = if let [("content", Cell::Text(body))] = changes.as_slice() { Some(body) } else { None };
            match only_body.and_then(|body| str::from_utf8(body).ok()).filter(|text| !text.contains('\0')) {
                Some(text) => bodies.push((id, text)),
                None => self.update_row(id, changes)?,
            }
        }
        let sql = "UPDATE messages SET content = edit.value ->> 1 FROM json_each(?1) AS edit
                   WHERE messages.id = edit.value ->> 0";
        self.run(sql, json!(bodies).to_string().into(), &Changes::new())
    }

    /// `rows` is `?1`, and the changed values follow it.
    fn run(&self, sql: &str, rows: Cell, changes: &Changes) -> Result<()> {
        let values = [&rows].into_iter().chain(changes.iter().map(|(_, cell)| cell));
        Ok(self.conn.prepare_cached(sql)?.execute(params_from_iter(values)).map(drop)?)
    }

    fn prepare_for(&self, changes: &Changes) -> Result<()> {
        match changes.iter().any(|(name, _)| *name == "display_metadata") {
            true => self.ensure_display_metadata(),
            false => Ok(()),
        }
    }

    /// The one change that we make to an existing schema. Hermes 0.19 ignores the column, and 0.22 has it.
    pub(crate) fn ensure_display_metadata(&self) -> Result<()> {
        if !self.schema()?.has_message_column("display_metadata") {
            self.conn.execute_batch("ALTER TABLE messages ADD COLUMN display_metadata TEXT")?;
        }
        Ok(())
    }
}
