//! A session's rows as they are stored, for the plan, the proof and the undo file, which each go through them.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::driver::cells_of;
use crate::engine::sqlite::schema::{Schema, quoted_list};
use crate::error::Result;
use crate::hermes::cell::{Cell, CellRef};
use crate::progress::{Progress, step};

/// How much of a session is kept in memory. Later rows are read from the store each time.
const HELD_BYTES: usize = if cfg!(test) { 2000 } else { 24 << 20 };

/// Each row has the values of [`SessionRows::columns`]. The store must stay on one snapshot while this is in use.
pub(super) struct SessionRows<'a> {
    pub(super) store: &'a Db,
    pub(super) session: &'a Cell,
    schema: Arc<Schema>,
    positions: HashMap<String, usize>,
    /// Selects the id, and then all the columns.
    select: String,
    held: Held,
}

/// The session's first rows.
#[derive(Default)]
struct Held {
    ids: Vec<i64>,
    values: Vec<Value>,
    bytes: Vec<u8>,
    is_all: bool,
}

enum Value {
    Plain(CellRef<'static>),
    Text(Range<usize>),
    Blob(Range<usize>),
}

impl<'a> SessionRows<'a> {
    /// For going through the rows once.
    pub(super) fn of(store: &'a Db, session: &'a Cell) -> Result<Self> {
        let schema = store.schema()?;
        let select = format!("SELECT id, {} FROM messages", quoted_list(&schema.messages));
        let positions = schema.messages.iter().cloned().zip(0..).collect();
        Ok(Self { store, session, schema, positions, select, held: Held::default() })
    }

    /// For going through the rows several times.
    pub(super) fn held_in_memory(store: &'a Db, session: &'a Cell, progress: &dyn Progress) -> Result<Self> {
        let (rows, mut held) = (Self::of(store, session)?, Held::default());
        let is_all = rows.read_while(|id, row| step(progress, 0).map(|()| held.add(id, row)))?;
        Ok(Self { held: Held { is_all, ..held }, ..rows })
    }

    pub(super) fn columns(&self) -> &[String] {
        &self.schema.messages
    }

    pub(super) fn position(&self, column: &str) -> Option<usize> {
        self.positions.get(column).copied()
    }

    /// NULL if the store has no such column.
    pub(super) fn value<'r>(&self, row: &[CellRef<'r>], column: &str) -> CellRef<'r> {
        self.position(column).map_or(CellRef::Null, |at| row[at])
    }

    /// Visits each row with its id, in id order.
    pub(super) fn each(&self, mut visit: impl FnMut(i64, &[CellRef<'_>]) -> Result<()>) -> Result<()> {
        for (at, &id) in self.held.ids.iter().enumerate() {
            visit(id, &self.held.row(at, self.columns().len()))?;
        }
        if !self.held.is_all {
            self.read_while(|id, row| visit(id, row).map(|()| true))?;
        }
        Ok(())
    }

    pub(super) fn one<T>(&self, id: i64, visit: impl FnOnce(&[CellRef<'_>]) -> T) -> Result<T> {
        if let Ok(at) = self.held.ids.binary_search(&id) {
            return Ok(visit(&self.held.row(at, self.columns().len())));
        }
        let mut by_id = self.store.conn.prepare_cached(&format!("{} WHERE id = ?1", self.select))?;
        by_id.query_row([id], |row| Ok(cells_of(row, 1 + self.columns().len()).map(|cells| visit(&cells[1..]))))?
    }

    /// Reads the rows that are not held, until `visit` returns false. Returns whether it came to the end.
    fn read_while(&self, mut visit: impl FnMut(i64, &[CellRef<'_>]) -> Result<bool>) -> Result<bool> {
        let mut in_order = self.store.conn.prepare_cached(&format!(
            "{} WHERE id IN (SELECT id FROM messages WHERE session_id = ?1 AND (?2 ISNULL OR +id > ?2)) ORDER BY id",
            self.select
        ))?;
        let mut rows = in_order.query((self.session, self.held.ids.last()))?;
        while let Some(row) = rows.next()? {
            if !visit(row.get(0)?, &cells_of(row, 1 + self.columns().len())?[1..])? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Held {
    /// Returns false, and adds nothing, if the row does not fit.
    fn add(&mut self, id: i64, row: &[CellRef<'_>]) -> bool {
        let row_bytes: usize = row.iter().filter_map(|cell| cell.bytes()).map(<[u8]>::len).sum();
        if self.bytes.len() + row_bytes + size_of_val(self.values.as_slice()) > HELD_BYTES {
            return false;
        }
        self.ids.push(id);
        for &cell in row {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(cell.bytes().unwrap_or_default());
            self.values.push(match cell {
                CellRef::Null => Value::Plain(CellRef::Null),
                CellRef::Integer(number) => Value::Plain(CellRef::Integer(number)),
                CellRef::Real(number) => Value::Plain(CellRef::Real(number)),
                CellRef::Text(_) => Value::Text(start..self.bytes.len()),
                CellRef::Blob(_) => Value::Blob(start..self.bytes.len()),
            });
        }
        true
    }

    fn row(&self, at: usize, width: usize) -> Vec<CellRef<'_>> {
        let cell = |value: &Value| match value {
            Value::Plain(cell) => *cell,
            Value::Text(range) => CellRef::Text(&self.bytes[range.clone()]),
            Value::Blob(range) => CellRef::Blob(&self.bytes[range.clone()]),
        };
        self.values[at * width..][..width].iter().map(cell).collect()
    }
}
