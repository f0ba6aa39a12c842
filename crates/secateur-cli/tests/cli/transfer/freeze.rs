use std::sync::Mutex;

use secateur::transfer::{self, FreezeOptions, Selection};
use secateur::{Message, Progress};
use serde_json::json;

use super::{mode_of, noise};
use crate::support::{Home, tool_rounds};

const BOTH_WAYS: [&[&str]; 2] = [&["sessions", "freeze", "--all"], &["sessions", "freeze", "--all", "--online"]];

#[test]
fn every_row_and_column_returns_under_its_old_id() {
    for freeze in BOTH_WAYS {
        let home = Home::with_odd_values();
        let before = home.dump();
        assert_eq!(home.json(freeze)["sessions"], json!(["odd"]));
        assert_eq!(home.dump().len(), 1, "only the schema version stays");
        assert_eq!(mode_of(&home.cold()), 0o600);
        home.assert_sound();
        assert_eq!(home.json(&["sessions", "thaw", "odd"])["rows"], 13);
        assert_eq!(home.dump(), before);
        assert!(home.other_files().is_empty());
        home.assert_sound();
    }
}

#[test]
fn a_chain_moves_whole_and_a_child_that_stayed_gets_its_parent_back() {
    for online in [&[][..], &["--online"]] {
        let home = Home::with_family();
        let before = home.dump();
        assert_eq!(
            home.json(&[&["sessions", "freeze", "sec"], online].concat())["sessions"],
            json!(["first", "second"])
        );
        assert_eq!(home.ids(), "branch one two");
        home.assert_sound();
        assert_eq!(home.json(&["sessions", "thaw", "first"])["sessions"], json!(["first", "second"]));
        assert_eq!(home.dump(), before);
        assert_eq!(home.scalar::<u64>("SELECT count(*) FROM state_meta WHERE key GLOB 'secateur.par*'"), 0);
    }
}

#[test]
fn a_link_holds_when_parent_and_child_move_at_different_times() {
    let home = Home::with_family();
    home.store().end_session("branch", "done").unwrap();
    let before = home.dump();
    for (command, id) in [("freeze", "first"), ("freeze", "branch"), ("thaw", "branch"), ("thaw", "first")] {
        home.json(&["sessions", command, id]);
        home.assert_sound();
    }
    assert_eq!(home.dump(), before);
}

#[test]
fn pinned_locked_and_open_sessions_stay_with_their_chains() {
    let home = Home::with_family();
    home.alter(
        "UPDATE sessions SET pinned = 1 WHERE id = 'first';
         INSERT INTO session_turn_leases VALUES ('two', 'an agent', 0, 4e9)",
    );
    let notes = home.run(&["sessions", "freeze", "--all", "--yes"]).stderr;
    assert_eq!((home.frozen_ids().as_str(), home.ids().as_str()), ("one", "branch first second two"));
    for words in ["is pinned", "in use by an agent", "has not ended", "only after `secateur sessions thaw`"] {
        assert!(notes.contains(words), "{notes}");
    }
    home.refuses(&["sessions", "freeze", "second", "--yes"], "not frozen: 1 session (second)");
}

#[test]
fn by_default_only_idle_sessions_go_and_no_chain_with_a_recent_end() {
    let home = Home::with_family();
    home.alter(
        "UPDATE sessions SET started_at = 1e9, archived = 1 WHERE id IN ('one', 'first');
         UPDATE messages SET timestamp = 1e9 WHERE session_id IN ('one', 'first')",
    );
    let report = home.json(&["sessions", "freeze"]);
    assert_eq!((&report["sessions"], &report["staying"][0]["session_id"]), (&json!(["one"]), &json!("first")));
    assert_eq!(home.json(&["sessions", "thaw", "--newer-than", "1d"])["sessions"], json!([]));
    assert_eq!(home.json(&["sessions", "thaw", "--older-than", "1d"])["sessions"], json!(["one"]));
}

#[test]
fn nothing_changes_on_a_dry_run_or_without_consent() {
    let home = Home::with_family();
    let before = home.dump();
    assert!(home.run(&["sessions", "freeze", "--all", "--dry-run"]).stdout.contains("Would freeze 4 sessions"));
    home.refuses(&["sessions", "freeze", "--all"], "confirmation");
    home.refuses(&["sessions", "freeze", "nobody", "--yes"], "no session");
    home.exits(2, &["sessions", "freeze", "one", "--source", "cli"]);
    home.exits(2, &["sessions", "thaw"]);
    assert_eq!((home.dump(), home.other_files()), (before, vec![]));
}

#[test]
fn plain_bulk_leaves_the_disk_and_a_repeated_prompt_is_stored_once() {
    let (home, prompt) = (Home::new(), noise(1, 170_000));
    for number in 0..50 {
        home.add_ended(&format!("cron{number}"), &[Message::tool_result("prompt", prompt.as_str())]);
        if number == 24 {
            home.json(&["sessions", "freeze", "--all"]);
        }
    }
    let report = home.json(&["sessions", "freeze", "--all"]);
    assert!(report["cold_bytes"].as_u64().unwrap() < 220_000, "{report}");
    assert!(std::fs::metadata(home.db()).unwrap().len() * 10 < report["bytes_before"].as_u64().unwrap());
}

