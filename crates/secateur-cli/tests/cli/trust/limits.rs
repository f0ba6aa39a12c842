//! The limits of `docs/limits.md`, and large input below them, under a cap on memory and CPU time.

use std::io::Write;

use secateur::Message;
use serde_json::{Value, json};

use super::stock::*;
use super::{Cap, SMALL_JOB, reseal, words};
use crate::support::Home;

const MIB: usize = 1 << 20;

#[track_caller]
fn assert_refused(cap: Cap, home: &Home, command: &str, cause: &str) {
    let ended = cap.run(home, &words(command));
    assert!(!ended.ok && ended.stderr.contains(cause), "{command:.80}: {:.600}", ended.stderr);
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packer.write_all(bytes).and_then(|()| packer.finish()).unwrap()
}

#[test]
fn a_small_file_that_unpacks_without_end_is_refused() {
    let (home, cap) = (stocked(), Cap { mebibytes: 2560, cpu_seconds: 20 });
    home.write("line.gz", gzipped(&vec![b'a'; MIB]).repeat(8192));
    assert_refused(cap, &home, "context replay line.gz", "longer than 512 MiB");
    assert_refused(cap, &home, "sessions import line.gz", "unpacks to over 1 GiB");
    let endless = zstd::encode_all(&vec![b'a'; 16 * MIB][..], 1).unwrap().repeat(512);
    home.write(UNDO, [reseal::UNDO_OPENING, &endless].concat());
    assert_refused(cap, &home, "sessions undo dedupe.undo", "damaged");
}

#[test]
fn a_cold_record_is_unpacked_no_further_than_its_limit() {
    let home = stocked();
    let (original, mut excess) = (std::fs::read(home.path().join(COLD)).unwrap(), Some(vec![0; 129 * MIB]));
    home.write(
        COLD,
        reseal::cold_file(&original, &mut |kind, content| excess.take_if(|_| kind == 1).unwrap_or(content)),
    );
    assert_refused(SMALL_JOB, &home, "sessions show cold1", "damaged");
    SMALL_JOB.succeeds(&home, &words("sessions show cold2"));
}

#[test]
fn nesting_is_taken_up_to_its_limit_and_refused_beyond() {
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let message = |depth: usize| format!(r#"{{"role": "user", "content": "x", "deep": {}}}"#, nested(depth));
    let home = Home::new();
    home.add_session("s", &[]);
    for depth in [100, 101, 200_000] {
        home.write("chat", message(depth));
        for command in ["context replay chat", "sessions import chat"] {
            match depth {
                100 => drop(SMALL_JOB.succeeds(&home, &words(command))),
                _ => assert_refused(SMALL_JOB, &home, command, "line 1"),
            }
        }
        let params = format!(r#"{{"session_id": "s", "messages": [{}]}}"#, message(depth));
        let request = format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "append", "params": {params}}}"#);
        assert_eq!(SMALL_JOB.feed(&home, &["rpc"], request.as_bytes()).stdout.contains("\"ids\""), depth == 100);
    }
    home.write("config.yaml", format!("a: {}", nested(200_000)));
    assert_refused(SMALL_JOB, &home, "config set sessions.retention_days 1", "config.yaml");
    let stored = "UPDATE messages SET content = char(0) || 'json:' || ?1, tool_calls = ?1, display_metadata = ?1";
    home.sql().execute(stored, [nested(200_000)]).unwrap();
    for command in ["sessions show s", "context show s", "sessions export -", "sessions search x", "sessions stats"] {
        SMALL_JOB.succeeds(&home, &words(command));
    }
}

#[test]
fn a_config_that_is_huge_or_multiplies_by_aliases_and_an_endless_query_are_refused() {
    let home = Home::new();
    home.add_session("s", &[]);
    assert_refused(SMALL_JOB, &home, &format!("sessions search {}", "a".repeat(2049)), "2048");
    let level = |at: usize| format!("a{at}: &a{at} [{}]\n", vec![format!("*a{}", at - 1); 10].join(", "));
    home.write("config.yaml", format!("a0: &a0 x\n{}", String::from_iter((1..12).map(level))));
    assert_refused(SMALL_JOB, &home, "config get sessions.retention_days", "config.yaml");
    home.write("config.yaml", vec![b'#'; 16 * MIB + 1]);
    assert_refused(SMALL_JOB, &home, "config get sessions.retention_days", "16 MiB");
}

