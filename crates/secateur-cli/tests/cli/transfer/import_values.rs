//! An import keeps every value, or counts and names what it cannot keep.

use serde_json::{Value, json};

use crate::support::Home;

const LONG: &str = "123456789012345678901";

/// Imports the text, with `"LONG"` standing for the number. Returns what was left out, and an export of the store.
fn imported(home: &Home, text: &str) -> (Value, String) {
    home.write("in", text.replace("\"LONG\"", LONG));
    let report = home.json(&["sessions", "import", "in"]);
    (report["files"][0]["left_out"].clone(), home.run(&["sessions", "export", "-"]).stdout)
}

#[track_caller]
fn assert_holds(export: &str, words: &str, numbers: usize) {
    assert_eq!(Vec::from_iter(words.split(' ').filter(|word| !export.contains(word))), [""; 0], "{export}");
    assert_eq!(export.matches(LONG).count(), numbers, "{export}");
}

#[test]
fn anthropic_messages_keep_long_numbers_and_unknown_keys_and_roles() {
    let request = json!({"system": [{"type": "text", "text": "s", "cache_control": {}}], "messages": [
        {"role": "user", "content": "q", "name": "gardener"},
        {"role": "critic", "content": [], "score": "LONG"},
        {"role": "assistant", "reasoning_content": "pondering", "content": [
            {"type": "text", "text": "so", "citations": [{"cited_text": "almanac"}]},
            {"type": "tool_use", "id": "t", "name": "pay", "input": {"wei": "LONG"}, "caller": "direct"}]},
        {"role": "user", "name": "cashier", "content": [
            {"type": "tool_result", "tool_use_id": "t", "receipt": "stamped", "content": {"paid": "LONG"}}]},
    ]});
    let (left_out, export) = imported(&Home::new(), &request.to_string());
    assert_eq!(left_out, json!({"\"cache_control\" keys of the system prompt": 1}));
    assert_holds(&export, "gardener critic pondering almanac direct cashier stamped", 3);
}

#[test]
fn openai_chats_that_differ_in_a_late_digit_are_two_sessions() {
    let home = Home::new();
    let chat = format!(r#"{{"role": "critic", "content": "cut \ud800", "wei": {LONG}}}"#);
    assert_eq!(imported(&home, &chat).0, json!({"lone surrogates in \"content\", stored as U+FFFD": 1}));
    let (_, export) = imported(&home, &chat.replace(LONG, "123456789012345678902"));
    assert_holds(&export, "critic 123456789012345678902", 1);
}

#[test]
fn a_claude_code_log_loses_no_value_silently() {
    let call = json!({"type": "tool_use", "id": "t", "name": "pay", "input": {"wei": "LONG"}});
    let log = json!([
        {"type": "summary", "summary": "x".repeat(101)},
        {"type": "user", "cwd": "/a", "version": "2", "message": {"role": "user", "content": "q", "name": "gardener"}},
        {"type": "assistant", "cwd": "/b", "parentUuid": null,
         "message": {"id": "m", "role": "assistant", "content": [call], "usage": {"output_tokens": "LONG"}}},
    ]);
    let (left_out, export) = imported(&Home::new(), &log.to_string());
    let expected = json!({"ends of titles over 100 characters": 1, "\"version\" keys of records": 1,
        "later values of the session's cwd": 1, "\"output_tokens\" keys of token counts": 1});
    assert_eq!(left_out, expected);
    assert_holds(&export, "gardener", 1);
}

#[test]
fn a_codex_log_loses_no_value_silently() {
    let item = |payload| json!({"type": "response_item", "payload": payload});
    let log = json!([
        {"type": "session_meta", "payload": {"id": "cx", "cli_version": "1"}},
        item(json!({"type": "message", "role": "developer", "phase": "commentary", "content": [{"text": "a", "tag": "red"}]})),
        item(json!({"type": "function_call", "call_id": "c", "name": "pay", "arguments": {"wei": "LONG"}})),
        item(json!({"type": "function_call_output", "call_id": "c", "output": {"paid": "LONG"}, "fee": "LONG"})),
    ]);
    let (left_out, export) = imported(&Home::new(), &log.to_string());
    assert_eq!(left_out, json!({"\"cli_version\" keys of the session's header": 1}));
    assert_holds(&export, "developer commentary red", 3);
}

#[test]
fn a_hermes_export_keeps_long_numbers_wherever_its_columns_can() {
    let session = json!({"id": "s", "source": "cli", "messages": [
        {"role": "critic", "content": "LONG", "token_count": "LONG", "retries": 0, "tool_calls": [{"wei": "LONG"}]}]});
    let home = Home::new();
    let (left_out, export) = imported(&home, &session.to_string());
    let expected = json!({"digits of \"token_count\" beyond what its column holds": 1,
        "values of messages.retries, which this store lacks": 1});
    assert_eq!(left_out, expected);
    let copy = Home::new();
    assert_eq!(imported(&copy, &export).0, json!({}));
    let message = copy.store().messages("s").unwrap()[0].to_json();
    assert_eq!(message, format!(r#"{{"role":"critic","content":{LONG},"tool_calls":[{{"wei": {LONG}}}]}}"#));
}

#[test]
fn two_versions_of_one_id_in_a_file_are_both_kept_once() {
    let version = |text: &str| json!({"id": "chat", "source": "cli", "messages": [{"role": "user", "content": text}]});
    let home = Home::new();
    home.write("in", format!("{0}\n{1}\n{0}\n", version("roses"), version("tulips")));
    let report = home.json(&["sessions", "import", "in"]);
    let new_id = report["sessions"][1].as_str().unwrap();
    assert_eq!(report["renamed_from"], json!({new_id: "chat"}));
    for (id, text) in [("chat", "roses"), (new_id, "tulips")] {
        assert_eq!(home.store().messages(id).unwrap(), [secateur::Message::new("user", text)]);
    }
    assert_eq!(home.json(&["sessions", "import", "in"])["already_there"], json!(["chat", new_id, "chat"]));
}

#[test]
fn a_new_store_gets_the_configured_journal_mode() {
    let home = Home::new();
    home.write("config.yaml", "database: {journal_mode: delete}");
    imported(&home, r#"{"role": "user", "content": "hi"}"#);
    assert_eq!(home.scalar::<String>("PRAGMA journal_mode"), "delete");
}

#[test]
fn the_originals_beside_a_chat_become_twins_that_a_restore_uses() {
    let original = secateur::Message::tool_result("c", "the whole output");
    let stub = secateur::Message::tool_result("c", format!("[short] {}", original.body_handle()));
    let chat =
        |version: u8| json!({"messages": [stub], "secateur": {"v": version, "originals": [original]}}).to_string();
    let home = Home::new();
    home.write("newer", chat(2));
    home.refuses(&["sessions", "import", "newer"], "version 2");
    assert_eq!(imported(&home, &chat(1)).0, json!({}));
    let id = home.ids();
    assert_eq!(home.store().history(&id).unwrap().len(), 1);
    assert_eq!(home.store().restore(&id, None).unwrap().restored, 1);
    assert_eq!(home.store().messages(&id).unwrap(), [original]);
    assert_eq!(home.scalar::<u64>("SELECT count(*) FROM messages"), 1);
}
