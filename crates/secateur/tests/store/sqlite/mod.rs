//! The tests on a SQLite file.

#[path = "../behaviour/mod.rs"]
mod behaviour;
mod crash;
mod files;
mod format;
mod leases;

use std::path::PathBuf;

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use secateur::{ReadOnlyStore, Store};
use tempfile::TempDir;

use crate::support::{ScratchOn, Stored, TestEngine, select_on};

type Scratch = ScratchOn<Engine>;

pub(crate) struct Engine {
    folder: TempDir,
}

impl Engine {
    fn path(&self) -> PathBuf {
        self.folder.path().join("state.db")
    }

    fn connect(&self) -> Connection {
        Connection::open(self.path()).unwrap()
    }
}

impl TestEngine for Engine {
    fn create() -> (Self, Store) {
        let engine = Self { folder: TempDir::new().unwrap() };
        let store = Store::create(engine.path()).unwrap();
        (engine, store)
    }

    fn open(&self) -> Store {
        Store::open(self.path()).unwrap()
    }

    fn open_to_read(&self) -> ReadOnlyStore {
        ReadOnlyStore::open(self.path()).unwrap()
    }

    fn execute(&self, sql: &str) {
        self.connect().execute_batch(sql).unwrap();
    }

    fn execute_uncommitted(&self, sql: &str) -> Box<dyn FnOnce() + Send> {
        let writer = self.connect();
        writer.execute_batch(&format!("BEGIN IMMEDIATE; {sql}")).unwrap();
        Box::new(move || writer.execute_batch("COMMIT").unwrap())
    }

    fn refuse_inserts(&self) {
        self.execute("CREATE TRIGGER refuse BEFORE INSERT ON messages BEGIN SELECT raise(ABORT, 'no'); END");
    }

    fn indexed_under(&self, word: &str) -> Vec<i64> {
        let rows = self.select(&format!("SELECT rowid FROM messages_fts('{word}')"));
        rows.iter().map(|row| ValueRef::from(&row[0]).as_i64().unwrap()).collect()
    }

    fn select(&self, query: &str) -> Vec<Vec<Stored>> {
        select_on(&self.connect(), query)
    }

    fn assert_indexes_match_rows(&self) {
        for index in ["messages_fts", "messages_fts_trigram"] {
            self.execute(&format!("INSERT INTO {index} ({index}, rank) VALUES ('integrity-check', 1)"));
        }
    }
}
