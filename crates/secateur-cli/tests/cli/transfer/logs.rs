//! Importing what other agents write.

use serde_json::{Value, json};

use super::{claude, lines};
use crate::support::Home;

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn image_part() -> Value {
    json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}})
}

#[test]
fn anthropic_blocks_become_calls_results_reasoning_and_images() {
    let (home, thinking) = (Home::new(), json!({"type": "thinking", "thinking": "hm", "signature": "sig"}));
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    let body = json!({"model": "m", "system": [{"type": "text", "text": "Be brief."}], "tools": [], "messages": [
        {"role": "user", "content": "look"},
        {"role": "assistant", "content": [thinking, {"type": "tool_use", "id": "c", "name": "shot", "input": {"x": 1}}]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "c", "is_error": true, "content": [image]}, {"type": "text", "text": "well?"}]},
    ]});
    home.write("in.json", format!("{body:#}"));
    assert!(home.run(&["sessions", "import", "in.json"]).stderr.contains("\"tools\""));
    let expected = json!([
        {"role": "user", "content": "look"},
        {"role": "assistant", "content": null, "tool_calls": [call("c", "shot", "{\"x\":1}")], "reasoning": "hm", "reasoning_details": [thinking]},
        {"role": "tool", "tool_call_id": "c", "name": "shot", "content": [image_part()]},
        {"role": "user", "content": "well?"},
    ]);
    assert_eq!(home.json(&["context", "show", "import_"]), expected);
    assert_eq!(home.scalar::<String>("SELECT source || model || system_prompt FROM sessions"), "anthropicmBe brief.");
    assert_eq!(
        home.scalar::<String>("SELECT display_metadata FROM messages WHERE role = 'tool'"),
        r#"{"is_error": true}"#
    );
}

fn claude_log() -> Vec<Value> {
    let record = |second: u8, role: &str, content: Value| {
        let id = (role == "assistant").then_some("msg");
        json!({"type": role, "sessionId": "cc", "uuid": second.to_string(), "timestamp": format!("2026-01-01T00:00:0{second}.5Z"),
               "message": {"id": id, "role": role, "content": content, "usage": {"output_tokens": second}}})
    };
    let uses = |id: &str| json!([{"type": "tool_use", "id": id, "name": "Bash", "input": {}}]);
    let result = |id: &str| json!([{"type": "tool_result", "tool_use_id": id, "content": "数据"}]);
    let mut aside = record(7, "user", "a subagent's task".into());
    (aside["isSidechain"], aside["agentId"]) = (true.into(), "x".into());
    vec![
        json!({"type": "file-history-snapshot"}),
        json!({"type": "summary", "summary": "Listing"}),
        record(1, "user", "list".into()),
        record(1, "user", "list".into()),
        aside,
        record(2, "assistant", uses("a")),
        record(3, "user", result("a")),
        record(4, "assistant", uses("b")),
        record(5, "user", result("b")),
    ]
}

#[test]
fn claude_code_records_of_one_message_are_joined_and_keep_their_times() {
    let home = Home::new();
    home.write("log", lines(&claude_log()));
    let report = home.json(&["sessions", "import", "--from", "claude", "log"]);
    assert_eq!(report["sessions"], json!(["cc", "cc_agent-x"]));
    assert_eq!(report["files"][0]["left_out"], json!({"\"file-history-snapshot\" records": 1, "repeated records": 1}));
    home.write("list", format!("{:#}", json!(claude_log())));
    assert_eq!(home.json(&["sessions", "import", "list"])["already_there"], report["sessions"]);
    let messages = home.json(&["context", "show", "c"]);
    assert_eq!(messages[1]["tool_calls"], json!([call("a", "Bash", "{}"), call("b", "Bash", "{}")]));
    let times = "SELECT group_concat(timestamp - 1767225600, ' ') FROM messages WHERE session_id = 'cc'";
    assert_eq!(home.scalar::<String>(times), "1.5 2.5 3.5 5.5");
    let row = "SELECT concat_ws(' ', title, output_tokens, message_count, tool_call_count, ended_at - started_at) FROM sessions";
    assert_eq!(home.scalar::<String>(row), "Listing 4 4 2 4.0");
}

