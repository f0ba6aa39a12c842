//! Unpacks one frozen session into a temporary store, so that the usual queries can read it.
//!
//! SQLite keeps a small temporary store in memory, and a large one in an unnamed file.

use std::ops::ControlFlow;
use std::path::Path;

use rusqlite::Connection;

use super::{ColdFile, Entry, Reading};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::ledger::Ledger;
use crate::engine::sqlite::schema::quoted;
use crate::engine::sqlite::spilled;
use crate::engine::sqlite::tables::{MESSAGES, SESSIONS, Table};
use crate::error::Result;
use crate::hermes::record::PROMPTS;

/// Unpacks a frozen session into a temporary store, with `name` as its id.
pub(crate) fn of_frozen(cold: &ColdFile, entry: &Entry, name: &str) -> Result<Db> {
    cold.with(entry, |frozen| {
        let temp = with_tables(&cold.path, frozen.tables())?;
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
                    table.insert(&temp.conn, &row)?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(temp)
    })
}

fn with_tables(path: &Path, tables: &[Table]) -> Result<Db> {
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
    Db::on(conn, path)
}
