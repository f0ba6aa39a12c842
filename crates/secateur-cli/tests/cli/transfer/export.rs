use std::process::Stdio;

use secateur::{Message, Policy};
use serde_json::{Value, json};

use super::{PLACEMENT, dump_without, mode_of};
use crate::support::{Home, tool_rounds};

fn reimported(home: &Home) -> Home {
    let other = Home::new();
    other.write("in.jsonl", home.run(&["sessions", "export", "-"]).stdout);
    other.json(&["sessions", "import", "in.jsonl"]);
    other
}

#[test]
fn values_that_json_cannot_hold_return_byte_for_byte() {
    let home = Home::with_odd_values();
    let other = reimported(&home);
    assert_eq!(dump_without(&other.db(), &PLACEMENT), dump_without(&home.db(), &PLACEMENT));
    other.assert_sound();
    assert_eq!(other.json(&["sessions", "import", "in.jsonl"])["already_there"], json!(["odd"]));
    let line: Value = serde_json::from_str(&other.read("in.jsonl")).unwrap();
    assert_eq!(line["messages"][0]["content"][0]["text"], "é");
    assert_eq!(
        line["messages"][2]["secateur"]["exact"],
        json!({"content": {"text_base64": "b2sg4pw="}, "timestamp": 5.49e246})
    );
}

#[test]
fn archived_turns_and_lineage_survive_export_delete_and_import() {
    let home = Home::with_family();
    home.alter("UPDATE messages SET active = 0, compacted = id % 2 WHERE id % 7 < 4; UPDATE messages SET timestamp = timestamp + 9 WHERE session_id = 'first'");
    let before = dump_without(&home.db(), &PLACEMENT);
    assert_eq!(home.json(&["sessions", "export", "all.jsonl"])["rows"], 29);
    for id in ["one", "two", "first", "second", "branch"] {
        home.json(&["sessions", "delete", id]);
    }
    assert_eq!(home.json(&["sessions", "import", "all.jsonl"])["rows"], 29);
    assert_eq!(dump_without(&home.db(), &PLACEMENT), before);
}

#[test]
fn messages_without_a_session_are_exported_and_said_to_be() {
    let home = Home::with_family();
    home.alter(
        "DELETE FROM sessions WHERE id = 'one'; UPDATE sessions SET id = CAST(x'74ff' AS TEXT) WHERE id = 'two'",
    );
    assert!(home.run(&["sessions", "export", "out.jsonl"]).stderr.contains("lost their session"));
    let other = reimported(&home);
    assert_eq!(other.scalar::<String>("SELECT source || message_count FROM sessions WHERE id = 'one'"), "orphan7");
    assert_eq!(
        other.scalar::<String>("SELECT count(*) || ' ' || (SELECT count(*) FROM sessions) FROM messages"),
        "29 6"
    );
}

#[test]
fn filters_take_ended_sessions_even_if_pinned_archived_or_frozen() {
    let home = Home::with_family();
    home.alter("UPDATE sessions SET source = 'cron', pinned = id = 'one', archived = id = 'two' WHERE id != 'first'");
    home.json(&["sessions", "freeze", "second"]);
    let chosen =
        |flags: &[&str]| home.json(&[&["sessions", "export", "--dry-run"], flags].concat())["sessions"].clone();
    assert_eq!(chosen(&["--source", "cron"]), json!(["second", "one", "two"]));
    assert_eq!(chosen(&["--session-id", "sec", "--lineage", "logical"]), json!(["first", "second"]));
    assert_eq!(home.other_files(), ["state.db.cold"]);
}

#[test]
fn people_get_the_whole_history_and_openai_the_live_transcript() {
    let home = Home::new();
    home.add_session("s", &tool_rounds(40, 12_000));
    let mut store = home.store();
    assert!(store.session("s").unwrap().prune(&mut store, &Policy::default(), None).unwrap().edits > 0);
    store.append("s", &Message::new("user", "undone")).unwrap();
    home.alter("UPDATE messages SET active = 0, compacted = content = 'start' WHERE role = 'user'");
    for format in ["md", "html"] {
        let page = home.run(&["sessions", "export", "-", "--format", format]).stdout;
        assert_eq!(page.matches("output9 of the build").count(), 12_000 / 21, "each body is there once");
        assert!(
            page.contains("start")
                && page.contains(", archived")
                && !page.contains("undone")
                && !page.contains("recall:")
        );
    }
    let line: Value =
        serde_json::from_str(&home.run(&["sessions", "export", "-", "--format", "openai"]).stdout).unwrap();
    assert_eq!(line["messages"], json!(store.messages("s").unwrap()));
    let stubs = store.messages("s").unwrap().iter().filter(|message| message.handle().is_some()).count();
    assert_eq!(line["secateur"]["originals"].as_array().map(Vec::len), Some(stubs));
    let prompt: Value =
        serde_json::from_str(&home.run(&["sessions", "export", "-", "--only", "user-prompts"]).stdout).unwrap();
    assert_eq!((&prompt["text"], &prompt["index"]), (&json!("start"), &json!(1)));
}

