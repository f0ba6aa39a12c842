//! Stores with copies in them, and ways to look at one.

use rusqlite::types::Value as Stored;
use secateur::{Compaction, Message};
use serde_json::Value;

use crate::support::{Home, tool_rounds};

pub(super) const LIVE: &str = "1, 0";
pub(super) const ARCHIVED: &str = "0, 1";
pub(super) const WITHDRAWN: &str = "0, 0";

/// Writes `(timestamp, role, content)` rows with these flags into session `s`, as another program might.
pub(super) fn write_rows(home: &Home, flags: &str, rows: &[(f64, &str, &str)]) {
    if !home.db().exists() {
        home.add_session("s", &[]);
    }
    let (sql, columns) = (home.sql(), "session_id, active, compacted, timestamp, role, content");
    for row in rows {
        sql.execute(&format!("INSERT INTO messages ({columns}) VALUES ('s', {flags}, ?1, ?2, ?3)"), *row).unwrap();
    }
    sql.execute("UPDATE sessions SET message_count = (SELECT sum(active) FROM messages)", []).unwrap();
}

/// Archives the live transcript and inserts it again, as each prune of released Hermes does.
pub(super) fn copy_transcript(home: &Home, session: &str, edit: impl Fn(Vec<Message>) -> Vec<Message>) {
    let mut store = home.store();
    let messages = edit(store.messages(session).unwrap());
    store.archive_and_compact(session, &messages, &Compaction::default()).unwrap();
}

/// Session `s` with 31 messages in five generations, of which the middle three are redundant.
pub(super) fn bloated() -> Home {
    let home = Home::new();
    home.add_session("s", &tool_rounds(15, 10_000));
    (0..4).for_each(|_| copy_transcript(&home, "s", |messages| messages));
    home
}

pub(super) fn table(home: &Home, query: &str) -> Vec<Vec<Stored>> {
    let sql = home.sql();
    let mut rows = sql.prepare(query).unwrap();
    let width = rows.column_count();
    // Broken text would not convert, so all text is read as bytes.
    let value = |value: rusqlite::types::ValueRef<'_>| match value {
        rusqlite::types::ValueRef::Text(bytes) => Stored::Blob([b"text:", bytes].concat()),
        other => other.try_into().unwrap(),
    };
    rows.query_map([], |row| Ok((0..width).map(|at| value(row.get_ref_unwrap(at))).collect()))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

pub(super) fn messages_table(home: &Home) -> Vec<Vec<Stored>> {
    table(home, "SELECT * FROM messages ORDER BY id")
}

pub(super) fn ids(home: &Home) -> String {
    home.scalar("SELECT group_concat(id, ' ' ORDER BY id) FROM messages")
}

/// Runs a dedupe, then the full check of the store.
#[track_caller]
pub(super) fn dedupe(home: &Home, flags: &[&str]) -> Value {
    let report = home.json(&[&["sessions", "dedupe"], flags].concat());
    assert_sound(home);
    report
}

#[track_caller]
pub(super) fn assert_sound(home: &Home) {
    assert_eq!(home.scalar::<String>("PRAGMA integrity_check"), "ok");
    for index in ["messages_fts", "messages_fts_trigram"] {
        home.sql().execute(&format!("INSERT INTO {index} ({index}, rank) VALUES ('integrity-check', 1)"), []).unwrap();
    }
}

/// The names in the home, but for SQLite's own side files.
pub(super) fn files(home: &Home) -> Vec<String> {
    let names = std::fs::read_dir(home.path()).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.ends_with("-wal") && !name.ends_with("-shm")).collect();
    names.sort();
    names
}
