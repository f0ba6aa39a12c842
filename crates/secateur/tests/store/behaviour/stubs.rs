//! What a stub says.

use proptest::prelude::*;
use secateur::{Message, Policy};
use serde_json::{Value, json};

use super::Scratch;
use super::model::seeded;
use crate::support::*;

fn at_the_lowest_floor() -> Policy {
    let mut policy = eager();
    policy.min_result_chars = 200;
    policy
}

/// The stub without its handle.
fn stub(tool: &str, arguments: Value, result: &str) -> String {
    let padded = format!("{result}{}", " ".repeat(1000 - result.chars().count().min(1000)));
    let round = vec![Message::tool_call("c", tool, &arguments.to_string()), Message::tool_result("c", padded)];
    let stub = pruned(&[round, chatter()].concat(), &at_the_lowest_floor()).swap_remove(1);
    stub.text().strip_suffix(&format!(" {}", stub.handle().unwrap())).unwrap().to_owned()
}

#[test]
fn a_stub_says_what_ran_on_what_and_how_it_ended() {
    let cases = [
        (
            "terminal",
            json!({"command": "ls"}),
            r#"{"output": "a\nb", "exit_code": 0}"#,
            "ran `ls` -> exit 0, 2 lines output",
        ),
        (
            "exec_command",
            json!({"cmd": "ls"}),
            "Wall time: 1\nProcess exited with code 0\nOutput:\na",
            "ran `ls` -> exit 0, 1 lines output",
        ),
        (
            "exec_command",
            json!({"cmd": "make"}),
            "Wall time: 1\nProcess running with session ID 7\nOutput:\n",
            "ran `make` (0 lines output) still running",
        ),
        ("Bash", json!({"command": "grep x y"}), "Exit code 1\n", "ran `grep x y` -> exit 1, 0 lines output"),
        ("Read", json!({"file_path": "/a.rs", "offset": 9}), "fn main", "read /a.rs from line 9 (1,000 chars)"),
        ("write_file", json!({"path": "o.txt", "content": "a\nb\n"}), "{}", "wrote to o.txt, 2 lines (1,000 chars)"),
        (
            "search_files",
            json!({"pattern": "x"}),
            r#"{"total_count": 7}"#,
            "search for 'x' in . (1,000 chars) -> 7 matches",
        ),
        (
            "web_extract",
            json!({"urls": ["https://a.example", "b"]}),
            "text",
            "https://a.example (1,000 chars) (+1 more)",
        ),
        ("book_flight", json!({"from": "AMS", "seats": 2, "third": 1}), "ok", "from=AMS seats=2 (1,000 chars)"),
    ];
    for (tool, arguments, result, expected) in cases {
        assert_eq!(stub(tool, arguments, result), format!("[{tool}] {expected}"));
    }
}

#[test]
fn every_tool_keeps_its_error_whether_json_or_plain_text() {
    let arguments = json!({"command": "x", "code": "x", "pattern": "x", "name": "x", "path": "o.txt"});
    for tool in ["terminal", "execute_code", "search_files", "todo_list", "skill_view", "write_file", "anything"] {
        for result in [r#"{"error": "the disk is full"}"#, "Error: the disk is full"] {
            let stub = stub(tool, arguments.clone(), result);
            assert!(stub.contains("FAILED") && stub.ends_with("the disk is full") && !stub.contains("wrote"), "{stub}");
        }
    }
}

#[test]
fn a_failure_is_kept_when_a_pipe_hides_the_exit_code_but_not_read_into_a_file() {
    let output = "ok\n--- FAIL: TestLogin (0.01s)\nmore";
    let said = stub("Bash", json!({"command": "go test | tail"}), output);
    assert_eq!(said, "[Bash] ran `go test | tail` (3 lines output) with errors: --- FAIL: TestLogin (0.01s)");
    assert_eq!(stub("Read", json!({"file_path": "log"}), output), "[Read] read log (1,000 chars)");
}

