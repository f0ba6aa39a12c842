//! `context` and `sessions search`.

use std::io::{Read, Write};
use std::process::Stdio;

use secateur::Message;
use serde_json::{Value, json};

use crate::support::{Home, SAMPLE, tool_rounds};

const TWO_LINES: &str =
    "{\"role\": \"user\", \"content\": \"héllo\"}\n{\"role\": \"assistant\", \"content\": \"hi\"}\n";
const PRUNE: &[&str] = &["context", "prune", "s", "--prune-tokens", "1000"];

fn shown(home: &Home, session: &str) -> Vec<Value> {
    home.run(&["context", "show", session]).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_comparison_shows_that_only_the_full_commit_copies_the_transcript() {
    let home = Home::new();
    let run = home.json(&["context", "replay", SAMPLE, "--plot", "growth.svg"]);
    let figure = |run: &Value, name: &str| run[name].as_u64().unwrap();
    assert_eq!(figure(&run, "rows"), figure(&run, "messages") + figure(&run, "edits"));
    assert!(figure(&run["compared_with"], "rows") > 4 * figure(&run, "rows"));
    assert_eq!(run["tokens_sent"], run["compared_with"]["tokens_sent"]);
    assert_eq!(std::fs::read_to_string(home.path().join("growth.svg")).unwrap().matches("<polyline").count(), 2);
    assert!(!home.db().exists());
}

#[test]
fn the_chart_cannot_replace_a_store() {
    Home::new().exits(2, &["context", "replay", SAMPLE, "--plot", "state.db"]);
}

#[test]
fn a_malformed_line_is_named_and_nothing_is_written() {
    let home = Home::new();
    home.write("good.jsonl", TWO_LINES);
    home.write("bad.jsonl", format!("{TWO_LINES}\n{{\"role\": \"user\", \"content\": \n"));
    home.refuses(&["context", "replay", "good.jsonl", "bad.jsonl", "--db", "state.db"], "bad.jsonl, line 4");
    home.write("list.json", "[\n{\"role\": \"user\"}\n]");
    home.refuses(&["context", "replay", "list.json", "--db", "state.db"], "a JSON list");
    assert!(!home.db().exists());
}

#[test]
fn a_piped_transcript_can_be_compared() {
    let home = Home::new();
    let mut command = home.command(&["--json", "context", "replay", "/dev/stdin", "--compare"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(TWO_LINES.as_bytes()).unwrap();
    let run: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!([&run["rows"], &run["compared_with"]["rows"]], [2, 2]);
}

#[test]
fn a_transcript_saved_on_windows_replays_like_a_clean_one() {
    let home = Home::new();
    home.write("clean.jsonl", TWO_LINES);
    home.write("windows.jsonl", format!("\u{feff}{}\r\n", TWO_LINES.replace('\n', "\r\n\r\n").replace("user", "User")));
    let run = home.json(&["context", "replay", "clean.jsonl", "windows.jsonl", "--db", "state.db"]);
    let [clean, windows] = [0, 1].map(|at| shown(&home, run["sessions"][at].as_str().unwrap()));
    assert_eq!(clean[0], json!({"role": "user", "content": "héllo"}));
    assert_eq!(clean, windows);
}

#[test]
fn a_pruned_result_is_found_recalled_and_restored() {
    let (home, messages) = (Home::new(), tool_rounds(15, 10_000));
    home.add_session("session", &messages);
    let before = shown(&home, "s");
    assert_eq!(home.json(&[PRUNE, &["--dry-run"]].concat())["edits"], 4);
    assert_eq!(shown(&home, "s"), before);

    let report = home.json(PRUNE);
    assert_eq!((&report["edits"], &report["commit"]), (&json!(4), &json!("in-place")));
    assert_eq!(home.json(PRUNE)["reason"], "not_rearmed");
    let hits = home.json(&["sessions", "search", "output1"]);
    assert_eq!(hits.as_array().unwrap().len(), 1);
    let handle = hits[0]["handle"].as_str().unwrap();
    assert!(shown(&home, "s")[4]["content"].as_str().unwrap().ends_with(handle));
    assert_eq!(home.run(&["context", "recall", "s", &handle["recall:".len()..]]).stdout, messages[4].text());

    assert_eq!(home.json(&["context", "restore", "s", handle])["restored"], 1);
    assert_eq!(home.json(&["context", "restore", "s"])["restored"], 3);
    assert_eq!(shown(&home, "s"), before);
}

#[test]
fn an_open_session_is_not_edited_while_another_process_holds_the_store() {
    let home = Home::new();
    home.add_session("session", &tool_rounds(15, 10_000));
    let holder = home.hold();
    home.refuses(PRUNE, &format!("pid {}", holder.0.id()));
    home.refuses(&["context", "restore", "s"], "--force");
    assert_eq!(home.json(&[PRUNE, &["--force"]].concat())["edits"], 4);
}

#[test]
fn stored_escape_sequences_do_not_reach_the_terminal() {
    let home = Home::new();
    home.add_session("s\x1b[2J", &[Message::new("user", "needle \x1b]0;title\x07 \u{9b}2J \u{202e}")]);
    for arguments in
        [&["sessions", "search", "needle"][..], &["context", "show", "s"], &["--json", "context", "show", "s"]]
    {
        let stdout = home.run(arguments).stdout;
        assert!(stdout.contains("needle") && !stdout.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{stdout:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let home = Home::new();
    home.add_session("s", &tool_rounds(50, 10_000));
    let mut child =
        home.command(&["context", "show", "s"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.lines().all(|line| line.starts_with("store: ")), "{said}");
}

#[test]
fn what_is_not_there_is_named_and_not_created() {
    let home = Home::new();
    home.refuses(&["sessions", "search", "x"], "no such store");
    home.refuses(&["context", "prune", "s"], "no such store");
    assert!(!home.db().exists());
    home.add_session("s1", &[]);
    home.add_session("s2", &[]);
    home.refuses(&["context", "show", "s"], "several sessions");
    home.refuses(&["context", "show", "x"], "no session");
    home.refuses(&["context", "recall", "s1", "0123456789abcdef"], "recall:0123456789abcdef");
    home.exits(2, &["context", "recall", "s1", "nonsense"]);
}

#[test]
fn a_fit_is_previewed_made_exported_and_undone() {
    let home = Home::new();
    let replayed = home.json(&["--db", "state.db", "context", "replay", SAMPLE, "--prune-tokens", "0"]);
    let id = replayed["sessions"][0].as_str().unwrap();
    let whole = shown(&home, id);
    let pruned = home.run(&["context", "prune", id, "--dry-run", "--context-window", "48000"]);
    assert!(pruned.stderr.contains("still larger than the context window") && pruned.stderr.contains("context fit"));
    assert!(home.exits(1, &["context", "fit", id, "--budget", "10"]).stderr.contains("cannot shrink"));

    let planned = home.json(&["context", "fit", id, "--budget", "20000", "--dry-run"]);
    assert_eq!(shown(&home, id), whole);
    let done = home.json(&["context", "fit", id, "--budget", "20000"]);
    assert!(done["compacted"] == true && done["tokens_after"] == planned["tokens_after"]);
    assert!(home.run(&["context", "fit", id, "--budget", "20000"]).stdout.contains("within the budget"));

    // An import gives every row a new id.
    home.run(&["sessions", "export", "all.jsonl"]);
    home.run(&["sessions", "delete", id, "--yes"]);
    home.run(&["sessions", "import", "all.jsonl"]);
    assert_eq!(home.json(&["context", "restore", id, "--compaction"])["restored"], done["folded"]);
    home.run(&["context", "restore", id]);
    assert!(shown(&home, id) == whole);
    home.run(&["sessions", "check"]);
}

#[test]
fn a_secret_that_a_summary_has_indexed_is_in_no_redacted_export() {
    let home = Home::new();
    let say = |role: &str, text: &str| json!({"role": role, "content": text}).to_string() + "\n";
    let filler = "word ".repeat(400);
    let secret = say("assistant", &format!("{filler} DB_PASSWORD=k8Jq2mZx7Lp4"));
    home.write(
        "run.jsonl",
        say("user", "Start.") + &secret + &(say("user", "Go on.") + &say("assistant", &filler)).repeat(30),
    );
    let replayed = home.json(&["--db", "state.db", "context", "replay", "run.jsonl", "--budget", "6000"]);
    assert!(json!(shown(&home, replayed["sessions"][0].as_str().unwrap())).to_string().contains("k8Jq2mZx7Lp4"));
    for format in ["jsonl", "openai", "html", "md"] {
        let exported = home.run(&["sessions", "export", "-", "--redact", "--format", format]).stdout;
        assert!(exported.contains("CONTEXT SUMMARY") && !exported.contains("k8Jq2mZx7Lp4"), "{format}");
    }
}

#[test]
fn a_stub_is_shown_with_its_archived_result_in_a_store_without_uids() {
    let home = Home::new();
    home.add_session("s", &tool_rounds(30, 9000));
    let mut store = home.store();
    store.archive_and_compact("s", &store.messages("s").unwrap(), &Default::default()).unwrap();
    drop(store);
    home.sql().execute_batch("UPDATE messages SET message_uid = NULL").unwrap();
    let shown = || home.json(&["sessions", "show", "s"]).as_array().unwrap().len();
    let before = shown();
    assert_ne!(home.json(&["context", "prune", "s", "--prune-tokens", "1000"])["edits"], 0);
    assert_eq!(shown(), before);
}
