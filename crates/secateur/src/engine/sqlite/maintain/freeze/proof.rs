//! Reading a session back from the cold file and comparing it with the store, before its rows are deleted there.

use std::ops::ControlFlow;

use rusqlite::Connection;

use super::contents::{self, each_head_row};
use super::plan::Segment;
use crate::engine::sqlite::cold::{Frozen, Reading};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::ledger::Ledger;
use crate::engine::sqlite::removal::{Cause, Removal};
use crate::engine::sqlite::tables::{MESSAGES, Table};
use crate::engine::sqlite::{leases, spilled};
use crate::error::Result;
use crate::hermes::cell::{Cell, hash_value};
use crate::hermes::record::PROMPTS;

type Digest = [u8; 32];

pub(super) struct Proof<'a> {
    segment: Segment,
    ledger: Option<&'a Ledger>,
    pub(super) tables: Vec<Table>,
    /// The table index and digest of each row that is not a message. Sorted, as these rows have no defined order.
    head: Vec<(usize, Digest)>,
    /// Each message's id and digest, in order.
    pub(super) rows: Vec<(i64, Digest)>,
    pub(super) departure: Departure,
}

/// What is needed to remove a session from the store once its frozen copy has been verified.
pub(super) struct Departure {
    pub(super) id: String,
    pub(super) frozen_at: f64,
    prompts: Vec<Cell>,
}

fn digest(cells: &[Cell]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    cells.iter().for_each(|cell| hash_value(&mut hasher, cell.as_ref()));
    hasher.finalize().into()
}

impl<'a> Proof<'a> {
    pub(super) fn read_back(frozen: &Frozen<'_>, segment: &Segment, ledger: Option<&'a Ledger>) -> Result<Self> {
        let mut proof = Self {
            segment: segment.clone(),
            ledger,
            tables: frozen.tables().iter().filter(|table| table.name != spilled::TABLE).cloned().collect(),
            head: Vec::new(),
            rows: Vec::new(),
            departure: Departure { id: segment.id.clone(), frozen_at: frozen.about().frozen_at, prompts: Vec::new() },
        };
        for reading in [Reading::Head, Reading::Messages] {
            frozen.each_row(reading, |at, cells| {
                let table = &frozen.tables()[at];
                match (at, table.get(&cells, "id")) {
                    (MESSAGES, &Cell::Integer(id)) => proof.rows.push((id, digest(&cells))),
                    // Spilled results are files, which a freeze does not delete, so they need no comparing.
                    _ if table.name == spilled::TABLE => {}
                    _ => proof.head.push((at, digest(&cells))),
                }
                if table.name == PROMPTS {
                    proof.departure.prompts.push(table.get(&cells, "hash").clone());
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        proof.head.sort_unstable();
        Ok(proof)
    }

    /// Whether the session's rows other than messages still match the frozen copy, no message has been added, and no
    /// agent holds a lease or lock on it.
    pub(super) fn head_matches(&self, store: &Db) -> Result<bool> {
        let names =
            |table: &Table| (table.name.clone(), table.columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>());
        if !contents::tables(store, self.ledger)?.iter().map(names).eq(self.tables.iter().map(names)) {
            return Ok(false);
        }
        let mut head = Vec::new();
        let Segment { id, chain_root } = &self.segment;
        each_head_row(store, self.ledger, &self.tables, id, |at, cells| {
            head.push((at, digest(&cells)));
            Ok(())
        })?;
        head.sort_unstable();
        let mut newest = store.conn.prepare_cached("SELECT max(id) FROM messages WHERE session_id = ?1")?;
        Ok(head == self.head
            && newest.query_row([id], |row| row.get::<_, Option<i64>>(0))? == self.rows.last().map(|(id, _)| *id)
            && leases::read(store, Some(&[chain_root, id]))?.holders(chain_root, id).is_empty())
    }

    /// Whether these messages in the store still match their frozen digests.
    pub(super) fn rows_match(&self, conn: &Connection, rows: &[(i64, Digest)]) -> Result<bool> {
        let ids = serde_json::json!(Vec::from_iter(rows.iter().map(|(id, _)| id))).to_string();
        let (mut expected, mut all_equal) = (rows.iter(), true);
        let condition = "id IN (SELECT value FROM json_each(?1)) ORDER BY id";
        self.tables[MESSAGES].each_row_where(conn, condition, &ids, |cells| {
            all_equal &= expected.next().is_some_and(|(_, frozen)| *frozen == digest(&cells));
            Ok(())
        })?;
        Ok(all_equal && expected.next().is_none())
    }

    /// Whether the session in the store matches the frozen copy exactly, with no extra rows.
    pub(super) fn matches(&self, store: &Db) -> Result<bool> {
        Ok(self.head_matches(store)?
            && rows_in_store(&store.conn, &self.segment.id)? == self.rows.len()
            && self.rows_match(&store.conn, &self.rows)?)
    }
}

pub(super) fn rows_in_store(conn: &Connection, id: &str) -> Result<usize> {
    Ok(conn.prepare_cached("SELECT count(*) FROM messages WHERE session_id = ?1")?.query_row([id], |row| row.get(0))?)
}

impl Departure {
    pub(super) fn finish(&self, removal: &Removal<'_>) -> Result<()> {
        removal.remove(&self.id, &self.prompts, Cause::Frozen(self.frozen_at)).map(drop)
    }
}