#[test]
fn markup_in_a_message_stays_text() {
    let (home, markup) = (Home::new(), "```\n</pre><script>x()</script>\x1b[2J ![a](b)");
    home.add_session(
        "s",
        &[Message::new("user", markup), Message::tool_call("c", markup, markup), Message::tool_result("c", markup)],
    );
    home.alter("UPDATE sessions SET title = '<b>\n# t'");
    let html = home.run(&["sessions", "export", "-", "--format", "html"]).stdout;
    assert_eq!((html.matches("&lt;script&gt;").count(), html.matches(['\x1b']).count()), (4, 0));
    assert!(!html.contains("<script") && !html.contains("<b>") && html.contains("<details><summary>Output"));
    let markdown = home.run(&["sessions", "export", "-", "--format", "md"]).stdout;
    assert!(markdown.starts_with("# \\<b\\> \\# t\n"));
    assert_eq!(markdown.matches("````text\n```\n</pre><script>x()</script>␛[2J ![a](b)\n````\n").count(), 3);
}

#[test]
fn no_id_leads_out_of_the_folder_or_onto_anothers_file() {
    let (home, long) = (Home::new(), "x".repeat(400));
    let ids = ["../up", "/abs", "..", "a/b", "a_b", "A_b", "-rf", "nul\0", &long];
    ids.iter().for_each(|id| home.add_session(id, &[Message::new("user", "hi")]));
    home.json(&["sessions", "export", "--format", "md"]);
    assert_eq!(home.other_files(), ["session-exports"]);
    let files = Vec::from_iter(std::fs::read_dir(home.path().join("session-exports")).unwrap().flatten());
    assert_eq!(files.len(), ids.len());
    assert!(files.iter().all(|file| file.path().is_file() && mode_of(&file.path()) == 0o600));
    assert!(home.read("session-exports/a_b.md").contains("hi"));
}

#[test]
fn nothing_is_replaced_without_force_and_the_store_never() {
    let home = Home::with_family();
    home.json(&["sessions", "freeze", "one"]);
    home.write("old.jsonl", "precious");
    std::os::unix::fs::symlink("state.db.cold", home.path().join("link")).unwrap();
    std::fs::hard_link(home.db(), home.path().join("hard")).unwrap();
    let before = home.dump();
    for command in ["export", "backup"] {
        for name in
            ["state.db", "./state.db-wal", "state.db-journal", "state.db.cold", "state.db.repair.lock", "link", "hard"]
        {
            home.refuses(&["sessions", command, name, "--force"], "the store or one of its side files");
        }
        home.refuses(&["sessions", command, "old.jsonl"], "exists");
        home.refuses(&["sessions", command, "no/such/folder"], "no/such/folder");
    }
    assert_eq!((home.read("old.jsonl").as_str(), home.dump(), home.frozen_ids().as_str()), ("precious", before, "one"));
    home.json(&["sessions", "export", "old.jsonl", "--force"]);
    assert_eq!((home.read("old.jsonl").lines().count(), mode_of(&home.path().join("old.jsonl"))), (5, 0o600));
}

#[test]
fn a_write_that_fails_or_is_killed_leaves_no_output_and_a_rerun_clears_up() {
    for command in ["export", "backup"] {
        let home = Home::with_family();
        let limited = |prelude: &str| {
            let script =
                format!("{prelude}ulimit -c 0; ulimit -f 70; exec \"$0\" --db state.db sessions {command} out");
            let mut shell = std::process::Command::new("sh");
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_secateur")]).current_dir(home.path()).output().unwrap()
        };
        home.add_ended("more", &tool_rounds(9, 9000));
        assert_eq!(limited("trap '' XFSZ; ").status.code(), Some(1));
        assert_eq!(home.other_files(), [""; 0]);
        assert!(!limited("").status.success() && !home.path().join("out").exists());
        home.json(&["sessions", command, "out"]);
        assert_eq!(home.other_files(), ["out"]);
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let home = Home::new();
    home.add_session("s", &tool_rounds(30, 20_000));
    let mut child =
        home.command(&["sessions", "export", "-"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("error"), "{output:?}");
}

#[test]
fn what_hermes_has_and_we_lack_is_refused_by_name() {
    let home = Home::with_family();
    for flag in ["--upload", "--public", "--format=qmd", "--format=trace"] {
        home.refuses(&["sessions", "export", "out", flag], &flag.replace('=', " "));
    }
    assert_eq!(home.other_files(), [""; 0]);
}
