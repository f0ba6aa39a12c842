//! Frozen sessions unpacked into a temporary store, so that whatever reads a store can read them.

use std::ops::ControlFlow;

use rusqlite::Connection;

use super::Failure;
use super::cold::{ColdFile, Entry, Frozen, Reading};
use super::tables::{MESSAGES, PROMPTS, SESSIONS, Table};
use crate::error::{ErrorKind, Result};
use crate::store::ReadOnlyStore;
use crate::store::cell::Cell;
use crate::store::schema::quoted;

/// One session with all its rows. SQLite keeps a small one in memory, and a large one in a file that has no name.
pub(super) fn of_session(cold: &ColdFile, entry: &Entry) -> Result<ReadOnlyStore> {
    cold.with(entry, |frozen| {
        let view = with_tables(cold, frozen.tables())?;
        for reading in [Reading::Head, Reading::Messages] {
            frozen.each_row(reading, |table, cells| {
                let table = &frozen.tables()[table];
                table.insert(&view.conn, &table.record(cells)).map(ControlFlow::Continue)
            })?;
        }
        Ok(view)
    })
}

/// The own row of each session and the time of its newest message, which is all that filters and lineage read.
/// `None` if no session is readable; the damaged ones are added to `failures`.
pub(super) fn of_summaries(cold: &ColdFile, failures: &mut Vec<Failure>) -> Result<Option<ReadOnlyStore>> {
    let mut view = None;
    for entry in cold.entries("")? {
        let added = cold.with(&entry, |frozen| match &view {
            Some(view) => add_summary(view, frozen),
            None => add_summary(view.insert(with_tables(cold, &frozen.tables()[..=MESSAGES])?), frozen),
        });
        match added {
            Err(error) if error.kind() == ErrorKind::Damaged => failures.push(Failure::of(&entry.session.id, &error)),
            added => added?,
        }
    }
    Ok(view)
}

fn add_summary(view: &ReadOnlyStore, frozen: &Frozen<'_>) -> Result<()> {
    let (row, _) = frozen.head(Reading::Summary)?;
    let schema = view.schema()?;
    for column in frozen.tables()[SESSIONS].columns.iter().filter(|column| !schema.has_session_column(&column.name)) {
        view.conn.execute(&format!("ALTER TABLE sessions ADD COLUMN {}", column.definition()), [])?;
    }
    frozen.tables()[SESSIONS].insert(&view.conn, &row)?;
    let (about, insert) = (frozen.about(), "INSERT INTO messages (session_id, timestamp) VALUES (?1, ?2)");
    if about.rows > 0 {
        view.conn.prepare_cached(insert)?.execute((&about.id, about.last_message_at.map_or(Cell::Null, Cell::Real)))?;
    }
    Ok(())
}

fn with_tables(cold: &ColdFile, tables: &[Table]) -> Result<ReadOnlyStore> {
    let conn = Connection::open("")?;
    conn.execute_batch("PRAGMA foreign_keys = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000; BEGIN")?;
    for (at, table) in tables.iter().enumerate() {
        let columns: Vec<_> = table.columns.iter().map(|column| column.definition()).collect();
        let key = match at {
            SESSIONS | MESSAGES => "PRIMARY KEY (id)".to_owned(),
            _ if table.name == PROMPTS => "PRIMARY KEY (hash)".to_owned(),
            _ => format!("FOREIGN KEY ({}) REFERENCES sessions ON DELETE CASCADE", quoted(&table.key)),
        };
        conn.execute(
            &format!("CREATE TABLE IF NOT EXISTS {} ({}, {key})", quoted(&table.name), columns.join(", ")),
            [],
        )?;
    }
    conn.execute_batch("CREATE INDEX by_session ON messages (session_id, timestamp)")?;
    ReadOnlyStore::on(conn, &cold.path)
}
