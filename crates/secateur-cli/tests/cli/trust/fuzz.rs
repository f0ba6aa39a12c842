//! Seeded mutations of everything that we parse ourselves.

use std::fs;

use secateur::{ErrorKind, Search};
use serde_json::{Value, json};

use super::mutate::{self, pick};
use super::stock::*;
use super::{SMALL_JOB, copy_of, keep, reseal, seeded, words};
use crate::support::Home;

fn parse_lines(lines: &str) -> Value {
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

fn openai_chat() -> Value {
    let mut chat = parse_lines(&as_lines(&conversation("chat", 3)));
    chat[0]["content"] =
        json!([{"type": "text", "text": "é"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]);
    chat[2]["content"] =
        json!({"output": "line\n".repeat(80), "exit_code": 1, "error": "Error: no"}).to_string().into();
    (chat[1]["timestamp"], chat[1]["reasoning"]) = ("2026-01-01T00:00:00Z".into(), "hm".into());
    chat
}

/// A file of each format that can be imported, with `ID` for the session's id.
fn importable(export: &str) -> [Value; 5] {
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    let turns = [
        json!({"role": "user", "content": "look at ID"}),
        json!({"id": "m", "role": "assistant", "model": "m", "usage": {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 1},
               "content": [{"type": "thinking", "thinking": "hm"}, {"type": "tool_use", "id": "c", "name": "shot", "input": {"x": 1}}]}),
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "is_error": true, "content": [image]}]}),
        json!({"id": "n", "role": "assistant", "content": "done", "usage": {"input_tokens": 5, "output_tokens": 2}}),
    ];
    let claude = turns.iter().zip(0..).map(|(turn, at)| {
        json!({"type": turn["role"], "sessionId": "ID", "uuid": at.to_string(), "cwd": "/", "isSidechain": false,
               "timestamp": "2026-01-01T00:00:00.5Z", "message": turn})
    });
    let codex = [
        ("session_meta", json!({"id": "ID", "cwd": "/", "base_instructions": {"text": "Be brief."}})),
        ("turn_context", json!({"model": "m"})),
        (
            "response_item",
            json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": "go"}]}),
        ),
        ("response_item", json!({"type": "reasoning", "summary": [{"text": "hm"}], "encrypted_content": "sealed"})),
        ("response_item", json!({"type": "function_call", "call_id": "a", "name": "shell", "arguments": "{}"})),
        ("response_item", json!({"type": "function_call_output", "call_id": "a", "output": "done"})),
        ("compacted", json!({"message": "so far"})),
    ];
    [
        parse_lines(&export.replace("\"small\"", "\"ID\"")),
        openai_chat(),
        json!([{"model": "m", "system": [{"type": "text", "text": "Be brief."}], "messages": turns}]),
        claude.chain([json!({"type": "summary", "summary": "Looking"})]).collect(),
        codex
            .into_iter()
            .map(|(kind, payload)| json!({"timestamp": 1.7e9, "type": kind, "payload": payload}))
            .collect(),
    ]
}

/// A round is 100 files.
#[test]
fn whatever_is_imported_can_be_listed_exported_and_imported_again() {
    let source = Home::new();
    source.add_session("small", &conversation("export", 2)[..3]);
    source.sql().execute_batch("UPDATE messages SET reasoning = x'ff', active = 0 WHERE id = 1").unwrap();
    let originals = importable(&source.run(&words("sessions export -")).stdout);
    seeded(2, |_, random| {
        let (home, names) = (Home::new(), Vec::from_iter((0..100).map(|number| format!("file{number}"))));
        for (name, original) in names.iter().zip(originals.iter().cycle()) {
            let original = serde_json::from_str(&original.to_string().replace("ID", name)).unwrap();
            home.write(name, mutate::lines(&original, random));
        }
        SMALL_JOB.run(&home, &words(&format!("sessions import {}", names.join(" "))));
        assert!(home.scalar::<u64>("SELECT count(*) FROM sessions") > 20, "too few files got past the parsers");
        for command in [
            "list --all --limit 999",
            "stats",
            "export out.html --format html",
            "export - --format openai",
            "export all",
        ] {
            let ended = SMALL_JOB.run(&home, &words(&format!("sessions {command}")));
            assert!(ended.ok, "{command}: {}\n{}", ended.stderr, keep(&home));
        }
        let again = Home::new();
        let ended = SMALL_JOB.run(&again, &["sessions", "import", home.path().join("all").to_str().unwrap()]);
        assert!(ended.ok && texts(&again) == texts(&home), "{}\n{}", ended.stderr, keep(&home));
    });
}