/// Appends a session, takes it through every command, and requires that its first stub still gives the original.
fn assert_goes_through_every_command(cap: Cap, messages: &[Message], original: &str) {
    let home = Home::new();
    home.write("config.yaml", "compression: {protect_first_n: 0, protect_last_n: 1}");
    home.add_session("large", &[]);
    let list = as_lines(messages).trim_end().replace('\n', ",");
    let append = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"append","params":{{"session_id":"large","messages":[{list}]}}}}"#
    );
    assert!(cap.feed(&home, &["rpc"], append.as_bytes()).stdout.contains("\"ids\""));
    let run = |command: &str| cap.succeeds(&home, &words(command));
    let report = |command: &str| serde_json::from_str::<Value>(&run(&format!("--json {command}"))).unwrap();
    assert!(report(&format!("context prune large {PRUNE_ALL}"))["edits"].as_u64() > Some(0));
    let handle = first_handle(&home, "large");
    assert_eq!(report("sessions search needle").as_array().unwrap().len(), 1);
    let copy = "CREATE TEMP TABLE copy AS SELECT * FROM messages WHERE NOT active; UPDATE copy SET id = NULL;
                INSERT INTO messages SELECT * FROM copy; INSERT INTO messages SELECT * FROM copy";
    home.sql().execute_batch(copy).unwrap();
    home.store().end_session("large", "done").unwrap();
    assert_eq!(report("sessions stats")["live_rows"], messages.len());
    assert!(report("sessions dedupe")["rows_removed"].as_u64() > Some(0));
    for command in ["check", "export out", "delete large", "import out", "freeze large", "thaw large"] {
        run(&format!("sessions {command}"));
    }
    assert!(run(&format!("context recall large {handle}")) == original);
    assert_eq!(home.scalar::<usize>("SELECT count(*) FROM messages WHERE active"), messages.len());
}

#[test]
#[ignore = "slow; `.ci/run` runs it"]
fn a_tool_result_of_50_mb_goes_through_every_command() {
    let body = "a \"line\" of the build's log, which goes on and on and on, and then ends\n".repeat(700_000) + "needle";
    let first = [Message::tool_call("big", "terminal", "{}"), Message::tool_result("big", body.as_str())];
    let messages = [&first[..], &conversation("rest", 3)].concat();
    assert_goes_through_every_command(Cap { mebibytes: 1024, cpu_seconds: 60 }, &messages, &body);
}

#[test]
#[ignore = "slow; `.ci/run` runs it"]
fn a_session_of_100_000_messages_goes_through_every_command() {
    let body = "needle ".repeat(100);
    let round = |number: usize| {
        let result = match number {
            0 => body.clone(),
            _ if number.is_multiple_of(50) => format!("{number} ").repeat(100),
            _ => "ok".into(),
        };
        [Message::tool_call("call_0", "terminal", "{}"), Message::tool_result("call_0", result)]
    };
    let messages = Vec::from_iter((0..50_000).flat_map(round));
    assert_goes_through_every_command(Cap { mebibytes: 1024, cpu_seconds: 60 }, &messages, &body);
}

#[test]
fn an_indented_document_of_many_messages_is_imported_in_linear_time() {
    let home = Home::new();
    let message = json!({"role": "tool", "content": "ok ".repeat(60), "tool_call_id": "c"});
    home.write("list", format!("{:#}", json!({"messages": vec![&message; 20_000]})));
    // With the same messages, it would be taken for the first chat, grown by one.
    home.write("stream", format!("{message:#}\n").replace("ok", "no").repeat(20_001));
    ["list", "stream"].iter().for_each(|file| drop(SMALL_JOB.succeeds(&home, &["sessions", "import", file])));
    assert_eq!(home.scalar::<u64>("SELECT count(*) FROM messages"), 40_001);
}