#[test]
fn a_time_without_a_zone_is_not_guessed_at() {
    let home = Home::new();
    home.write("log", lines(&claude_log()).replace("05.5Z", "05.5"));
    assert!(home.run(&["sessions", "import", "log"]).stderr.contains("ISO 8601 with a zone: 1"));
}

#[test]
fn a_cut_off_or_damaged_line_of_a_log_costs_that_record_only() {
    let log = lines(&claude_log());
    let mid_character = log.rfind('据').unwrap() + 1;
    for length in [log.len() - 3, mid_character] {
        let home = Home::new();
        home.write("log", &log.as_bytes()[..length]);
        let printed = home.run(&["sessions", "import", "log"]);
        assert!(printed.stderr.contains("cut off") && printed.stderr.contains("log, line 9"), "{}", printed.stderr);
        assert_eq!(home.store().messages("cc").unwrap().len(), 3);
    }
    let home = Home::new();
    home.write("log", log.replacen("\"list\"", "\"list", 1));
    home.refuses(&["sessions", "import", "log"], "log, line 3: invalid JSON");
    assert_eq!(home.store().messages("cc").unwrap().len(), 4);
}

#[test]
fn codex_items_become_turns_and_its_events_are_left_out() {
    let home = Home::new();
    let record = |kind: &str, payload: Value| json!({"timestamp": "2026-01-01T01:00:00+01:00", "type": kind, "payload": payload});
    let item = |payload| record("response_item", payload);
    let reasoning = json!({"type": "reasoning", "summary": [{"text": "hm"}], "encrypted_content": "sealed"});
    home.write("log", lines(&[
        record("session_meta", json!({"id": "cx", "base_instructions": {"text": "Be brief."}})),
        item(json!({"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "rules"}]})),
        item(json!({"type": "message", "role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]})),
        record("event_msg", json!({"type": "user_message"})),
        item(reasoning.clone()),
        item(json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "patching"}]})),
        item(json!({"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "+x"})),
        item(json!({"type": "custom_tool_call_output", "call_id": "a", "output": "done"})),
        item(json!({"type": "web_search_call"})),
    ]));
    let report = home.json(&["sessions", "import", "log"]);
    assert_eq!(report["files"][0]["left_out"], json!({"\"event_msg\" records": 1, "\"web_search_call\" items": 1}));
    let expected = json!([
        {"role": "system", "content": "rules"},
        {"role": "user", "content": [image_part()]},
        {"role": "assistant", "content": "patching", "tool_calls": [call("a", "patch", "{\"input\":\"+x\"}")],
         "reasoning": "hm", "codex_reasoning_items": [reasoning]},
        {"role": "tool", "tool_call_id": "a", "name": "patch", "content": "done"},
    ]);
    assert_eq!(home.json(&["context", "show", "cx"]), expected);
    assert_eq!(home.scalar::<String>("SELECT system_prompt || started_at FROM sessions"), "Be brief.1767225600.0");
}

#[test]
fn subagents_without_ids_are_kept_apart_and_a_generated_prompt_is_no_title() {
    let home = Home::new();
    let flagged = |flag: &str, mut record: Value| {
        record[flag] = true.into();
        record
    };
    let side = |at, parent, text| flagged("isSidechain", claude(at, parent, "user", text));
    let main = [flagged("isMeta", claude(1, 0, "user", "Please analyze")), claude(2, 1, "user", "my words")];
    home.import("log", &[&main[..], &[side(3, 0, "a"), side(4, 0, "b"), side(5, 3, "c")]].concat());
    assert_eq!([home.rows_of("cc_agent-side"), home.rows_of("cc_agent-side2")], ["a c", "b"]);
    assert_eq!(home.scalar::<String>("SELECT title FROM sessions WHERE id = 'cc'"), "my words");
}

#[test]
fn an_export_of_prompts_alone_is_refused() {
    let home = Home::new();
    home.import("log", &[claude(1, 0, "user", "my words")]);
    home.run(&["sessions", "export", "--only", "user-prompts", "prompts.jsonl"]);
    home.refuses(&["sessions", "import", "prompts.jsonl"], "prompts alone");
}
