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
    let commands: [&[&str]; 6] = [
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
