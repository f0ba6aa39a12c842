//! What is live in a log that has rewinds, compactions and queued prompts. `tests/agents` runs the real programs.

use serde_json::{Value, json};

use super::{claude, claude_chat, lines};
use crate::support::Home;

fn imported(session: &str, records: &[Value]) -> String {
    let home = Home::new();
    home.import("log", records);
    home.rows_of(session)
}

fn after_chat(count: u32, more: impl IntoIterator<Item = Value>) -> String {
    imported("cc", &Vec::from_iter(claude_chat(count).into_iter().chain(more)))
}

#[test]
fn a_rewind_withdraws_turns_even_before_the_next_prompt() {
    assert_eq!(after_chat(4, [claude(5, 2, "user", "again")]), "w1 w2 [w3] [w4] again");
    assert_eq!(after_chat(2, [claude(3, 0, "user", "anew")]), "[w1] [w2] anew");
    let pointer = |is_explicit| json!({"type": "last-prompt", "leafUuid": "u2", "explicit": is_explicit});
    assert_eq!(after_chat(4, [pointer(true)]), "w1 w2 [w3] [w4]");
    assert_eq!(after_chat(4, [pointer(false)]), "w1 w2 w3 w4");
}

#[test]
fn a_missing_parent_or_a_cycle_loses_nothing() {
    assert_eq!(after_chat(2, [claude(4, 3, "user", "w4")]), "w1 w2 w4");
    assert_eq!(imported("cc", &[claude(1, 2, "user", "w1"), claude(2, 1, "assistant", "w2")]), "w1 w2");
}

#[test]
fn a_record_after_a_torn_one_on_the_same_line_is_kept() {
    let (home, log) = (Home::new(), claude_chat(3));
    home.write("log", format!("{}\n{}{}\n", log[0], &log[1].to_string()[..40], log[2]));
    home.refuses(&["sessions", "import", "log"], "line 2");
    assert_eq!(home.rows_of("cc"), "w1 w3");
}

#[test]
fn preserved_turns_follow_the_summary_whichever_of_them_the_next_record_names() {
    let boundary = json!({"type": "system", "subtype": "compact_boundary", "uuid": "u5", "parentUuid": null,
        "logicalParentUuid": "u4", "compactMetadata": {"preservedSegment": {"headUuid": "u3", "tailUuid": "u4", "anchorUuid": "u6"}}});
    for parent in [6, 4] {
        let rest = [boundary.clone(), claude(6, 5, "user", "summary"), claude(7, parent, "user", "w7")];
        assert_eq!(after_chat(4, rest), "(w1) (w2) (w3) (w4) summary w3 w4 w7");
    }
}

#[test]
fn a_prompt_that_is_only_in_the_queue_is_kept_but_not_live() {
    let queue = |operation: &str, content: Option<&str>| json!({"type": "queue-operation", "operation": operation, "content": content, "timestamp": "2026-01-01T00:00:03Z"});
    let queued = |operation| {
        after_chat(2, [queue("enqueue", Some("aside")), queue(operation, None), claude(4, 2, "user", "w4")])
    };
    assert_eq!(queued("remove"), "w1 w2 (aside) w4");
    assert_eq!(queued("popAll"), "w1 w2 [aside] w4");
    assert_eq!(after_chat(2, [queue("enqueue", Some("w4")), claude(4, 2, "user", "w4")]), "w1 w2 w4");
}

#[test]
fn a_preview_cannot_name_a_file_outside_the_results_folder() {
    let home = Home::new();
    home.write("private", "not for the archive");
    let preview =
        format!("<persisted-output>\nFull output saved to: {}/tool-results/../private\n", home.path().display());
    let report = home.import("log", &[claude(1, 0, "user", json!([{"type": "tool_result", "content": preview}]))]);
    assert_eq!(report["rows"], 1);
}

fn codex(kind: &str, payload: Value) -> Value {
    json!({"type": kind, "payload": payload})
}

fn codex_chat(count: usize, more: impl IntoIterator<Item = Value>) -> String {
    let said =
        |n: usize| json!({"type": "message", "role": (["assistant", "user"][n % 2]), "content": format!("w{n}")});
    let items = (1..=count).map(|n| codex("response_item", said(n)));
    imported("cx", &Vec::from_iter([codex("session_meta", json!({"id": "cx"}))].into_iter().chain(items).chain(more)))
}

#[test]
fn the_rollbacks_and_compactions_of_earlier_codex_releases_are_followed() {
    let rollback = |turns: i64| codex("event_msg", json!({"type": "thread_rolled_back", "num_turns": turns}));
    assert_eq!(codex_chat(6, [rollback(1), rollback(1)]), "w1 w2 [w3] [w4] [w5] [w6]");
    assert_eq!(codex_chat(2, [rollback(-1), rollback(9)]), "[w1] [w2]");
    assert_eq!(codex_chat(4, [codex("compacted", json!({"message": "summary"}))]), "w1 (w2) w3 (w4) summary");
    let event = |text| codex("event_msg", json!({"type": "user_message", "message": text}));
    assert_eq!(codex_chat(1, [event("w1"), event("cancelled")]), "w1 [cancelled]");
}

#[test]
fn a_packed_log_is_read() {
    let home = Home::new();
    std::fs::create_dir(home.path().join("logs")).unwrap();
    home.write("logs/a.jsonl.zst", zstd::encode_all(lines(&claude_chat(2)).as_bytes(), 1).unwrap());
    home.json(&["sessions", "import", "logs"]);
    assert_eq!(home.rows_of("cc"), "w1 w2");
}
