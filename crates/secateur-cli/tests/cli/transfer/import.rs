use std::io::Write;

use secateur::Message;
use serde_json::{Value, json};

use crate::support::Home;

fn export_line(id: &str, text: &str) -> Value {
    json!({"id": id, "source": "cli", "started_at": 1e9, "ended_at": 1e9, "title": "Plan", "system_prompt": "Be brief.",
           "system_prompt_hash": "cut", "timings": {}, "messages": [{"id": 9, "role": "user", "content": text, "timestamp": 1e9}]})
}

fn chat() -> Value {
    json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "数据", "name": "ann"},
        {"role": "assistant", "content": null, "reasoning_content": "hm",
         "tool_calls": [{"id": "c", "type": "function", "function": {"name": "ls", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "c", "content": "ok"},
        {"role": "user", "content": "again"},
        {"role": "user", "content": "again"},
    ])
}

#[test]
fn however_a_chat_was_saved_it_is_one_session_that_returns_as_given() {
    let home = Home::new();
    let lines = Vec::from_iter(chat().as_array().unwrap().iter().map(Value::to_string)).join("\n");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(lines.as_bytes()).unwrap();
    let spellings: [Vec<u8>; 7] = [
        chat().to_string().into(),
        lines.replace(r#""id":"c","type":"function""#, r#""type":"function","id":"c""#).replace("user", "User ").into(),
        format!("\u{feff}{:#}\n", chat()).replace('\n', "\r\n").into(),
        format!("{:#}", json!({"messages": chat()})).into(),
        format!("\n\u{feff}{}\n\n", lines.replace('\n', "\r\n\r\n")).into(),
        lines.replace('\n', "").into(),
        gzip.finish().unwrap(),
    ];
    for (at, bytes) in spellings.iter().enumerate() {
        home.write("chat", bytes);
        let report = home.json(&["sessions", "import", "chat"]);
        assert_eq!(
            (&report["rows"], &report["files"][0]["format"]),
            (&json!(if at == 0 { 6 } else { 0 }), &json!("openai"))
        );
    }
    assert_eq!(home.json(&["context", "show", "import_"]), chat());
    assert_eq!(home.store().history(&home.ids()).unwrap().len(), 6, "a true repeat is no copy");
}

#[test]
fn a_second_import_adds_nothing_and_another_session_under_the_id_is_refused() {
    let home = Home::new();
    home.write("a.jsonl", export_line("s", "hello").to_string());
    home.write("b.jsonl", export_line("s", "goodbye").to_string());
    let warning = home.run(&["sessions", "import", "a.jsonl"]).stderr;
    assert!(
        warning.contains("retention will delete 1 session (s)") && warning.contains("sessions freeze"),
        "{warning}"
    );
    assert_eq!(
        home.scalar::<String>("SELECT prompt FROM system_prompts JOIN sessions ON hash = system_prompt_hash"),
        "Be brief."
    );
    home.store().append("s", &Message::new("user", "said since")).unwrap();
    for _ in ["in the store", "frozen"] {
        let before = home.dump();
        assert_eq!(home.json(&["sessions", "import", "a.jsonl"])["already_there"], json!(["s"]));
        home.refuses(&["sessions", "import", "b.jsonl"], "b.jsonl: line 1: the store has a different session \"s\"");
        assert_eq!(home.dump(), before);
        home.json(&["sessions", "freeze", "--all"]);
    }
}

#[test]
fn a_bad_session_is_named_by_file_line_and_cause_and_the_others_go_in() {
    let (home, mut no_role) = (Home::new(), export_line("bad", "first"));
    no_role["messages"].as_array_mut().unwrap().push(json!({"content": "second"}));
    let (a, b) = (export_line("a", "x").to_string(), export_line("b", "y").to_string());
    let text = format!("{{\"id\": oops}}\n{a}\n\n{no_role}\n{}\n~\n{b}\n{}", &a[..40], &b[..50]);
    home.write("in.jsonl", Vec::from_iter(text.bytes().map(|byte| if byte == b'~' { 0xff } else { byte })));
    let report = home.failing_json(&["sessions", "import", "in.jsonl", "missing.jsonl"]);
    let errors = Vec::from_iter(report["failures"].as_array().unwrap().iter().map(|it| it["error"].as_str().unwrap()));
    let expected = [
        "in.jsonl, line 1: invalid JSON",
        "in.jsonl: line 4: message 2: the message has no \"role\"",
        "in.jsonl, line 5: invalid JSON",
        "in.jsonl, line 6: the text is not UTF-8",
        "in.jsonl, line 8: invalid JSON",
        "missing.jsonl: No such file",
    ];
    assert!(
        errors.len() == 6 && errors.iter().zip(expected).all(|(error, start)| error.starts_with(start)),
        "{errors:#?}"
    );
    assert_eq!((home.ids().as_str(), home.scalar("SELECT count(*) FROM messages")), ("a b", 2));
    assert_eq!(report["retitled"], json!({"b": "Plan (2)"}));
}

#[test]
fn a_file_of_another_kind_creates_no_store() {
    let deep = format!("{{\"role\": \"user\", \"content\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let cases = [
        ("", "holds no messages"),
        ("[]", "holds no messages"),
        ("dear diary\nnothing\nhappened", "line 1: invalid JSON"),
        ("{\"name\": \"package\"}", "none of the formats"),
        ("{\"type\": \"module\"}", "holds no messages"),
        ("[1, 2]", "none of the formats"),
        ("[\n{\"role\": \"user\"},\n\n{\"content\": 1}\n]", "line 4: message 2"),
        ("{\n\"messages\": [\n{\"role\": \"user\"} oops", "line 3: invalid JSON"),
        ("{\"id\": \"s\", \"source\": \"cli\", \"secateur\": {\"v\": 2}}", "version 2"),
        (&deep, "recursion limit"),
    ];
    for (text, words) in cases {
        let home = Home::new();
        home.write("in", text);
        home.refuses(&["sessions", "import", "in"], words);
        assert!(!home.db().exists());
    }
}

#[test]
fn pythons_own_json_is_read() {
    let (home, calls) = (Home::new(), r#"[{"id": "\ud800", "n": NaN}]"#);
    let message =
        format!(r#"{{"role": "assistant", "content": "é \ud800", "token_count": NaN, "tool_calls": {calls}}}"#);
    home.write(
        "in",
        format!(r#"{{"id": "s", "source": "cli", "actual_cost_usd": Infinity, "messages": [{message}]}}"#),
    );
    home.json(&["sessions", "import", "in"]);
    assert_eq!(home.scalar::<String>("SELECT content || tool_calls FROM messages"), format!("é \u{fffd}{calls}"));
}

#[test]
fn a_file_cannot_write_outside_its_session_or_widen_a_store_in_use() {
    let (home, mut line) = (Home::with_family(), export_line("s", "x"));
    line["later"] = "value".into();
    line["parent_session_id"] = "s".into();
    line["secateur"] = json!({"v": 1, "columns": {"sessions": [{"name": "later", "type": "TEXT"}]}, "tables": {
        "state_meta": [{"key": "fts_stale", "value": "1"}], "session_model_usage": [{"session_id": "one", "model": "m"}]}});
    home.write("in", line.to_string());
    let notes = home.run(&["sessions", "import", "in"]).stderr;
    assert!(notes.contains("sessions.later") && notes.contains("\"state_meta\""), "{notes}");
    assert_eq!(home.scalar::<String>("SELECT session_id FROM session_model_usage"), "s");
    assert_eq!(home.scalar::<u64>("SELECT count(*) FROM state_meta WHERE key = 'fts_stale'"), 0);
}