#[test]
fn beside_a_running_hermes_it_works_in_steps_and_names_optimize() {
    let home = Home::new();
    home.add_ended("long", &tool_rounds(300, 50));
    let (before, _holder) = (home.dump(), home.hold());
    let notes = home.run(&["sessions", "freeze", "--all", "--yes"]).stderr;
    assert!(notes.contains("sleep 600") && notes.contains("next `secateur sessions optimize`"), "{notes}");
    assert_eq!(home.ids(), "");
    home.assert_sound();
    home.json(&["sessions", "thaw", "--all"]);
    assert_eq!(home.dump(), before);
}

#[test]
fn unknown_tables_and_triggers_lose_nothing() {
    for freeze in BOTH_WAYS {
        let home = Home::with_family();
        home.alter(
            "CREATE TABLE tags (id INTEGER PRIMARY KEY, owner TEXT REFERENCES sessions ON DELETE CASCADE);
             CREATE TABLE notes (session_id TEXT, note TEXT);
             CREATE TABLE receipts (owner TEXT REFERENCES sessions (id), note TEXT);
             CREATE TABLE admissions (session_id TEXT, note TEXT);
             INSERT INTO tags VALUES (1, 'second');
             INSERT INTO notes VALUES ('first', 'kept');
             INSERT INTO receipts VALUES ('one', 'held');
             INSERT INTO admissions VALUES ('two', 'guarded');
             CREATE TRIGGER tidy AFTER DELETE ON sessions BEGIN DELETE FROM notes WHERE session_id = old.id; END;
             CREATE TRIGGER guard BEFORE DELETE ON sessions WHEN old.id IN (SELECT session_id FROM admissions)
                 BEGIN SELECT RAISE(ABORT, 'admitted'); END;
             CREATE TRIGGER counts AFTER INSERT ON messages
                 BEGIN UPDATE sessions SET api_call_count = api_call_count + 1 WHERE id = new.session_id; END",
        );
        let before = home.dump();
        let report = home.json(freeze);
        assert_eq!((home.frozen_ids().as_str(), home.ids().as_str()), ("first second", "branch one two"), "{report}");
        assert!(
            report["staying"].to_string().contains("admitted") && report["staying"].to_string().contains("receipts")
        );
        home.json(&["sessions", "thaw", "--all"]);
        assert_eq!(home.dump(), before);
    }
}

#[test]
fn a_table_that_refers_to_messages_stops_a_freeze() {
    let home = Home::with_family();
    home.alter("CREATE TABLE stars (message INTEGER REFERENCES messages (id))");
    home.refuses(&["sessions", "freeze", "--all", "--yes"], "\"stars\"");
    assert!(home.other_files().is_empty());
}

#[test]
fn an_earlier_dedupe_can_still_be_undone() {
    let home = Home::with_family();
    home.alter(
        "INSERT INTO messages (session_id, role, content, timestamp, active, compacted)
         SELECT session_id, role, content, timestamp, 0, 1 FROM messages, (VALUES (1), (2), (3), (4)) WHERE role = 'user'",
    );
    let (before, dedupe) = (home.dump(), home.json(&["sessions", "dedupe"]));
    assert!(dedupe["rows_removed"].as_u64().unwrap() > 0);
    home.json(&["sessions", "freeze", "--all"]);
    home.json(&["sessions", "thaw", "--all"]);
    home.json(&["sessions", "undo", dedupe["undo_file"].as_str().unwrap()]);
    assert_eq!(home.dump(), before);
}

/// Acts once, the first time that work reports on itself while `is_due` holds.
struct Meddler<'a> {
    is_due: &'a (dyn Fn() -> bool + Sync),
    act: Mutex<Option<&'a (dyn Fn() + Sync)>>,
}

impl Progress for Meddler<'_> {
    fn cancelled(&self) -> bool {
        let mut act = self.act.lock().unwrap();
        if act.is_some() && (self.is_due)() {
            act.take().unwrap()();
        }
        false
    }
}

#[test]
fn a_session_that_changes_on_its_way_out_stays_whole() {
    let edits = [
        "UPDATE sessions SET ended_at = NULL",
        "UPDATE messages SET display_metadata = '{\"reactions\": []}' WHERE id = 590",
        "INSERT INTO messages (session_id, role, timestamp, message_uid) VALUES ('long', 'user', 1, 'late')",
    ];
    for (edit, online) in edits.into_iter().flat_map(|edit| [(edit, false), (edit, true)]) {
        let (home, expected) = (Home::new(), Home::new());
        home.add_ended("long", &tool_rounds(300, 30));
        std::fs::copy(home.db(), expected.db()).unwrap();
        expected.alter(edit);
        let is_due = || match online {
            true => home.scalar("SELECT count(*) < 601 FROM messages"),
            false => std::fs::metadata(home.cold()).unwrap().len() > 1000,
        };
        let act = || home.alter(edit);
        let (plan, mut options) = (home.store().plan_freeze(&Selection::All).unwrap(), FreezeOptions::default());
        options.online = online;
        let report =
            transfer::freeze(home.db(), &plan, &options, &Meddler { is_due: &is_due, act: Mutex::new(Some(&act)) });
        assert!(report.unwrap().staying[0].reason.contains("changed"));
        assert_eq!((home.dump(), home.other_files()), (expected.dump(), vec![]));
    }
}
