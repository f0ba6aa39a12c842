//! Redacted exports, the page for readers, and deleting what has been exported.

use secateur::{ErrorKind, Message, NewSession};
use serde_json::json;

use super::{PLACEMENT, claude, dump_without};
use crate::support::{Home, tool_rounds};

const KEY: &str = concat!("ghp", "_leakA1b2C3d4E5f6G7h8I9j0");

/// A pruned session `s` that has the word `leak` in a secret in every field.
fn leaky() -> Home {
    let home = Home::new();
    home.write(".env", "\u{feff}DOOR='leak of the door'\r\n");
    let folder = format!("{}/garden", home.path().display());
    let session = NewSession::default().with_id("s").with_title(format!("Use {KEY}")).with_model(KEY);
    home.store().create_session(&session.with_system_prompt("Say leak of the door")).unwrap();
    let arguments = json!({"command": format!("cd {folder}\nexport PASSWORD=leak1"), "api_key": "leak2"}).to_string();
    let mut messages = tool_rounds(16, 3000);
    messages[0] = Message::new("user", json!([{"type": "text", "text": "postgres://ann:leak3@db"}])).with("note", KEY);
    messages[5] = Message::tool_call("call_2", "terminal", &arguments).with("reasoning", KEY);
    messages[6] = Message::tool_result("call_2", format!("{}\n{KEY}", "marigold ".repeat(500)));
    home.store().append_batch("s", &messages).unwrap();
    home.alter(&format!(
        "UPDATE sessions SET cwd = '{folder}'; UPDATE messages SET content = CAST('{KEY} ' || x'ff' AS TEXT) WHERE id = 33"
    ));
    home.json(&[
        "context",
        "prune",
        "s",
        "--prune-tokens",
        "1",
        "--min-result-chars",
        "200",
        "--min-reclaim-tokens",
        "1",
    ]);
    assert!(home.store().messages("s").unwrap()[6].handle().is_some());
    home
}

#[test]
fn no_format_leaks_from_any_field_and_each_says_that_it_is_redacted() {
    let home = leaky();
    home.store().end_session("s", "done").unwrap();
    for _ in ["in the store", "frozen"] {
        for format in ["--format=jsonl", "--format=md", "--format=html", "--format=openai", "--only=user-prompts"] {
            assert!(home.run(&["sessions", "export", format, "-"]).stdout.contains("leak"));
            let printed = home.run(&["sessions", "export", "--redact", format, "-"]);
            let traces = ["leak", "base64", home.path().to_str().unwrap()];
            assert!(!traces.iter().any(|it| printed.stdout.contains(it)), "{format}: {}", printed.stdout);
            assert!(printed.stdout.contains("redacted") && printed.stderr.contains("passwords in URLs: 1"), "{format}");
            assert!(printed.stderr.contains("no scan for secrets is complete"));
        }
        home.json(&["sessions", "freeze", "--all"]);
    }
}

#[test]
fn a_redacted_export_is_imported_beside_its_original_and_its_stubs_recall() {
    let home = leaky();
    for format in ["jsonl", "openai"] {
        home.json(&["sessions", "export", "--redact", "--force", "--format", format, "out"]);
        let report = home.json(&["sessions", "import", "out"]);
        let id = report["sessions"][0].as_str().unwrap();
        let original = home.store().recall(id, home.store().messages(id).unwrap()[6].handle().unwrap()).unwrap();
        assert!(id.ends_with("_redacted") && original.ends_with(b"marigold \n[REDACTED]"), "{id}");
    }
    let prompt = "SELECT prompt FROM system_prompts JOIN sessions ON hash = system_prompt_hash WHERE id = 's_redacted'";
    assert_eq!(home.scalar::<String>(prompt), "Say [REDACTED]");
    home.assert_sound();
}

#[test]
fn a_title_that_ends_inside_a_secret_does_not_leak_its_start() {
    let home = Home::new();
    home.import("log", &[claude(1, 0, "user", format!("{} {KEY}", "x".repeat(50)))]);
    assert!(home.scalar::<String>("SELECT title FROM sessions").ends_with("leakA..."));
    assert!(!home.run(&["sessions", "export", "--redact", "-"]).stdout.contains("leak"));
}

#[test]
fn a_session_is_deleted_only_after_an_export_that_restores_it() {
    let home = Home::with_odd_values();
    let before = dump_without(&home.db(), &PLACEMENT);
    let command = ["sessions", "export", "--delete-after-verified", "--session-id", "odd"];
    let obstacles: [&[&str]; 5] = [
        &["--yes", "--redact", "out"],
        &["--yes", "--format=html", "out"],
        &["--yes", "--only=user-prompts", "out"],
        &["--yes", "-"],
        &["out"],
    ];
    obstacles.iter().for_each(|flags| _ = home.exits(1, &[&command[..], flags].concat()));
    home.refuses(&["sessions", "export", "--delete-after-verified", "--yes", "out"], "--session-id");
    assert_eq!((home.ids().as_str(), home.other_files().len()), ("odd", 0));
    assert_eq!(home.json(&[&command[..], &["out"]].concat())["deleted"], json!(["odd"]));
    assert_eq!(home.ids(), "");
    home.json(&["sessions", "import", "out"]);
    assert_eq!(dump_without(&home.db(), &PLACEMENT), before);
}

#[test]
fn an_export_that_lacks_one_value_deletes_nothing() {
    let changes = [
        "messages SET reasoning = 'since' WHERE id = 2",
        "messages SET active = 0 WHERE id = 2",
        "sessions SET cwd = '/'",
    ];
    for change in changes {
        let home = Home::new();
        home.add_ended("s", &tool_rounds(1, 100));
        home.json(&["sessions", "export", "out"]);
        home.alter(&format!("UPDATE {change}"));
        let (mut store, files) = (home.store(), [home.path().join("out")]);
        let plan = store.plan_delete("s").unwrap();
        assert_eq!(store.delete_exported(&plan, &files, &()).unwrap_err().kind(), ErrorKind::ProofFailed);
        assert_eq!(home.ids(), "s");
    }
}

#[test]
fn the_page_renders_markdown_folds_boilerplate_and_says_what_each_call_did() {
    let home = Home::new();
    home.add_session(
        "s",
        &[
            Message::new(
                "user",
                "<environment_context>\n<cwd>/a</cwd>\n<shell>sh</shell>\n</environment_context>\nlist the beds",
            ),
            Message::tool_call("c", "terminal", r#"{"command": "ls beds"}"#),
            Message::tool_result("c", r#"{"output": "ls: cannot access beds", "exit_code": 2}"#),
            Message::new(
                "assistant",
                "# Beds\n**None**. [x](javascript:alert(1)) ![y](https://a.example/y.png) <b>z</b>",
            ),
        ],
    );
    let page = home.run(&["sessions", "export", "--format", "html", "-"]).stdout;
    let expected = [
        "<title>list the beds</title>",
        "<summary>Environment</summary>",
        "<summary>terminal: ran `ls beds`</summary>",
        "Output -&gt; exit 2",
        "<h3>Beds</h3>",
        "<strong>None</strong>. x (javascript:alert(1)) <a href=\"https://a.example/y.png\" rel=\"noreferrer\">y</a> &lt;b&gt;z",
    ];
    expected.iter().for_each(|part| assert!(page.contains(part), "{part}\n{page}"));
}
