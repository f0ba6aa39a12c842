//! `sessions recover`, and what the other commands do with a damaged store.

use std::fs;

use serde_json::{Value, json};

use super::files_in;
use crate::support::Home;

const RECOVER: [&str; 4] = ["sessions", "recover", "--output", "new.db"];

fn states(report: &Value) -> Value {
    report["sessions"].as_array().unwrap().iter().map(|it| (it["id"].as_str().unwrap(), it["state"].clone())).collect()
}

/// Deletes as a SQLite does that leaves the text in its free pages.
fn delete_carelessly(home: &Home, rows: &str) {
    home.sql().execute_batch(&format!("PRAGMA secure_delete = OFF; DELETE FROM messages WHERE {rows}")).unwrap();
}

#[test]
fn without_its_first_page_a_store_comes_back_whole_with_unknown_tables_and_its_cold_file() {
    let home = Home::with_conversations(&["one", "old"]);
    home.end_days_ago("old", 1);
    home.json(&["sessions", "freeze", "old"]);
    let strangers = "CREATE TABLE owed (reply TEXT, k TEXT PRIMARY KEY) WITHOUT ROWID; INSERT INTO owed VALUES ('hi', 'a');
                     CREATE VIRTUAL TABLE notes USING fts5(text); INSERT INTO notes VALUES ('a note');
                     CREATE VIEW recent AS SELECT id FROM messages; INSERT INTO compression_locks VALUES ('one', 'x', 1, 9e9)";
    home.sql().execute_batch(strangers).unwrap();
    let export = home.run(&["sessions", "export", "-"]).stdout;
    let id: i64 = home.scalar("PRAGMA application_id");
    home.zero_page(1);
    home.refuses(&["sessions", "list"], "secateur sessions recover");
    home.refuses(&["sessions", "check"], "secateur sessions recover");
    let before = files_in(home.path());

    let report = home.json(&RECOVER);
    assert_eq!((states(&report), &report["rows"]), (json!({"one": "exact"}), &json!(61)));
    let mut after = files_in(home.path());
    assert_eq!(serde_json::from_slice::<Value>(&after["new.db.recovery.json"]).unwrap(), report);
    after.retain(|name, _| !name.starts_with("new.db"));
    assert!(after == before);

    home.json(&["sessions", "restore", "new.db"]);
    home.run(&["sessions", "check"]);
    assert_eq!(home.run(&["sessions", "export", "-"]).stdout, export);
    let others =
        "SELECT reply || k || text || (SELECT count(*) FROM compression_locks) FROM owed, notes('note'), recent";
    assert_eq!(home.scalar::<String>(others), "hiaa note0");
    assert_eq!(home.scalar::<i64>("PRAGMA application_id"), id);
}

#[test]
fn what_was_deleted_stays_deleted_without_the_free_list_unless_asked_for() {
    let home = Home::with_conversations(&["kept", "gone", "last"]);
    delete_carelessly(&home, "session_id = 'gone' OR session_id = 'last' AND id > 140");
    home.sql()
        .execute_batch(
            "DELETE FROM sessions WHERE id = 'gone'; UPDATE sessions SET message_count = 18 WHERE id = 'last'",
        )
        .unwrap();
    let root: usize = home.scalar("SELECT rootpage FROM sqlite_schema WHERE name = 'messages'");
    home.zero_page(root);
    home.zero_page(1);
    let report = home.json(&RECOVER);
    assert_eq!((states(&report), &report["rows"]), (json!({"kept": "exact", "last": "exact"}), &json!(61 + 18)));
    assert!(report["doubtful_rows"].as_u64().unwrap() > 20);

    home.run(&["sessions", "recover", "--inspect-only"]);
    home.exits(1, &["sessions", "recover", "--output", "all.db", "--keep-doubtful"]);
    assert!(home.transcript("all.db", "gone").contains("gone result"));
    assert_eq!(home.transcript("all.db", "last"), home.transcript("new.db", "last"));
}

#[test]
fn a_lost_live_row_is_rebuilt_from_a_copy_and_one_without_a_copy_is_named() {
    let home = Home::with_conversations(&["copied", "single", "whole"]);
    home.copy_transcript("copied", 1);
    let expected = home.transcript("state.db", "copied");
    home.zero_pages_with("copied result7 line 200\n", true);
    home.zero_pages_with("single result7 line 200\n", true);

    let (report, stderr) = home.json_of_failure(&RECOVER);
    assert_eq!(states(&report), json!({"copied": "rebuilt", "single": "holed", "whole": "exact"}));
    assert_eq!(report["lost"], json!({"rows": 1, "unaccounted_ids": 0, "sessions": ["single"], "tables": []}));
    assert_eq!(report["sessions"][1]["unanswered_calls"], json!(["call_7"]));
    assert!(stderr.contains("secateur sessions restore new.db"), "{stderr}");
    assert_eq!(home.transcript("new.db", "copied"), expected);
    home.run(&["--db", "new.db", "sessions", "check"]);
}

