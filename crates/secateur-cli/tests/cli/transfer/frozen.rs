use secateur::{Message, Policy};
use serde_json::json;

use crate::support::{Home, tool_rounds};

/// An ended session, `pruned`, with the handle and the original of its first stub.
fn pruned() -> (Home, String, String) {
    let (home, messages) = (Home::new(), tool_rounds(40, 12_000));
    home.add_session("pruned", &messages);
    let mut store = home.store();
    let mut session = store.session("pruned").unwrap();
    session.prune(&mut store, &Policy::default(), None).unwrap();
    store.end_session("pruned", "done").unwrap();
    let (at, handle) = session.messages().iter().enumerate().find_map(|(at, it)| Some((at, it.handle()?))).unwrap();
    (home, handle.to_string(), messages[at].text().into_owned())
}

#[test]
fn a_frozen_session_reads_as_it_did_in_the_store() {
    let (home, handle, _) = pruned();
    let commands: [&[&str]; 7] = [
        &["sessions", "show", "pru"],
        &["context", "show", "pru"],
        &["context", "recall", "pru", &handle],
        &["sessions", "export", "-"],
        &["sessions", "export", "-", "--format", "md", "--source", "cli"],
        &["sessions", "export", "-", "--format", "html", "--session-id", "pru"],
        &["sessions", "export", "-", "--format", "openai"],
    ];
    let before = commands.map(|command| home.run(command).stdout);
    home.json(&["sessions", "freeze", "--all"]);
    let cold = std::fs::read(home.cold()).unwrap();
    for (command, before) in commands.iter().zip(before) {
        assert!(!before.is_empty() && home.run(command).stdout == before, "{command:?}");
    }
    assert!(home.ids().is_empty() && std::fs::read(home.cold()).unwrap() == cold);
}

#[test]
fn a_child_in_the_store_recalls_from_its_frozen_parent() {
    let (home, handle, original) = pruned();
    home.add_session("child", &[Message::new("user", "go on")]);
    home.alter("UPDATE sessions SET parent_session_id = 'pruned' WHERE id = 'child'");
    home.json(&["sessions", "freeze", "pruned"]);
    assert_eq!(home.run(&["context", "recall", "child", &handle]).stdout, original);
    let live = home.store().with_session("pruned", |store, id| store.messages(id)).unwrap();
    home.store().append("child", live.iter().find(|message| message.handle().is_some()).unwrap()).unwrap();
    home.run(&["sessions", "check"]);
    let notes = home.run(&["sessions", "delete", "pruned", "--dry-run"]).stderr;
    assert!(notes.contains(&format!("session child stays, and keeps 1 original from pruned: {handle}")), "{notes}");
    home.refuses(&["context", "recall", "child", "0123456789abcdef"], "nor its ancestors");
}

#[test]
fn search_looks_in_frozen_sessions_when_asked() {
    let (home, handle, original) = pruned();
    let word = original.split(' ').next().unwrap();
    home.add_session("warm", &[Message::new("user", word)]);
    home.json(&["sessions", "freeze", "pruned"]);
    let found = |flags: &[&str]| {
        let hits = home.json(&[&["sessions", "search", word], flags].concat());
        json!(Vec::from_iter(hits.as_array().unwrap().iter().map(|hit| json!([
            hit["session_id"],
            hit["frozen"],
            hit["handle"]
        ]))))
    };
    let (cold, warm) = (json!(["pruned", true, handle]), json!(["warm", null, null]));
    assert_eq!(found(&[]), json!([warm]));
    assert_eq!(found(&["--frozen"]), json!([cold, warm]));
    assert_eq!(found(&["--frozen", "--limit", "1"]), json!([cold]));
    assert_eq!(found(&["--frozen", "--role", "user"]), json!([warm]));
    assert_eq!(found(&["--session", "pru"]), json!([cold]));
    assert!(home.run(&["sessions", "search", "build"]).stderr.contains("--frozen"));
}

#[test]
fn a_prefix_must_be_unique_across_the_store_and_the_cold_file() {
    let home = Home::new();
    home.add_ended("twin_a", &[Message::new("user", "cold")]);
    home.add_session("twin_b", &[Message::new("user", "warm")]);
    home.json(&["sessions", "freeze", "--all"]);
    home.refuses(&["context", "show", "twin"], "several sessions");
    home.refuses(&["context", "show", ""], "no session");
}

#[test]
fn delete_takes_a_session_and_its_delegates_from_both_places() {
    for frozen in [["one", "first"], ["two", "first"]] {
        let home = Home::with_family();
        home.alter(r#"UPDATE sessions SET parent_session_id = 'one', model_config = '{"_delegate_from": "one"}' WHERE id = 'two'"#);
        home.alter("INSERT INTO messages_fts_trigram (messages_fts_trigram) VALUES ('rebuild')");
        home.json(&[&["sessions", "freeze"], &frozen[..]].concat());
        home.refuses(&["sessions", "delete", "one"], "confirmation");
        assert_eq!(home.json(&["sessions", "delete", "one"]).as_array().unwrap().len(), 2);
        assert_eq!((home.ids().as_str(), home.frozen_ids().as_str()), ("branch", "first second"));
        home.refuses(&["sessions", "show", "one"], "no session");
    }
}

#[test]
fn delete_leaves_no_copy_that_a_kill_left_frozen() {
    let home = Home::with_family();
    home.json(&["sessions", "freeze", "one"]);
    let stale = std::fs::read(home.cold()).unwrap();
    home.json(&["sessions", "thaw", "one"]);
    std::fs::write(home.cold(), stale).unwrap();
    assert_eq!(home.json(&["sessions", "delete", "one"]).as_array().unwrap().len(), 1);
    assert!(!home.ids().contains("one") && !home.cold().exists());
}

#[test]
fn stats_counts_frozen_sessions_and_commands_that_edit_name_thaw() {
    let home = Home::with_family();
    home.json(&["sessions", "freeze", "one", "two"]);
    let (stats, size) = (home.json(&["sessions", "stats"]), std::fs::metadata(home.cold()).unwrap().len());
    let figures = ["sessions", "frozen_sessions", "frozen_rows", "cold_bytes", "side_files"].map(|key| &stats[key]);
    assert_eq!(json!(figures), json!([3, 2, 14, size, []]));
    assert!(
        home.run(&["sessions", "stats", "--quick"]).stdout.contains("the cold file: 2 frozen sessions with 14 rows")
    );
    home.refuses(&["context", "restore", "one", "--yes"], "is frozen");
}

#[test]
fn check_names_a_damaged_session_and_delete_gets_rid_of_it() {
    let home = Home::with_family();
    home.json(&["sessions", "freeze", "one"]);
    home.json(&["sessions", "freeze", "two"]);
    let mut bytes = std::fs::read(home.cold()).unwrap();
    let last_manifest = bytes.windows(5).rposition(|window| window == b"\xffSCR\x03").unwrap();
    bytes[last_manifest + 60] ^= 0xff;
    std::fs::write(home.cold(), bytes).unwrap();
    let findings = &home.failing_json(&["sessions", "check"])["findings"];
    assert_eq!(json!([findings[0]["kind"], findings[0]["session_id"], findings[1]]), json!(["cold_file", "two", null]));
    home.refuses(&["sessions", "show", "two"], "session \"two\" is damaged");
    home.json(&["sessions", "delete", "two"]);
    home.run(&["sessions", "check"]);
    assert_eq!(home.frozen_ids(), "one");
}
