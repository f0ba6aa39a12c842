//! Deleted means deleted, and a deletion touches only what is the session's.

use std::fs;

use secateur::{Message, Policy};
use serde_json::json;

use crate::support::{Home, tool_rounds};

const SECRET: &str = "xylophone";

/// `secret` has been pruned, and deduplicated into an undo file that also has rows of `other`.
fn with_a_secret() -> Home {
    let home = Home::new();
    let mut messages = tool_rounds(30, 100);
    for result in messages.iter_mut().skip(2).step_by(2) {
        *result = result.clone().with("content", format!("the {SECRET} is here {}\n", result.text()).repeat(150));
    }
    messages.push(Message::new("user", format!("my password is {SECRET}")));
    home.add_ended("secret", &messages);
    home.add_ended("other", &[Message::new("user", "harmless")]);
    home.alter(
        "INSERT INTO messages (session_id, role, content, timestamp, active, compacted)
         SELECT session_id, role, content, timestamp, 0, 1 FROM messages, (VALUES (1), (2), (3)) WHERE role = 'user'",
    );
    home.json(&["sessions", "dedupe"]);
    let mut store = home.store();
    assert!(store.session("secret").unwrap().prune(&mut store, &Policy::default(), None).unwrap().edits > 0);
    home
}

fn count_in_store(home: &Home, words: &str) -> usize {
    let files =
        ["state.db", "state.db-wal", "state.db.cold"].map(|name| fs::read(home.path().join(name)).unwrap_or_default());
    files.concat().windows(words.len()).filter(|window| *window == words.as_bytes()).count()
}

#[test]
fn a_deletion_overwrites_the_text_and_says_where_words_remain() {
    for freeze in [&[][..], &["--online"]] {
        let home = with_a_secret();
        if !freeze.is_empty() {
            home.json(&[&["sessions", "freeze", "secret"], freeze].concat());
        }
        let notes = home.run(&["sessions", "delete", "secret", "--yes"]).stderr;
        assert_eq!(count_in_store(&home, &format!(" {SECRET}")), 0);
        assert!(notes.contains("search indexes") && notes.contains(".undo") && notes.contains("--erase"), "{notes}");
    }
}

#[test]
fn erase_leaves_no_word_and_spares_the_undo_rows_of_others() {
    for is_held in [false, true] {
        let home = with_a_secret();
        let _holder = is_held.then(|| home.sql()).inspect(|conn| conn.execute_batch("SELECT 1 FROM sessions").unwrap());
        let undo_file = home.other_files().pop().unwrap();
        assert!(home.run(&["sessions", "delete", "secret", "--erase", "--dry-run"]).stderr.contains(&undo_file));
        let notes = home.run(&["sessions", "delete", "secret", "--erase", "--yes"]).stderr;
        assert!(!notes.contains("search indexes"), "{notes}");
        assert_eq!(home.json(&["sessions", "undo", &undo_file])["rows_restored"], 1);
        assert_eq!(count_in_store(&home, &SECRET[2..]), 0);
        home.assert_sound();
    }
}

#[test]
fn erase_names_what_it_cannot_clear() {
    let home = with_a_secret();
    home.json(&["sessions", "backup", "state.db.bak"]);
    let reader = home.sql();
    reader.execute_batch("BEGIN; SELECT count(*) FROM messages").unwrap();
    let notes = home.refuses(&["sessions", "delete", "secret", "--erase", "--yes"], "not every trace").stderr;
    assert!(notes.contains("state.db-wal") && notes.contains("state.db.bak"), "{notes}");
}

#[test]
fn the_plan_lists_the_files_and_they_are_this_stores_and_this_sessions() {
    let home = Home::new();
    ["chat", "chat_2", "session_chat"].iter().for_each(|id| home.add_ended(id, &[]));
    fs::create_dir(home.path().join("sessions")).unwrap();
    let own = ["chat.jsonl", "request_dump_chat_20260101_093000_123456.json"];
    let others = ["request_dump_chat_2_20260101_093000_123456.json", "request_dump_chat_3_1.json", "session_chat.json"];
    own.iter().chain(&others).for_each(|name| home.write(&format!("sessions/{name}"), "{}"));
    let count = || fs::read_dir(home.path().join("sessions")).unwrap().count();

    home.json(&["sessions", "backup", "copy.db"]);
    home.json(&["--db", "copy.db", "sessions", "delete", "chat"]);
    let plan = home.json(&["sessions", "delete", "chat", "--dry-run"]);
    assert_eq!((&plan[0]["files"], count()), (&json!(own.map(|name| home.path().join("sessions").join(name))), 5));
    home.json(&["sessions", "delete", "chat"]);
    assert_eq!(count(), 3);
}

#[test]
fn a_deletion_after_an_export_names_its_traces_and_the_folder_of_long_results() {
    let home = Home::new();
    home.add_ended("s", &[Message::new("user", "words")]);
    std::fs::create_dir_all(home.path().join("cache/spillover")).unwrap();
    home.write("cache/spillover/c1.txt", "words");
    let notes =
        home.run(&["-y", "sessions", "export", "out.jsonl", "--session-id", "s", "--delete-after-verified"]).stderr;
    assert!(notes.contains("search indexes") && notes.contains("cache/spillover"), "{notes}");
}
