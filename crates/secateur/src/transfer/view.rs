//! One session in a temporary store of its own, so that whatever reads a store can read it.
//!
//! SQLite keeps a small one in memory, and a large one in a file that has no name.

use std::ops::ControlFlow;
use std::path::Path;

use rusqlite::Connection;

use super::cold::{ColdFile, Entry, Reading};
use super::ledger::Ledger;
use super::tables::{MESSAGES, PROMPTS, Record, SESSIONS, Table, layout};
use super::{place, spilled};
use crate::error::Result;
use crate::store::ReadOnlyStore;
use crate::store::cell::Cell;
use crate::store::schema::quoted;

/// A frozen session under the id that it goes by.
pub(super) fn of_frozen(cold: &ColdFile, entry: &Entry, name: &str) -> Result<ReadOnlyStore> {
    cold.with(entry, |frozen| {
        let view = with_tables(&cold.path, frozen.tables())?;
        for reading in [Reading::Head, Reading::Messages] {
            frozen.each_row(reading, |at, cells| {
                let table = &frozen.tables()[at];
                let mut row = table.record(cells);
                if at == SESSIONS {
                    entry.session.correct_parent(&mut row);
                }
                if name != entry.session.id && table.name != PROMPTS && table.has(&table.key) {
                    row.set(&table.key, name.to_owned());
                }
                if table.name != spilled::TABLE {
                    table.insert(&view.conn, &row)?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(view)
    })
}

/// A copy of a session in the store.
pub(super) fn of_stored(store: &ReadOnlyStore, id: &Cell) -> Result<ReadOnlyStore> {
    let tables = layout(store)?;
    let view = with_tables(store.path(), &tables)?;
    if let Some(row) = place::session_row(store, &tables[SESSIONS], id)? {
        tables[SESSIONS].insert(&view.conn, &row)?;
    }
    for table in &tables[MESSAGES..] {
        table.each_row(store, id, |cells| table.insert(&view.conn, &table.record(cells)))?;
    }
    Ok(view)
}

pub(super) fn add_messages(view: &ReadOnlyStore, rows: &[Record]) -> Result<()> {
    let mut messages = Table::read(&view.conn, "messages", "session_id")?;
    for row in rows {
        messages.widen_for(&view.conn, row)?;
        messages.insert(&view.conn, row)?;
    }
    Ok(())
}

fn with_tables(path: &Path, tables: &[Table]) -> Result<ReadOnlyStore> {
    let conn = Connection::open("")?;
    conn.execute_batch("PRAGMA foreign_keys = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000; BEGIN")?;
    for (at, table) in tables.iter().enumerate() {
        let mut parts: Vec<_> = table.columns.iter().map(|column| column.definition()).collect();
        match at {
            SESSIONS | MESSAGES => parts.push("PRIMARY KEY (id)".to_owned()),
            _ if table.name == PROMPTS => parts.push("PRIMARY KEY (hash)".to_owned()),
            _ if Ledger::owns(table) || table.name == spilled::TABLE => {}
            _ => parts.push(format!("FOREIGN KEY ({}) REFERENCES sessions ON DELETE CASCADE", quoted(&table.key))),
        }
        conn.execute(&format!("CREATE TABLE IF NOT EXISTS {} ({})", quoted(&table.name), parts.join(", ")), [])?;
    }
    conn.execute_batch("CREATE INDEX by_session ON messages (session_id, timestamp)")?;
    ReadOnlyStore::on(conn, path)
}
