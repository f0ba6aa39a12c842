//! `sessions delete` and `prune`.

use std::fs;

use secateur::catalog::Filter;
use secateur::{ErrorKind, Message, NewSession};

use crate::support::{Home, tool_rounds};

const LEASE: &str = "INSERT INTO session_turn_leases VALUES ('leased', 'agent', 0, unixepoch() + 600)";

fn remaining(home: &Home) -> String {
    home.run(&["sessions", "check"]);
    home.scalar("SELECT ifnull(group_concat(id, ' ' ORDER BY id), '') FROM sessions")
}

fn create(home: &Home, session: serde_json::Value) {
    let (mut store, session) = (home.store(), serde_json::from_value::<NewSession>(session).unwrap());
    let id = store.create_session(&session).unwrap();
    store.append(&id, &Message::new("user", "some words")).unwrap();
}

#[test]
fn an_untitled_session_is_shown_by_its_first_words_before_it_goes() {
    let home = Home::new();
    home.add_idle("old", 100, "");
    for command in [&["sessions", "prune"][..], &["sessions", "delete", "old"], &["sessions", "freeze"]] {
        assert!(home.refuses(command, "--yes").stderr.contains("words of old"), "{command:?}");
    }
}

#[test]
fn prune_spares_what_is_open_recent_pinned_archived_leased_or_continued() {
    let home = Home::new();
    let sessions = [
        ("old", 100, ""),
        ("recent", 10, "started_at = 1e9"),
        ("open", 100, "ended_at = NULL"),
        ("archived", 101, "archived = 1"),
        ("leased", 100, ""),
        ("pinned", 103, "pinned = 1, end_reason = 'compression'"),
        ("after-pin", 102, "parent_session_id = 'pinned'"),
        ("first", 100, "end_reason = 'compression'"),
        ("second", 1, "parent_session_id = 'first'"),
        ("reaped", 100, "end_reason = 'startup_orphan_reap', ended_at = unixepoch()"),
    ];
    sessions.iter().for_each(|(id, days, columns)| home.add_idle(id, *days, columns));
    home.execute(LEASE);
    let printed = home.refuses(&["sessions", "prune"], "--yes");
    assert!(printed.stderr.starts_with("note: this deletes whole sessions") && printed.stderr.contains("freeze"));
    assert_eq!(printed.stderr.matches("left alone").count(), 4);
    let widened = home.printed_ids(&["prune", "--include-archived", "--include-pinned", "--dry-run"]);
    assert_eq!(widened, ["pinned", "after-pin", "archived", "old"]);
    assert_eq!(home.printed_ids(&["prune"]), ["old"]);
    assert_eq!(remaining(&home), "after-pin archived first leased open pinned reaped recent second");
}

#[test]
fn any_filter_lifts_the_age_and_its_text_is_taken_literally() {
    let home = Home::new();
    home.add_idle("percent", 1, "title = '100% Ärger'");
    home.add_idle("other", 1, "title = 'other'");
    assert_eq!(home.printed_ids(&["prune", "--title", "%", "--dry-run"]), ["percent"]);
    assert_eq!(home.printed_ids(&["prune", "--title", "ärger", "--dry-run"]), ["percent"]);
    for flags in [&["--title", ""][..], &["--before", "05/07/2026"], &["--older-than", "2d", "--newer-than", "1d"]] {
        home.exits(2, &[&["sessions", "prune", "--yes"], flags].concat());
    }
    assert_eq!(remaining(&home), "other percent");
}

#[test]
fn prune_names_a_process_that_holds_the_store() {
    let home = Home::new();
    home.add_idle("old", 100, "");
    let holder = home.hold();
    home.refuses(&["sessions", "prune", "--yes"], &format!("pid {}", holder.0.id()));
    assert_eq!(home.printed_ids(&["prune", "--force"]), ["old"]);
}

#[test]
fn delete_takes_delegates_prompts_and_files_along_and_leaves_other_children() {
    let home = Home::new();
    create(&home, serde_json::json!({"id": "a", "system_prompt": "only mine"}));
    create(&home, serde_json::json!({"id": "sub", "parent_id": "a", "model_config": {"_delegate_from": "a"}}));
    create(&home, serde_json::json!({"id": "subsub", "model_config": {"_delegate_from": "sub"}}));
    create(&home, serde_json::json!({"id": "ab", "parent_id": "a", "system_prompt": "stays"}));
    create(&home, serde_json::json!({"id": "../outside"}));
    fs::create_dir(home.path().join("sessions")).unwrap();
    let files = ["a.json", "sub.jsonl", "session_a.json", "request_dump_a_1.json", "ab.json", "../outside.json"];
    files.iter().for_each(|name| home.write(&format!("sessions/{name}"), "{}"));

    assert_eq!(home.printed_ids(&["delete", "a"]), ["a", "sub", "subsub"]);
    assert_eq!(home.printed_ids(&["delete", "../"]), ["../outside"]);
    assert_eq!(remaining(&home), "ab");
    assert_eq!(home.scalar::<String>("SELECT group_concat(prompt) FROM system_prompts"), "stays");
    let left: Vec<_> = files.into_iter().filter(|name| home.path().join("sessions").join(name).exists()).collect();
    assert_eq!(left, ["ab.json", "../outside.json"]);
}

