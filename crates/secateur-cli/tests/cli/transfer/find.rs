//! Searching by title, with filters and for partial matches, in the store and in the cold file.

use secateur::Message;
use serde_json::Value;

use super::noise;
use crate::support::{Home, tool_rounds};

fn garden() -> Home {
    let home = Home::new();
    home.add_ended("bulbs", &[Message::new("system", "be brief"), Message::new("user", "how deep for red flowers?")]);
    let call = Message::tool_call("c", "terminal", r#"{"command": "grep \"red\" beds\nwc -l"}"#);
    home.add_ended("beds", &[Message::new("user", "red flowers by the north wall"), call]);
    home.alter(
        "UPDATE sessions SET title = 'Tulip planting', source = 'telegram', user_id = 'ann', pinned = 0 WHERE id = 'bulbs';
         UPDATE sessions SET title = 'red flowers', cwd = '/srv/Garden', started_at = 1.1e9 WHERE id = 'beds'",
    );
    home
}

fn column(hits: &Value, key: &str) -> String {
    Vec::from_iter(hits.as_array().unwrap().iter().map(|hit| hit[key].to_string().replace('"', ""))).join(" ")
}

#[test]
fn titles_filters_and_partial_matches_work_alike_on_frozen_sessions() {
    let home = garden();
    for _ in ["in the store", "frozen"] {
        let search = |words: &[&str]| home.json(&[&["sessions", "search", "--frozen"], words].concat());
        let by_title = search(&["tulip"]);
        let described = ["session_id", "role", "title", "in_title", "snippet"].map(|key| column(&by_title, key));
        assert_eq!(described, ["bulbs", "user", "Tulip planting", "true", ">>>Tulip<<< planting"]);
        assert_eq!(column(&search(&["flowers"]), "in_title"), "false false", "a message is listed once");
        assert_eq!(column(&search(&["tulip", "--role", "tool"]), "session_id"), "");
        let filters =
            [["--source", "telegram"], ["--user", "ann"], ["--workspace", "garden"], ["--before", "2010-01-01"]];
        let found = filters.map(|[flag, value]| column(&search(&["flowers", flag, value]), "session_id"));
        assert_eq!(found, ["bulbs", "bulbs", "beds", "beds"]);
        assert_eq!(column(&search(&["red", "north", "deep"]), "session_id"), "");
        let partial = search(&["--any", "flowers", "north", "red"]);
        assert_eq!(column(&partial, "missing_terms"), "[] [north] [flowers,north]");
        assert_eq!(search(&["grep"])[0]["snippet"], r#"terminal command: >>>grep<<< "red" beds wc -l"#);
        home.json(&["sessions", "freeze", "--all"]);
    }
    let hints = home.run(&["sessions", "search", "red", "deep"]).stderr;
    assert!(hints.contains("--any") && hints.contains("frozen sessions were left out"), "{hints}");
}

#[test]
fn the_list_of_a_frozen_sessions_words_hides_no_match() {
    let (home, mut messages) = (Home::new(), tool_rounds(3, 9000));
    messages.push(Message::new("user", "ÜBERGRÖSSE in main.rs:10, 数据库归档 -> concatenate"));
    messages.push(Message::tool_call("c", "write", r#"{"text": "first\nsecond caf\u00e9"}"#));
    home.add_ended("listed", &messages);
    home.add_ended("random", &[Message::new("user", noise(1, 40_000) + " needle")]);
    let queries =
        ["übergrösse", "main.rs:10", "库归", "->", "catena", "second", "café", "\"in main\"", "writ*", "needle"];
    home.json(&["sessions", "freeze", "--all"]);
    let count = |query| home.json(&["sessions", "search", "--frozen", "--", query]).as_array().unwrap().len();
    assert_eq!((queries.map(count), count("absent")), (queries.map(|_| 1), 0));
}

#[test]
fn a_scan_on_several_connections_finds_every_row_newest_first() {
    let home = Home::new();
    home.add_session("s", &[Message::new("user", "start")]);
    home.alter(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60)
         INSERT INTO messages (id, session_id, role, content, timestamp) SELECT 1 + i * 512, 's', 'user', '-> ' || i, i FROM n",
    );
    let hits = home.json(&["sessions", "search", "--limit", "100", "--", "->"]);
    assert_eq!(
        column(&hits, "message_id"),
        Vec::from_iter((1..=60).rev().map(|i| (1 + i * 512).to_string())).join(" ")
    );
}

#[test]
fn frozen_matches_inside_words_give_way_to_a_whole_word_in_the_store() {
    let home = Home::new();
    home.import("log", &[super::claude(1, 0, "user", "hello"), super::claude(2, 1, "assistant", "concatenate")]);
    home.json(&["sessions", "freeze", "--all"]);
    let sessions = || home.json(&["sessions", "search", "cat", "--frozen", "--limit", "1"])[0]["session_id"].clone();
    assert_eq!(sessions(), "cc");
    home.add_session("stored", &[secateur::Message::new("user", "my cat")]);
    assert_eq!(sessions(), "stored");
}
