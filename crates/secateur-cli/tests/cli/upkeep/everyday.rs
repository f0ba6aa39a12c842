//! Pins, titles, the journal mode, orphans, profiles, and the details of `list`, `stats` and `config get`.

use std::fs;

use secateur::Message;
use serde_json::{Value, json};

use crate::support::Home;

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

/// `first` was continued as `second`.
fn with_chain() -> Home {
    let home = Home::with_conversations(&["first", "second", "other"]);
    let chain =
        "UPDATE sessions SET ended_at = started_at, end_reason = 'compression', title = 'Roses' WHERE id = 'first';
                 UPDATE sessions SET parent_session_id = 'first' WHERE id = 'second'";
    home.sql().execute_batch(chain).unwrap();
    home
}

#[test]
fn a_pin_covers_the_conversation_and_an_unknown_id_does_not_stop_it() {
    let home = with_chain();
    home.sql().execute_batch("UPDATE sessions SET hidden = 1").unwrap();
    home.refuses(&["sessions", "pin", "nobody", "sec"], "there is no session \"nobody\"");
    assert_eq!(
        home.scalar::<String>("SELECT group_concat(id) FROM sessions WHERE pinned AND NOT hidden"),
        "first,second"
    );
    assert_eq!(column(&home.json(&["sessions", "pinned"]), "id"), json!(["second"]));
    home.json(&["sessions", "unpin", "first"]);
    assert_eq!(home.json(&["sessions", "pinned"]), json!([]));
}

#[test]
fn a_title_is_cleaned_and_unique_but_passes_on_along_a_conversation() {
    let home = with_chain();
    home.refuses(&["sessions", "rename", "other", "Roses"], "\"first\" has the title");
    assert_eq!(home.json(&["sessions", "rename", "second", " Ro\u{200b}ses\x1b "])["title"], "Roses");
    assert_eq!(home.scalar::<String>("SELECT id || title_source FROM sessions WHERE title NOTNULL"), "seconduser");
    for title in [" ", "two\nlines", &"x".repeat(101)] {
        home.refuses(&["sessions", "rename", "other", title], "one line of 1 to 100");
    }
}

#[test]
fn the_journal_mode_changes_only_with_nobody_else_there() {
    let home = Home::with_conversations(&["one"]);
    let holder = home.hold();
    home.refuses(&["sessions", "set-journal-mode", "delete", "--force"], "is open in pid");
    drop(holder);
    assert!(
        home.run(&["sessions", "set-journal-mode", "DELETE"])
            .stderr
            .contains("config set database.journal_mode delete")
    );
    assert_eq!(fs::read(home.db()).unwrap()[18], 1);
    assert_eq!(home.json(&["sessions", "set-journal-mode", "wal"])["journal_mode_before"], "delete");
    assert_eq!(fs::read(home.db()).unwrap()[18], 2);
}

#[test]
fn orphaned_rows_are_frozen_and_thawed_with_sound_indexes() {
    for flags in [&["--orphans"][..], &["--all", "--online"]] {
        let home = Home::with_conversations(&["open", "lost"]);
        let orphan = "PRAGMA foreign_keys = OFF; DELETE FROM sessions WHERE id = 'lost';
                      INSERT INTO messages (session_id, role, content, timestamp) VALUES ('lost', 'user', 'late words', 1.8e9)";
        home.sql().execute_batch(orphan).unwrap();
        let freeze = [&["sessions", "freeze"], flags].concat();
        assert!(home.run(&["sessions", "stats"]).stdout.contains("freeze --orphans"));
        assert_eq!(home.json(&[&freeze[..], &["--dry-run"]].concat())["sessions"], json!(["lost"]));
        assert_eq!(home.json(&freeze)["rows"], 62);
        home.run(&["sessions", "check"]);
        home.json(&["sessions", "thaw", "lost"]);
        home.run(&["sessions", "check"]);
        assert!(home.transcript("state.db", "lost").contains("late words"));
    }
}