#[test]
fn a_session_that_an_agent_is_working_on_is_not_deleted() {
    let home = Home::new();
    home.add_idle("leased", 1, "");
    home.execute(LEASE);
    home.refuses(&["sessions", "delete", "leased", "--yes"], "an agent is working");
    assert_eq!(remaining(&home), "leased");
}

#[test]
fn a_session_resumed_after_it_was_chosen_stops_the_deletion() {
    let home = Home::new();
    home.add_idle("one", 100, "");
    home.add_idle("two", 100, "");
    let mut store = home.store();
    let plan = store.plan_delete_matching(&Filter::default()).unwrap();
    store.append("two", &Message::new("user", "back again")).unwrap();
    assert_eq!(store.delete_sessions(&plan, &()).unwrap_err().kind(), ErrorKind::Stale);
    assert_eq!(remaining(&home), "one two");
}

#[test]
fn the_plan_names_the_originals_that_it_hands_on() {
    let home = Home::new();
    home.add_session("parent", &tool_rounds(15, 10_000));
    home.run(&["context", "prune", "parent", "--prune-tokens", "1000"]);
    let pruned = home.store().messages("parent").unwrap();
    let copies: Vec<_> = pruned[..5].iter().map(|message| Message::from_json(&message.to_json()).unwrap()).collect();
    home.add_session("heir", &copies);
    home.execute("UPDATE sessions SET parent_session_id = 'parent' WHERE id = 'heir'");
    let delete = ["sessions", "delete", "parent", "--dry-run"];
    assert!(home.run(&delete).stderr.contains("session heir stays, and keeps 1 original from parent"));
    home.run(&["context", "restore", "heir"]);
    assert_eq!(home.run(&delete).stderr, "");
}

#[test]
fn never_active_takes_only_gateway_sessions_that_were_never_used() {
    let home = Home::new();
    home.add_idle("used", 40, "ended_at = NULL, session_key = 'k', message_count = 0");
    home.execute(
        r#"INSERT INTO sessions (id, source, session_key, started_at) VALUES
               ('unused', 'telegram', 'k', 1e9), ('young', 'telegram', 'k', unixepoch()), ('keyless', 'cli', NULL, 1e9);
           UPDATE sessions SET message_count = 1 WHERE id = 'used';
           CREATE TABLE gateway_routing (entry_json);
           INSERT INTO gateway_routing VALUES ('{"session_id": "unused"}'), ('{"session_id": "used"}'), ('broken')"#,
    );
    assert_eq!(home.printed_ids(&["prune", "--never-active"]), ["unused"]);
    assert_eq!(home.values_of(&["gateway_routing"]).len(), 2);
}

#[test]
fn a_later_hermes_keeps_its_tables_columns_and_triggers_and_their_vetoes() {
    let home = Home::new();
    ["guarded", "old", "hidden"].iter().for_each(|id| home.add_idle(id, 100, ""));
    home.execute(
        "ALTER TABLE sessions ADD COLUMN runtime_revision INTEGER DEFAULT 7;
         ALTER TABLE messages ADD COLUMN media_content BLOB DEFAULT x'00ff';
         CREATE TABLE session_admissions (session_id TEXT PRIMARY KEY) WITHOUT ROWID;
         INSERT INTO session_admissions VALUES ('guarded');
         CREATE TRIGGER sessions_runtime_ledger_delete_guard BEFORE DELETE ON sessions
         WHEN old.id IN session_admissions BEGIN SELECT raise(ABORT, 'admitted'); END;
         CREATE TRIGGER messages_display_identity_delete AFTER DELETE ON messages BEGIN SELECT 'as written'; END;
         UPDATE sessions SET message_count = 9; INSERT INTO messages_fts (messages_fts) VALUES ('delete-all')",
    );
    let kept = [
        "(SELECT name, sql FROM sqlite_schema ORDER BY name)",
        "session_admissions",
        "(SELECT * FROM messages WHERE session_id != 'old')",
    ];
    let before = home.values_of(&kept);
    home.run(&["sessions", "repair"]);
    home.refuses(&["sessions", "prune", "--yes"], "forbids deleting session \"guarded\"");
    assert_eq!(remaining(&home), "guarded hidden old");
    for command in [&["delete", "old"][..], &["archive", "--source", "cli"], &["stats"]] {
        home.json(&[&["sessions"], command].concat());
    }
    assert_eq!(home.values_of(&kept), before);
    home.execute("CREATE TABLE notes (message INTEGER REFERENCES messages (id))");
    home.refuses(&["sessions", "delete", "hidden", "--yes"], "\"notes\"");
}
