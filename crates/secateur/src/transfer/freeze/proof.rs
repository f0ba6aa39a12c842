//! What the cold file gave back for a session, to compare with the store before anything leaves it.

use std::ops::ControlFlow;

use rusqlite::Connection;

use crate::error::Result;
use crate::store::ReadOnlyStore;
use crate::store::cell::{Cell, hash_value};
use crate::store::schema::quoted;
use crate::transfer::cold::{Frozen, Reading};
use crate::transfer::place;
use crate::transfer::tables::{MESSAGES, PROMPTS, SESSIONS, Table, layout};

type Digest = [u8; 32];

pub(super) struct Proof {
    pub(super) id: String,
    pub(super) tables: Vec<Table>,
    /// Sorted, as these rows have no order of their own.
    head: Vec<(usize, Digest)>,
    /// Each message's id and digest, in order.
    pub(super) rows: Vec<(i64, Digest)>,
    prompts: Vec<Cell>,
}

/// What is left to do in a store once a session's own row and its messages are gone.
pub(super) struct Leftovers {
    id: String,
    prompts: Vec<Cell>,
}

fn digest(cells: &[Cell]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    cells.iter().for_each(|cell| hash_value(&mut hasher, cell.as_ref()));
    hasher.finalize().into()
}

/// Visits all of a session's rows but its messages, its own first. Visits none if it is not there, ended and unpinned.
pub(super) fn each_head_row(
    store: &ReadOnlyStore,
    tables: &[Table],
    id: &str,
    mut visit: impl FnMut(usize, Vec<Cell>) -> Result<()>,
) -> Result<bool> {
    let row = place::session_row(store, &tables[SESSIONS], &id.to_owned().into())?;
    let Some(row) =
        row.filter(|row| !row.get("ended_at").is_null() && row.get("pinned").number().unwrap_or(0.0) == 0.0)
    else {
        return Ok(false);
    };
    visit(SESSIONS, row.0.into_iter().map(|(_, cell)| cell).collect())?;
    for (at, table) in tables.iter().enumerate().skip(MESSAGES + 1) {
        table.each_row(store, &id, |cells| visit(at, cells))?;
    }
    Ok(true)
}

impl Proof {
    pub(super) fn read_back(frozen: &Frozen<'_>) -> Result<Self> {
        let (id, tables) = (frozen.about().id.clone(), frozen.tables().to_vec());
        let mut proof = Self { id, tables, head: Vec::new(), rows: Vec::new(), prompts: Vec::new() };
        for reading in [Reading::Head, Reading::Messages] {
            frozen.each_row(reading, |at, cells| {
                let table = &proof.tables[at];
                match (at, table.get(&cells, "id")) {
                    (MESSAGES, &Cell::Integer(id)) => proof.rows.push((id, digest(&cells))),
                    _ => proof.head.push((at, digest(&cells))),
                }
                proof.prompts.extend((table.name == PROMPTS).then(|| table.get(&cells, "hash").clone()));
                Ok(ControlFlow::Continue(()))
            })?;
        }
        proof.head.sort_unstable();
        Ok(proof)
    }

    /// Whether the session is idle, and all but its messages are as they were frozen, and no message has been added.
    pub(super) fn head_matches(&self, store: &ReadOnlyStore) -> Result<bool> {
        let names =
            |table: &Table| (table.name.clone(), table.columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>());
        if !layout(store)?.iter().map(names).eq(self.tables.iter().map(names)) {
            return Ok(false);
        }
        let mut head = Vec::new();
        each_head_row(store, &self.tables, &self.id, |at, cells| {
            head.push((at, digest(&cells)));
            Ok(())
        })?;
        head.sort_unstable();
        let mut newest = store.conn.prepare_cached("SELECT max(id) FROM messages WHERE session_id = ?1")?;
        Ok(head == self.head
            && newest.query_row([&self.id], |row| row.get::<_, Option<i64>>(0))? == self.rows.last().map(|(id, _)| *id)
            && store.lease_holders(&self.id)?.is_empty())
    }

    /// Whether the store has these messages as they were frozen.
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

    /// Whether the store has the session as it was frozen, and nothing more of it.
    pub(super) fn matches(&self, store: &ReadOnlyStore) -> Result<bool> {
        Ok(self.head_matches(store)?
            && rows_in_store(&store.conn, &self.id)? == self.rows.len()
            && self.rows_match(&store.conn, &self.rows)?)
    }

    pub(super) fn leftovers(&self) -> Leftovers {
        Leftovers { id: self.id.clone(), prompts: self.prompts.clone() }
    }
}

pub(super) fn rows_in_store(conn: &Connection, id: &str) -> Result<usize> {
    Ok(conn.prepare_cached("SELECT count(*) FROM messages WHERE session_id = ?1")?.query_row([id], |row| row.get(0))?)
}

impl Leftovers {
    /// Removes the rows that depend on the session, and those of its prompts that no other session uses.
    pub(super) fn clear(&self, conn: &Connection, tables: &[Table]) -> Result<()> {
        place::detach(conn, &self.id)?;
        for table in tables[MESSAGES + 1..].iter().filter(|table| table.name != PROMPTS) {
            let delete = format!("DELETE FROM {} WHERE {} = ?1", quoted(&table.name), quoted(&table.key));
            conn.prepare_cached(&delete)?.execute([&self.id])?;
        }
        let tools = if tables[SESSIONS].has("tool_names") { "OR tool_names = ?1" } else { "" };
        let users = format!("SELECT 1 FROM sessions WHERE system_prompt_hash = ?1 {tools}");
        for hash in &self.prompts {
            conn.prepare_cached(&format!("DELETE FROM {PROMPTS} WHERE hash = ?1 AND NOT EXISTS ({users})"))?
                .execute([hash])?;
        }
        Ok(())
    }
}
