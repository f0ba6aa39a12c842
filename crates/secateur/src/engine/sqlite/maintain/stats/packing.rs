//! Predicting a table's size after a rewrite, by simulating how SQLite packs rows into pages.

use rusqlite::types::ValueRef;

use super::scenarios::{PerScenario, RemovedIn};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::schema::{columns_of, quoted, quoted_list};
use crate::engine::sqlite::varint::varint_bytes;
use crate::error::Result;
use crate::progress::{Progress, step};

const LEAF_HEADER: u64 = 8;
/// The approximate size of an interior page's cell: a child page number, a key and a cell pointer.
const INTERIOR_CELL: u64 = 9;
const ROWS_PER_STEP: u64 = 1024;

/// The size of a value in the body of an SQLite record.
pub(super) fn value_bytes(value: ValueRef<'_>) -> u64 {
    match value {
        ValueRef::Null | ValueRef::Integer(0 | 1) => 0,
        ValueRef::Integer(number) => {
            [1, 2, 3, 4, 6, 6, 8, 8][((number.unsigned_abs().ilog2() + 1) / 8).min(7) as usize]
        }
        ValueRef::Real(number) if number.fract() == 0.0 => value_bytes(ValueRef::Integer(number as i64)),
        ValueRef::Real(_) => 8,
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes.len() as u64,
    }
}

/// One row of a table being read.
pub(super) struct Record<'a> {
    pub(super) rowid: i64,
    pub(super) values: &'a [ValueRef<'a>],
    pub(super) bytes: u64,
}

/// Scans a table and returns its size after a rewrite, in each scenario. `visit` says which scenarios remove a row.
pub(super) fn repack(
    store: &Db,
    table: &str,
    progress: &dyn Progress,
    mut visit: impl FnMut(&Record<'_>) -> RemovedIn,
) -> Result<PerScenario<u64>> {
    let page_size = store.conn.query_row("PRAGMA page_size", [], |row| row.get(0))?;
    let mut per_scenario = [Pages { size: page_size, leaves: 1, overflow: 0, filled: LEAF_HEADER }; 3];
    let columns = columns_of(&store.conn, table)?;
    let mut scan = store.conn.prepare(&format!("SELECT _rowid_, {} FROM {}", quoted_list(&columns), quoted(table)))?;
    let (mut rows, mut count) = (scan.query([])?, 0);
    while let Some(row) = rows.next()? {
        let rowid = row.get(0)?;
        let mut values = Vec::with_capacity(columns.len());
        for at in 1..=columns.len() {
            values.push(row.get_ref(at)?);
        }
        // An `INTEGER PRIMARY KEY` is stored only as the rowid, so it takes no space in the record's body.
        let key_bytes =
            values.first().filter(|&&key| key == ValueRef::Integer(rowid)).map_or(0, |&key| value_bytes(key));
        let with_type = |&value| value_bytes(value) + varint_bytes(2 * value_bytes(value) + 13);
        let bytes = 1 + values.iter().map(with_type).sum::<u64>() - key_bytes;
        let removed_in = visit(&Record { rowid, values: &values, bytes });
        for (_, pages) in per_scenario.iter_mut().enumerate().filter(|(scenario, _)| removed_in.stays_in(*scenario)) {
            pages.append(rowid, bytes);
        }
        count += 1;
        if count % ROWS_PER_STEP == 0 {
            step(progress, if table == "messages" { ROWS_PER_STEP } else { 0 })?;
        }
    }
    Ok(per_scenario.map(Pages::bytes))
}

#[derive(Clone, Copy)]
struct Pages {
    size: u64,
    leaves: u64,
    overflow: u64,
    /// The bytes used in the last leaf.
    filled: u64,
}

impl Pages {
    fn append(&mut self, rowid: i64, record: u64) {
        let (most_local, least_local, per_page) = (self.size - 35, (self.size - 12) * 32 / 255 - 23, self.size - 4);
        let mut cell = 2 + varint_bytes(record) + varint_bytes(rowid.cast_unsigned());
        if record <= most_local {
            cell += record;
        } else {
            let snug = least_local + (record - least_local) % per_page;
            let local = if snug <= most_local { snug } else { least_local };
            self.overflow += (record - local).div_ceil(per_page);
            cell += local + 4;
        }
        if self.filled + cell > self.size {
            (self.leaves, self.filled) = (self.leaves + 1, LEAF_HEADER);
        }
        self.filled += cell;
    }

    fn bytes(self) -> u64 {
        let interior = ((self.leaves - 1) * INTERIOR_CELL).div_ceil(self.size);
        (self.leaves + self.overflow + interior) * self.size
    }
}