#[test]
fn lost_session_rows_get_placeholders_and_a_lost_schema_is_inferred() {
    let home = Home::with_conversations(&["one", "two"]);
    let expected = home.transcript("state.db", "two");
    let root: usize = home.scalar("SELECT rootpage FROM sqlite_schema WHERE name = 'sessions'");
    let sound = fs::read(home.db()).unwrap();
    home.zero_page(root);
    let (report, _) = home.json_of_failure(&RECOVER);
    assert_eq!(states(&report), json!({"one": "holed", "two": "holed"}));
    assert_eq!(home.transcript("new.db", "two"), expected);

    home.write("state.db", sound);
    home.zero_pages_with("CREATE ", false);
    let (report, _) = home.json_of_failure(&["sessions", "recover", "--output", "inferred.db"]);
    assert!(report["lost"]["tables"].as_array().unwrap().contains(&json!("sqlite_schema")));
    assert_eq!(home.transcript("inferred.db", "two"), expected);
    home.run(&["--db", "inferred.db", "sessions", "check"]);
}

#[test]
fn any_page_size_is_inferred_behind_a_tls_record() {
    for size in [512, 8192, 65536] {
        let home = Home::with_conversations(&["one"]);
        home.sql().execute_batch(&format!("PRAGMA journal_mode = DELETE; PRAGMA page_size = {size}; VACUUM")).unwrap();
        let expected = home.transcript("state.db", "one");
        home.damage(|bytes| bytes[5..29].copy_from_slice(b"\x17\x03\x03\x00\x13nineteen noisy byte"));
        home.json(&RECOVER);
        assert_eq!(home.transcript("new.db", "one"), expected, "{size}");
    }
}

#[test]
fn a_killed_writers_wal_is_applied_and_its_journal_is_rolled_back() {
    for (mode, suffix, end, rows) in [("WAL", "-wal", "COMMIT", 30), ("DELETE", "-journal", "", 61)] {
        let home = Home::with_conversations(&["one"]);
        let writer = home.sql();
        writer
            .execute_batch(&format!(
                "PRAGMA journal_mode = {mode}; PRAGMA cache_size = 1; BEGIN; DELETE FROM messages WHERE id > 30;
                 UPDATE sessions SET message_count = 30; {end}"
            ))
            .unwrap();
        for suffix in ["", suffix] {
            home.write(&format!("killed.db{suffix}"), fs::read(home.path().join(format!("state.db{suffix}"))).unwrap());
        }
        let report = home.json(&[&RECOVER[..], &["--source", "killed.db"]].concat());
        assert_eq!((states(&report), &report["rows"]), (json!({"one": "exact"}), &json!(rows)), "{mode}");
        assert!(home.path().join(format!("killed.db{suffix}")).exists());
    }
}

#[test]
fn it_refuses_a_held_store_an_output_that_exists_and_a_file_with_no_store_in_it() {
    let home = Home::with_conversations(&["one"]);
    let holder = home.hold();
    home.refuses(&RECOVER, "is open in pid");
    drop(holder);
    home.write("taken.db", "mine");
    home.refuses(&["sessions", "recover", "--output", "taken.db"], "exists");
    home.refuses(&["sessions", "recover", "--output", "state.db"], "the store");
    home.exits(2, &["sessions", "recover"]);
    home.exits(2, &[&RECOVER[..], &["--report", "taken.db"]].concat());
    home.refuses(&[&RECOVER[..], &["--source", "taken.db"]].concat(), "no page of a SQLite database");
    assert_eq!(Vec::from_iter(files_in(home.path()).into_keys()), ["state.db", "taken.db"]);
}

#[test]
fn an_export_saves_the_whole_sessions_and_names_the_others() {
    let home = Home::with_conversations(&["one", "two", "three"]);
    home.json(&["sessions", "export", "earlier.jsonl"]);
    home.zero_pages_with("two result7 line 200\n", true);
    let (report, stderr) = home.json_of_failure(&["sessions", "export", "all.jsonl"]);
    assert_eq!((&report["sessions"], &report["failures"][0]["session_id"]), (&json!(["one", "three"]), &json!("two")));
    assert!(stderr.contains(r#"session "two" is left out"#) && stderr.contains("sessions recover"), "{stderr}");
    assert_eq!(home.json(&["--db", "other.db", "sessions", "import", "all.jsonl"])["rows"], 2 * 61);
    home.refuses(&["sessions", "export", "earlier.jsonl", "--force"], "stays");
    assert_eq!(fs::read_to_string(home.path().join("earlier.jsonl")).unwrap().lines().count(), 3);
}

#[test]
fn an_export_gets_past_a_dead_page_of_the_sessions_table() {
    let home = Home::new();
    for number in 0..60 {
        home.add_session(&format!("s{number:02}"), &[secateur::Message::new("user", "hello")]);
    }
    home.sql().execute_batch("UPDATE sessions SET cwd = id || printf('%.400c', '/')").unwrap();
    home.zero_pages_with("s30///", false);
    let (report, stderr) = home.json_of_failure(&["sessions", "export", "all.jsonl"]);
    assert!((40..60).contains(&report["sessions"].as_array().unwrap().len()), "{report}");
    assert!(stderr.contains(r#"session "s30" is left out"#), "{stderr}");
}

#[test]
fn messages_come_back_without_the_schema_and_every_sessions_row() {
    let home = Home::with_conversations(&["one"]);
    let expected = home.transcript("state.db", "one");
    home.zero_page(home.scalar("SELECT rootpage FROM sqlite_schema WHERE name = 'sessions'"));
    home.zero_pages_with("CREATE ", false);
    assert_eq!(states(&home.json_of_failure(&RECOVER).0), json!({"one": "holed"}));
    assert_eq!(home.transcript("new.db", "one"), expected);
}
