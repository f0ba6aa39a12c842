//! The tests on a SQLite file.

#[path = "../behaviour/mod.rs"]
mod behaviour;
mod crash;
mod files;
mod format;

use std::path::PathBuf;

use rusqlite::Connection;
use secateur::Store;
use tempfile::TempDir;

use crate::support::{ScratchOn, Stored, TestEngine};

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

    fn execute(&self, sql: &str) {
        self.connect().execute_batch(sql).unwrap();
    }

    fn execute_uncommitted(&self, sql: &str) -> Box<dyn FnOnce() + Send> {
        let writer = self.connect();
        writer.execute_batch(&format!("BEGIN IMMEDIATE; {sql}")).unwrap();
        Box::new(move || writer.execute_batch("COMMIT").unwrap())
    }

    fn select(&self, query: &str) -> Vec<Vec<Stored>> {
        let connection = self.connect();
        let mut all = connection.prepare(query).unwrap();
        let width = all.column_count();
        all.query_map([], |row| (0..width).map(|at| row.get(at)).collect()).unwrap().map(|row| row.unwrap()).collect()
    }

    fn assert_indexes_match_rows(&self) {
        for index in ["messages_fts", "messages_fts_trigram"] {
            self.execute(&format!("INSERT INTO {index} ({index}, rank) VALUES ('integrity-check', 1)"));
        }
    }
}