#[test]
fn a_transcript_is_replayed_or_refused_with_its_name() {
    let original = openai_chat();
    seeded(20, |_, random| {
        let home = Home::new();
        let filler = as_lines(&vec![secateur::Message::new("user", "go on"); 20]) + &as_lines(&conversation("end", 1));
        let head = as_lines(&vec![secateur::Message::new("user", "hello"); 3]);
        home.write("chat.jsonl", [head.as_bytes(), &mutate::lines(&original, random), filler.as_bytes()].concat());
        let ended = SMALL_JOB.run(&home, &words(&format!("context replay chat.jsonl {PRUNE_ALL}")));
        assert!(ended.ok || ended.stderr.contains("chat.jsonl"), "{}\n{}", ended.stderr, keep(&home));
    });
}

#[test]
fn messages_of_any_shape_are_refused_or_come_back_whole_after_a_fit() {
    let text = "line of src/rose.rs\n".repeat(60);
    let call = json!({"type": "tool_use", "id": "a", "name": "shot", "input": {"x": 1}});
    let result = json!({"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": text}]});
    let mut originals = vec![
        json!({"role": "assistant", "content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "so"}, call]}),
        json!({"role": "user", "content": [result, {"type": "text", "text": "and"}, result]}),
        json!({"type": "reasoning", "id": "r", "summary": []}),
        json!({"type": "function_call", "call_id": "b", "name": "f", "arguments": "{}"}),
        json!({"type": "function_call_output", "call_id": "b", "output": [{"type": "input_text", "text": text}]}),
    ];
    originals.extend(openai_chat().as_array().unwrap().iter().take(3).cloned());
    seeded(10, |_, random| {
        let home = Home::new();
        home.add_session("s", &[]);
        let (mut store, mut given) = (home.store(), Vec::new());
        let mut session = store.session("s").unwrap();
        for original in originals.iter().cycle().take(40) {
            let value = if random.bool() { mutate::value(original, random) } else { original.clone() };
            let Ok(message) = secateur::Message::from_value(value) else { continue };
            session.append(&mut store, &message).unwrap();
            given.push(message);
            let budget = random.u64(..2000);
            match session.fit(&mut store, &secateur::Fit::new(budget)) {
                Ok(report) => assert!(report.tokens_after <= budget),
                Err(error) => assert_eq!(error.kind(), ErrorKind::OverBudget, "{error}\n{}", keep(&home)),
            }
        }
        let history = store.full_history("s").unwrap();
        let changed = given.iter().enumerate().find(|&(at, message)| history.get(at) != Some(message));
        assert!(history == given, "{changed:?}\n{}", keep(&home));
    });
}

#[test]
fn a_cold_file_with_valid_checksums_and_malformed_content_costs_the_store_nothing() {
    let sound = stocked();
    let (original, stored, mut records) = (fs::read(sound.path().join(COLD)).unwrap(), texts(&sound), 0);
    let unchanged = reseal::cold_file(&original, &mut |_, content| {
        records += 1;
        content
    });
    sound.write(COLD, unchanged);
    SMALL_JOB.succeeds(&sound, &words("sessions check"));
    seeded(8, |_, random| {
        let (home, mut before_the_chosen) = (copy_of(&sound), random.i32(0..records));
        let mutated = reseal::cold_file(&original, &mut |_, content| {
            before_the_chosen -= 1;
            match serde_json::from_slice(&content) {
                _ if before_the_chosen != -1 => content,
                Ok(value) => mutate::value(&value, random).to_string().into_bytes(),
                Err(_) => mutate::bytes(&content, random),
            }
        });
        home.write(COLD, &mutated);
        home.write("as-mutated.cold", mutated);
        let writer = pick(&["thaw --all", "thaw --all", "delete cold1", "freeze --all --online"], random);
        for command in ["stats --quick", "show cold1", "search --frozen result", "export -", writer] {
            SMALL_JOB.run(&home, &words(&format!("sessions {command}")));
        }
        assert!(lost(&home, &stored).is_empty(), "{writer}\n{}", keep(&home));
    });
}

#[test]
fn an_undo_file_with_valid_checksums_and_malformed_content_alters_no_row() {
    let (sound, all_rows) = (stocked(), "SELECT * FROM messages");
    let (original, before) = (reseal::undo_lines(&fs::read(sound.path().join(UNDO)).unwrap()), scan(&sound, all_rows));
    seeded(20, |_, random| {
        let home = copy_of(&sound);
        home.write(UNDO, reseal::undo_file(&mutate::lines(&original, random)));
        let (ended, after) = (SMALL_JOB.run(&home, &["sessions", "undo", UNDO]), scan(&home, all_rows));
        assert!(before.iter().all(|row| after.contains(row)), "{ended:?}\n{}", keep(&home));
        assert!(after == before || !ended.stderr.contains("nothing was"), "{ended:?}\n{}", keep(&home));
    });
}

#[test]
fn any_query_is_text_to_look_for() {
    let home = stocked();
    home.add_session(
        "wide",
        &[secateur::Message::new("user", "İstanbul STRAßE 数据库 é\u{301} a\0b 😀 \"x\" ".repeat(9))],
    );
    let store = home.store();
    let originals =
        ["result 3", "\"of open\" res*", "数据库", "İstanbul straße", "content:make", "{\"command\"", "é", "a"];
    seeded(300, |_, random| {
        let query = mutate::text(pick::<&str>(&originals, random), random);
        let search: Search = serde_json::from_value(json!({"query": query})).unwrap();
        for error in [store.search(&search), store.search_frozen(&search)].into_iter().filter_map(Result::err) {
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{query:?}: {error}");
        }
    });
}

/// A round is 150 requests.
#[test]
fn the_servers_answer_in_json_and_outlive_any_request() {
    let sound = stocked();
    let (handle, chat) = (first_handle(&sound, "open"), openai_chat());
    let policy = json!({"prune_tokens": 1, "min_result_chars": 200, "min_reclaim_tokens": 1, "protect_first_n": 0, "protect_last_n": 1,
                        "context_window": 9000, "compaction_threshold": 8000, "prices": {"read": 0.1, "write": 1.25}});
    let mut by_cost = policy.clone();
    by_cost["strategy"] = "cost".into();
    let rpc = [
        ("create_session", json!({"id": "new", "title": "t", "parent_id": "open", "model_config": {"a": 1}})),
        ("append", json!({"session_id": "open", "messages": chat, "first_sent_at": 1.0})),
        ("messages", json!({"session_id": "open", "last": 3})),
        ("list_sessions", json!({"source": "cli", "workspace": "a", "limit": 2, "all": true})),
        (
            "patch_model_config",
            json!({"session_id": "open", "model_config_patch": {"_proactive_prune_rearm_tokens": 1}}),
        ),
        ("search", json!({"query": "result", "roles": ["tool"], "limit": 2})),
        ("search_frozen", json!({"query": "result", "limit": 2})),
        ("prune", json!({"session_id": "open", "policy": policy, "current_tokens": 5000})),
        ("plan", json!({"messages": chat, "policy": policy, "current_tokens": 5000, "rearm_tokens": 1})),
        ("plan", json!({"messages": chat, "policy": by_cost, "current_tokens": 5000})),
        ("rewrite_pruned_rows", json!({"session_id": "open", "changes": [[chat[4], chat[2]]]})),
        (
            "archive_and_compact",
            json!({"session_id": "ended", "messages": [chat[0]], "watermark": 9, "tail_count": 1, "carried_ids": [1]}),
        ),
        ("recall", json!({"session_id": "open", "handle": handle, "offset": 1, "max_chars": 9})),
        ("restore", json!({"session_id": "open", "handle": handle})),
        (
            "fit",
            json!({"session_id": "open", "budget": 400, "system_prompt": "a", "prose": {"text": "b", "through": 9}}),
        ),
        ("summary_request", json!({"session_id": "open", "budget": 900, "policy": policy})),
        ("full_history", json!({"session_id": "open"})),
        ("rewind", json!({"session_id": "open", "message_id": 12, "lease_holder": "pid=1"})),
    ];
    let tool = |name: &str, arguments: Value| ("tools/call", json!({"name": name, "arguments": arguments}));
    let mcp = [
        tool("search", json!({"query": "result", "frozen": true, "offset": 1, "limit": 2})),
        tool("list", json!({"source": "cli", "offset": 1, "limit": 2})),
        tool("show", json!({"session_id": "open", "offset": 1, "max_chars": 500})),
        tool("recall", json!({"session_id": "open", "handle": handle, "offset": 1, "max_chars": 9})),
    ];
    let request = |id: Value, method: &str, params: Value| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    seeded(3, |seed, random| {
        let (server, originals) = if seed % 3 == 2 { ("mcp", &mcp[..]) } else { ("rpc", &rpc[..]) };
        let mut lines = vec![request(0.into(), "initialize", hello.clone()).to_string().into_bytes()];
        lines.extend((1..=150).map(|id| {
            let (method, params) = pick(originals, random);
            match random.u8(..5) {
                0 => mutate::bytes(request(id.into(), method, params.clone()).to_string().as_bytes(), random),
                _ => request(id.into(), method, mutate::value(params, random)).to_string().into_bytes(),
            }
        }));
        lines.push(format!("{}\n", request("the last".into(), "ping", json!({}))).into_bytes());
        let (home, input) = (copy_of(&sound), lines.join(&b'\n'));
        home.write("requests", &input);
        let ended = SMALL_JOB.feed(&home, &[server], &input);
        let is_json = |line| serde_json::from_str::<&serde_json::value::RawValue>(line).is_ok();
        assert!(ended.ok && ended.stdout.contains("the last") && ended.stdout.lines().all(is_json), "{}", keep(&home));
        assert!(lost(&home, &texts(&sound)).is_empty(), "{}", keep(&home));
    });
}

#[test]
fn a_config_is_edited_as_asked_or_left_as_it_was() {
    let originals = [
        "# mine\nmodel: {name: 'é', x: [1, 2]}\nsessions:\n  # days\n  retention_days: 30 # long\n  auto_prune: false\nnote: |\n  text\n",
        "base: &b\n  retention_days: 5\nsessions: {auto_prune: no, \"retention_days\": 1}\r\nplugins:\n  enabled:\n  - a\n",
        "---\nsessions:\ncompression:\n    threshold: 0.5\n...\n",
    ];
    let key = "sessions.retention_days";
    seeded(40, |_, random| {
        let (home, before) = (Home::new(), mutate::bytes(pick(&originals, random).as_bytes(), random));
        home.write("config.yaml", &before);
        let (edit, expected) =
            if random.bool() { (vec!["config", "set", key, "77"], "77") } else { (vec!["config", "unset", key], "90") };
        match SMALL_JOB.run(&home, &edit).ok {
            true => assert_eq!(home.run(&["config", "get", key]).stdout.trim(), expected, "{}", before.escape_ascii()),
            false => assert_eq!(fs::read(home.path().join("config.yaml")).unwrap(), before),
        }
    });
}

#[test]
fn a_date_or_an_age_is_understood_or_refused_as_wrong_usage() {
    let home = Home::new();
    home.add_session("s", &[]);
    let originals = [
        "90",
        "1.5h",
        "2 weeks ago",
        "P1Y2M",
        "2026-07-05T14:30+01:00",
        "5 Jul 2026 2:30 PM",
        "25.07.9999",
        "2026年7月5日",
        "Sun, 5 Jul 2026 12:30:00 +0000",
    ];
    seeded(40, |_, random| {
        let when = mutate::text(pick::<&str>(&originals, random), random).replace('\0', "");
        let flag = format!("--{}={when}", pick(&["older-than", "newer-than", "before", "after"], random));
        let ended = SMALL_JOB.run(&home, &["sessions", "prune", "--dry-run", &flag]);
        assert!(ended.ok || ended.stderr.contains("invalid value"), "{flag:?}: {}", ended.stderr);
    });
}
