//! `sessions check` and `repair`.

use std::fs;

use serde_json::Value;

use super::texts;
use crate::support::{Home, tool_rounds};

const KEPT: [&str; 1] = ["(SELECT id, session_id, role, content, tool_calls, timestamp, active FROM messages)"];

fn damaged(sql: &str) -> Home {
    let home = Home::new();
    home.add_session("s", &tool_rounds(15, 10_000));
    home.run(&["context", "prune", "s", "--prune-tokens", "1000"]);
    home.execute(&format!("PRAGMA foreign_keys = OFF; PRAGMA writable_schema = ON; {sql}"));
    home
}

/// The findings of a check, which must leave the file's bytes as they are.
fn findings(home: &Home) -> Value {
    let before = fs::read(home.db()).unwrap();
    let printed = home.refuses(&["--json", "sessions", "check"], "problem");
    assert!(fs::read(home.db()).unwrap() == before);
    serde_json::from_str::<Value>(&printed.stdout).unwrap()["findings"].take()
}

/// Requires these findings, and then a repair that leaves the store sound, searchable and with the same messages.
#[track_caller]
fn assert_repairs(sql: &str, kinds: &[&str]) -> (Home, Value) {
    let home = damaged(&format!("CREATE TABLE kept AS SELECT * FROM {}; {sql}", KEPT[0]));
    assert_eq!(texts(&findings(&home), "kind"), kinds, "{sql}");
    let report = home.json(&["sessions", "repair"]);
    assert_eq!(texts(&report["repaired"], "kind"), kinds);
    assert_eq!(home.values_of(&KEPT), home.values_of(&["kept"]));
    home.execute(
        "INSERT INTO messages (session_id, role, content, timestamp, active) VALUES ('s', 'user', 'later', 1e9, 0);
         INSERT INTO messages_fts (messages_fts, rank) VALUES ('integrity-check', 1);
         INSERT INTO messages_fts_trigram (messages_fts_trigram, rank) VALUES ('integrity-check', 1)",
    );
    assert_eq!(home.scalar::<String>("PRAGMA integrity_check"), "ok");
    (home, report)
}

#[test]
fn a_sound_store_is_checked_while_a_writer_holds_its_lock() {
    let home = damaged("");
    let writer = home.sql();
    writer.execute_batch("BEGIN IMMEDIATE; DELETE FROM messages").unwrap();
    assert_eq!(home.run(&["sessions", "check"]).stdout, "The store is sound.\n");
    assert_eq!(home.json(&["sessions", "repair"])["repaired"], serde_json::json!([]));
}

#[test]
fn an_index_that_is_out_of_step_is_rebuilt() {
    let faults = [
        "INSERT INTO messages_fts (messages_fts) VALUES ('delete-all')",
        "INSERT INTO messages_fts (rowid, content) VALUES (999, 'of no message')",
        "UPDATE sessions SET source = 'cron'",
        "UPDATE messages_fts_data SET block = x'ffffffffff' WHERE id = 10",
        "DELETE FROM messages_fts_trigram_data WHERE id > 10",
    ];
    for sql in faults {
        assert_eq!(assert_repairs(sql, &["search_index"]).1["backup"], Value::Null);
    }
    let detach = "DROP TRIGGER messages_fts_insert; INSERT INTO state_meta VALUES ('fts_stale', '1')";
    assert_repairs(detach, &["search_index", "search_index"]);
    let misdefine =
        "UPDATE sqlite_schema SET sql = replace(sql, 'timestamp', 'role') WHERE name = 'idx_messages_session'";
    assert_repairs(misdefine, &["table_index"]);
}

#[test]
fn a_duplicated_or_missing_schema_entry_is_mended_after_a_backup() {
    let twice = |name| format!("INSERT INTO sqlite_schema SELECT * FROM sqlite_schema WHERE name = '{name}'");
    let lost = |name| format!("DELETE FROM sqlite_schema WHERE name = '{name}'");
    let faults: [(String, &[&str]); 7] = [
        (twice("messages_fts"), &["schema"]),
        (twice("sessions"), &["schema"]),
        (lost("messages_fts"), &["schema"]),
        (lost("messages_fts_trigram_src"), &["schema"]),
        (lost("messages_fts_delete"), &["schema"]),
        (lost("messages_fts_data"), &["schema", "leaked_pages", "search_index"]),
        (lost("idx_messages_session"), &["schema", "leaked_pages"]),
    ];
    for (sql, kinds) in faults {
        let (home, report) = assert_repairs(&sql, kinds);
        let backup = report["backup"].as_str().unwrap();
        home.refuses(&["--db", backup, "sessions", "check"], "problem");
    }
}