#[test]
fn stats_explains_sources_large_rows_and_repeats_and_what_to_do_about_each_large_part() {
    let home = Home::with_conversations(&["chat"]);
    let skill = "the same long skill text ".repeat(4000);
    home.add_session("job", &vec![Message::new("assistant", "ok").with("reasoning", skill.as_str()); 6]);
    home.sql().execute_batch("UPDATE sessions SET source = 'api' WHERE id = 'job'").unwrap();
    let stats = home.json(&["sessions", "stats"]);
    assert_eq!(column(&stats["bytes_by_source"], "name"), json!(["api", "cli"]));
    assert_eq!(
        (&stats["largest_rows"][0]["session_id"], &stats["largest_rows"][0]["column"]),
        (&json!("job"), &json!("reasoning"))
    );
    assert_eq!(
        stats["repeated_payloads"],
        json!([{"message_id": 62, "column": "reasoning", "rows": 6, "bytes_each": 100_000}])
    );
    assert!(home.run(&["sessions", "stats"]).stdout.contains("column reasoning: no remedy"));
    home.end_days_ago("job", 1);
    assert!(home.run(&["sessions", "stats"]).stdout.contains("column reasoning: `secateur sessions freeze --all`"));
}

#[test]
fn a_gateways_chat_is_listed_with_its_user_and_a_filter_says_that_it_left_the_chat_out() {
    let home = Home::with_conversations(&["chat"]);
    home.sql().execute_batch("UPDATE sessions SET user_id = 'u-17', chat_id = 'c-42'").unwrap();
    let list = home.run(&["sessions", "list"]).stdout;
    assert!(list.contains("u-17") && list.contains("c-42"), "{list}");
    assert_eq!(home.json(&["sessions", "list"])[0]["user_id"], "u-17");
    for command in [&["export", "-"][..], &["freeze"], &["archive"], &["prune"]] {
        let printed = home.run(&[&["--yes", "sessions"], command, &["--user", "u-17"]].concat());
        assert!(printed.stderr.contains("not ended"), "{command:?}: {}", printed.stderr);
    }
    assert!(home.run(&["sessions", "export", "-", "--user", "u-17", "--include-open"]).stdout.contains("build chat"));
}

#[test]
fn all_profiles_gives_one_array_in_which_each_result_names_its_profile() {
    let home = Home::with_conversations(&["one"]);
    home.json(&["sessions", "pin", "one"]);
    fs::create_dir_all(home.path().join("profiles/work")).unwrap();
    fs::copy(home.db(), home.path().join("profiles/work/state.db")).unwrap();
    let commands = [
        "list",
        "pinned",
        "search build",
        "check",
        "repair",
        "optimize",
        "optimize-storage",
        "freeze",
        "backup out",
        "set-journal-mode delete",
    ];
    for command in commands {
        let arguments = Vec::from_iter(["sessions"].into_iter().chain(command.split(' ')).chain(["--all-profiles"]));
        assert_eq!(column(&home.json(&arguments), "profile"), json!(["default", "work"]), "{command}");
    }
    assert!(home.path().join("out/work/state.db").is_file());
    home.exits(2, &["sessions", "list", "--all-profiles", "-p", "work"]);
}

#[test]
fn config_get_says_when_a_value_is_a_default_and_masks_nothing_in_a_pipe() {
    let home = Home::new();
    home.write("config.yaml", "sessions: {retention_days: 30}\nmodel: {api_key: sk-secret}");
    let default = home.run(&["config", "get", "compression.protect_last_n"]);
    assert!(default.stdout == "20\n" && default.stderr.contains("its default"));
    assert_eq!(home.run(&["config", "get", "sessions.retention_days"]).stderr, "");
    assert!(home.run(&["config", "get", "sessions"]).stderr.contains("show their defaults: auto_archive"));
    assert_eq!(home.run(&["config", "get", "model.api_key"]).stdout, "sk-secret\n");
}

#[test]
fn a_store_that_is_named_before_the_command_does_not_go_with_all_profiles() {
    let home = Home::with_conversations(&["one"]);
    for choice in [["--db", "state.db"], ["-p", "default"]] {
        for command in [["sessions", "dedupe"], ["sessions", "stats"], ["sessions", "tidy"], ["plugin", "enable"]] {
            home.exits(2, &[&choice[..], &command, &["--all-profiles", "--yes"]].concat());
        }
    }
}

#[test]
fn an_archived_session_is_listed_as_pinned_and_one_near_retention_is_pinned_by_its_thaw() {
    let home = Home::with_conversations(&["near"]);
    home.end_days_ago("near", 89);
    home.json(&["sessions", "archive", "--older-than", "1d"]);
    home.json(&["sessions", "freeze", "near"]);
    assert_eq!(home.json(&["sessions", "thaw", "near"])["pinned"][0], "near");
    assert_eq!(home.json(&["sessions", "pinned"])[0]["id"], "near");
}