#[test]
fn a_long_path_does_not_crowd_out_the_error() {
    let result = format!("Exit code 1\nsed: {}/main.go: No such file or directory", "/some-folder".repeat(20));
    assert!(
        stub("Bash", json!({"command": "sed"}), &result)
            .ends_with("sed: .../some-folder/main.go: No such file or directory")
    );
}

#[test]
fn a_call_that_was_not_run_says_so() {
    let said = |result| stub("terminal", json!({"command": "rm x"}), result);
    assert_eq!(said(r#"{"status": "pending_approval"}"#), "[terminal] `rm x` awaiting the user's approval, not run");
    assert_eq!(
        said("BLOCKED: NOT consented").split(':').next(),
        Some("[terminal] `rm x` BLOCKED, not run; the user said no, do not retry")
    );
}

#[test]
fn lines_are_counted_inside_a_json_wrapper() {
    let result = json!({"output": "line\n".repeat(2000), "exit_code": 0}).to_string();
    assert!(stub("terminal", json!({"command": "seq"}), &result).ends_with("2,000 lines output"));
}

#[test]
fn with_a_reused_call_id_each_stub_describes_its_own_call() {
    let read = |(path, word): (&str, &str)| {
        let call = Message::tool_call("call_0", "read_file", &json!({"path": path}).to_string());
        [call, Message::tool_result("call_0", body(word, 9000))]
    };
    let messages = [[("a.txt", "same"), ("b.txt", "other"), ("c.txt", "same")].map(read).concat(), chatter()].concat();
    let mut scratch = Scratch::with(&messages);
    assert_eq!(scratch.prune().commit, Some(secateur::Commit::InPlace));
    for (at, path) in [(1, "a.txt"), (3, "b.txt"), (5, "c.txt")] {
        assert!(scratch.live()[at].text().contains(path));
    }
    assert_eq!(scratch.search("same").len(), 2);
    scratch.store.restore(SESSION, None).unwrap();
    assert_eq!((scratch.live(), scratch.rows()), (messages.clone(), messages.len()));
}

#[test]
fn a_result_without_a_call_goes_by_its_own_name() {
    let orphan = Message::tool_result("lost", body("orphan", 9000));
    let after = pruned(
        &[vec![orphan.clone().with("content", body("other", 9000)), orphan.with("name", "fetch")], chatter()].concat(),
        &eager(),
    );
    assert!(after[0].text().starts_with("[unknown] ") && after[1].text().starts_with("[fetch] "));
}

fn awkward_text() -> impl Strategy<Value = String> {
    let pieces = vec![
        "Error: ",
        "Exit code 3\n",
        "recall:0123456789abcdef",
        "数据",
        "\0",
        "\r\n",
        "\x1b[31m",
        "/a/b",
        "\u{2028}",
        "x",
    ];
    prop::collection::vec((prop::sample::select(pieces), prop::sample::select(vec![1, 2, 40, 3000])), 0..4)
        .prop_map(|runs| runs.into_iter().map(|(piece, times)| piece.repeat(times)).collect())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_stub_is_one_short_line_with_its_handle_and_is_never_pruned_again(
        tool in prop_oneof![awkward_text(), "terminal|read_file|search_files|web_search|skill_view|write_stdin"],
        argument in awkward_text(),
        output in awkward_text(),
        as_json: bool,
    ) {
        let keys = ["command", "path", "pattern", "query", "name", "chars", "session_id", "offset"];
        let arguments = Value::from_iter(keys.map(|key| (key, argument.clone())));
        let output = output + &"y".repeat(201);
        let result = if as_json { json!({"error": output, "exit_code": i64::MIN}).to_string() } else { output };
        let round = vec![Message::tool_call("c", &tool, &arguments.to_string()), Message::tool_result("c", result)];
        let messages = [round, chatter()].concat();

        let once = pruned(&messages, &at_the_lowest_floor());
        let stub = once[1].text();
        prop_assert!(stub.starts_with('[') && stub.chars().count() < 200 && !stub.contains(char::is_control), "{stub}");
        prop_assert_eq!((once[1].handle(), stub.matches("recall:").count()), (Some(messages[1].body_handle()), 1));
        prop_assert_eq!(&pruned(&once, &at_the_lowest_floor()), &once);
    }
}