#[test]
fn counters_and_display_columns_are_derived_again() {
    assert_repairs("UPDATE sessions SET message_count = 99, tool_call_count = NULL", &["counters"]);
    let number = "UPDATE messages SET display_identity = CAST(id AS BLOB), display_order = id";
    damaged(number).run(&["sessions", "check"]);
    assert_repairs(&format!("{number}; UPDATE messages SET display_order = 1 WHERE id = 3"), &["display"]);
}

#[test]
fn every_finding_is_reported_and_what_is_not_derived_is_left_alone() {
    let home = damaged(
        "DELETE FROM messages WHERE id = (SELECT max(id) FROM messages);
         INSERT INTO messages (session_id, role, content, timestamp) VALUES ('gone', 'user', 'orphan', 1e9);
         UPDATE messages SET content = CAST(x'6f6be29c' AS TEXT), timestamp = 5.49e246 WHERE id = 1;
         UPDATE sessions SET model_config = '{', started_at = 'noon', message_count = 0",
    );
    let left = ["lost_original", "orphans", "broken_text", "bad_time", "bad_time", "bad_json"];
    let (found, before) = (findings(&home), home.values_of(&["messages"]));
    assert_eq!(texts(&found, "kind"), [&["counters"], &left[..]].concat());
    assert_eq!(found[3]["message"], "message 1 of session s: content is not UTF-8 at byte 2");
    let report: Value = serde_json::from_str(&home.exits(1, &["--json", "sessions", "repair"]).stdout).unwrap();
    assert_eq!(texts(&report["findings"], "kind"), left);
    assert_eq!(home.values_of(&["messages"]), before);
}

#[test]
fn damaged_pages_are_reported_and_nothing_is_written() {
    let home = damaged("UPDATE sessions SET message_count = 0; PRAGMA journal_mode = DELETE");
    let leaf: usize = home.scalar("SELECT pageno FROM dbstat WHERE name = 'messages' AND pagetype = 'leaf'");
    let sound = fs::read(home.db()).unwrap();
    let overwritten =
        |range: std::ops::Range<usize>| [&sound[..range.start], &vec![7; range.len()], &sound[range.end..]].concat();
    for file in [overwritten((leaf - 1) * 4096..leaf * 4096), overwritten(100..4096), sound[..sound.len() / 2].to_vec()]
    {
        home.write("state.db", &file);
        assert_eq!(findings(&home)[0]["kind"], "pages");
        home.refuses(&["sessions", "repair"], "secateur sessions recover");
        assert!(fs::read(home.db()).unwrap() == file);
    }
}

#[test]
fn an_index_is_not_rebuilt_under_another_process() {
    let home = damaged("INSERT INTO messages_fts (messages_fts) VALUES ('delete-all')");
    let holder = home.hold();
    home.refuses(&["sessions", "repair"], &format!("pid {}", holder.0.id()));
}

#[test]
fn a_backfill_in_progress_and_a_cjk_index_are_no_damage() {
    let home = damaged(
        "INSERT INTO messages_fts (messages_fts) VALUES ('delete-all');
         INSERT INTO messages_fts_trigram (messages_fts_trigram) VALUES ('delete-all');
         INSERT INTO state_meta VALUES ('fts_rebuild_high_water', '99'), ('fts_rebuild_progress', '0');
         CREATE VIRTUAL TABLE messages_fts_cjk USING fts5(content, tokenize='unicode61');
         INSERT INTO messages_fts_cjk VALUES ('数据库');
         UPDATE sqlite_schema SET sql = replace(sql, 'unicode61', 'cjk_unicode61')",
    );
    let notes = home.run(&["sessions", "check"]).stderr;
    assert!(notes.contains("optimize-storage") && notes.contains("messages_fts_cjk"), "{notes}");
    assert!(home.run(&["sessions", "stats"]).stdout.contains("CJK index"));
}

#[test]
fn a_delete_detaches_a_cjk_index_that_it_cannot_feed_and_says_so() {
    let home = damaged(
        "CREATE VIRTUAL TABLE messages_fts_cjk USING fts5(content, tokenize='unicode61');
         INSERT INTO messages_fts_cjk (rowid, content) VALUES (1, 'start');
         CREATE TRIGGER messages_fts_cjk_delete AFTER DELETE ON messages
         BEGIN DELETE FROM messages_fts_cjk WHERE rowid = old.id; END;
         UPDATE sqlite_schema SET sql = replace(sql, 'unicode61', 'cjk_unicode61')",
    );
    assert!(home.run(&["sessions", "delete", "s", "--yes"]).stderr.contains("marked stale"));
    assert_eq!(home.scalar::<String>("SELECT value FROM state_meta WHERE key = 'fts_cjk_stale'"), "1");
}

#[test]
fn broken_text_is_found_in_every_table_and_what_was_not_checked_is_named() {
    let home = damaged(
        "CREATE TABLE keyed (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
         INSERT INTO keyed VALUES ('bytes', x'e29c'), ('text', CAST(x'e29c' AS TEXT));
         INSERT INTO state_meta (rowid, key, value) VALUES (77, 'goal:s', CAST(x'6f6be29c' AS TEXT));
         INSERT INTO system_prompts VALUES ('hash', CAST(x'ff' AS TEXT));
         CREATE VIRTUAL TABLE notes USING fts5(text);
         INSERT INTO state_meta VALUES ('fts_tool_full_content_high_water', '1')",
    );
    let found = findings(&home);
    assert_eq!(texts(&found, "object"), ["keyed.value", "state_meta.value", "system_prompts.prompt"]);
    assert_eq!(found[1]["message"], "table state_meta, rowid 77: value is not UTF-8 at byte 2");
    let notes = home.exits(1, &["sessions", "check"]).stderr;
    for unchecked in ["table notes was not checked", "messages_fts was not checked", "not checked: undo files"] {
        assert!(notes.contains(unchecked), "{notes}");
    }
}

#[test]
fn a_time_that_no_hermes_wrote_is_a_finding_and_never_old() {
    for time in ["7.1e-308", "0", "1", "-5", "86400 * 365", "1.79e12"] {
        let home = Home::new();
        home.add_idle("s", 200, &format!("started_at = {time}, ended_at = {time}, last_activity_at = {time}"));
        home.execute(&format!("UPDATE messages SET timestamp = {time}"));
        assert_eq!(texts(&findings(&home), "kind"), ["bad_time"; 4], "{time}");
        home.json(&["sessions", "prune"]);
        assert_eq!(home.scalar::<u32>("SELECT count(*) FROM messages"), 1, "{time}");
    }
}

#[test]
fn a_new_trigram_index_suits_the_sqlite_that_wrote_last() {
    let picture = serde_json::json!([{"type": "text", "text": "creeping buttercup"}]);
    for command in ["repair", "optimize-storage", "optimize-storage --no-vacuum"] {
        // Before 3.48, SQLite indexes nothing after the NUL that such content starts with.
        for (indexed_before, last_writer, hits) in [("''", 3_048_000u32, 1), ("content", 3_040_001, 0)] {
            let home = Home::new();
            home.add_session("s", &[secateur::Message::new("user", picture.clone())]);
            home.execute(&format!(
                "INSERT INTO messages_fts_trigram (messages_fts_trigram) VALUES ('delete-all');
                 INSERT INTO messages_fts_trigram (rowid, content) SELECT id, {indexed_before} FROM messages;
                 DROP TRIGGER messages_fts_trigram_insert; INSERT INTO state_meta VALUES ('fts_stale', '1')"
            ));
            let mut file = fs::read(home.db()).unwrap();
            file[96..100].copy_from_slice(&last_writer.to_be_bytes());
            home.write("state.db", file);
            home.json(&[vec!["sessions"], command.split(' ').collect()].concat());
            let found: u32 = home.scalar("SELECT count(*) FROM messages_fts_trigram('buttercup')");
            assert_eq!(found, hits, "{command}");
            home.run(&["sessions", "check"]);
        }
    }
}
