//! Importing again: after a file has grown, and after the store has changed too.

use secateur::Message;
use serde_json::{Value, json};

use super::{claude, claude_chat, lines};
use crate::support::{Home, tool_rounds};

#[test]
fn a_log_adds_only_its_new_messages_and_an_older_copy_changes_nothing() {
    let home = Home::new();
    home.import("log", &claude_chat(4));
    let rewound = [claude_chat(4), vec![claude(5, 2, "user", "again")]].concat();
    let report = home.import("log", &rewound);
    assert_eq!((&report["grown"], &report["rows"]), (&json!(["cc"]), &json!(1)));
    assert_eq!(home.import("old", &claude_chat(4))["already_there"], json!(["cc"]));
    assert_eq!(home.rows_of("cc"), "w1 w2 [w3] [w4] again");
    assert_eq!(home.scalar::<String>("SELECT message_count || ' ' || (ended_at - started_at) FROM sessions"), "3 4.0");
    home.assert_sound();
}

#[test]
fn an_answer_that_was_imported_half_written_is_completed() {
    let (home, mut rest) = (Home::new(), claude(3, 2, "assistant", "more"));
    rest["message"]["id"] = "m2".into();
    home.import("log", &claude_chat(2));
    home.import("log", &[claude_chat(2), vec![rest]].concat());
    home.import("old", &claude_chat(2));
    assert_eq!(Vec::from_iter(home.store().history("cc").unwrap().into_iter().map(|it| it.text)), ["w1", "w2\nmore"]);
}

#[test]
fn a_log_that_was_also_continued_in_the_store_keeps_both() {
    let home = Home::new();
    home.import("log", &claude_chat(2));
    home.store().append("cc", &Message::new("user", "mine")).unwrap();
    home.json(&["sessions", "rename", "cc", "My own title"]);
    home.import("log", &[claude_chat(3), vec![json!({"type": "custom-title", "customTitle": "Theirs"})]].concat());
    assert_eq!(home.rows_of("cc"), "w1 w2 mine w3");
    assert_eq!(home.scalar::<String>("SELECT title FROM sessions"), "My own title");
}

#[test]
fn a_frozen_session_that_has_grown_is_named_until_it_is_thawed() {
    let home = Home::new();
    home.import("log", &claude_chat(2));
    home.json(&["sessions", "freeze", "--all"]);
    assert_eq!(home.json(&["sessions", "import", "log"])["files"][0]["unchanged"], true);
    home.write("log", lines(&claude_chat(3)));
    (0..2).for_each(|_| _ = home.refuses(&["sessions", "import", "log"], "sessions thaw"));
    home.json(&["sessions", "thaw", "cc"]);
    assert_eq!(home.json(&["sessions", "import", "log"])["rows"], 1);
}

#[test]
fn an_unchanged_file_is_read_again_only_if_its_session_has_gone_or_changed() {
    let home = Home::new();
    let is_read = || home.json(&["sessions", "import", "log"])["files"][0]["unchanged"] == false;
    home.write("log", lines(&claude_chat(4)));
    assert_eq!([is_read(), is_read()], [true, false]);
    home.json(&["sessions", "delete", "cc"]);
    home.import("old", &claude_chat(2));
    assert_eq!([is_read(), is_read()], [true, false]);
    assert_eq!(home.rows_of("cc"), "w1 w2 w3 w4");
}

#[test]
fn a_chat_without_ids_grows_and_one_that_only_starts_alike_is_another() {
    let home = Home::new();
    let chat = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| json!({"role": "user", "content": text})));
    let first = home.import("chat", &chat(&["a", "a"]))["sessions"].clone();
    assert_eq!(home.import("chat", &chat(&["a", "a", "a", "b"]))["grown"], first);
    assert_eq!(home.import("chat", &chat(&["a", "a", "a"]))["already_there"], first);
    assert_eq!(home.import("chat", &chat(&["a", "a", "c"]))["rows"], 3);
    assert_eq!(home.rows_of(first[0].as_str().unwrap()), "a a a b");
}

/// Seeded steps on a source, each followed by an export that is imported into a mirror, which is sometimes pruned too.
#[test]
fn a_mirror_follows_its_source_through_appends_prunes_rewinds_and_compactions() {
    for seed in 0..4 {
        let (source, mirror, mut random) = (Home::new(), Home::new(), fastrand::Rng::with_seed(seed));
        let export = mirror.path().join("export.jsonl").display().to_string();
        let prune =
            ["context", "prune", "s", "--prune-tokens", "1", "--min-result-chars", "200", "--min-reclaim-tokens", "1"];
        source.add_session("s", &tool_rounds(16, 2000));
        for step in 0..8 {
            let (mut store, live) = (source.store(), source.store().messages("s").unwrap());
            match random.u8(..4) {
                0 => _ = store.rewind("s", live[live.len() - 2].id().unwrap()).unwrap(),
                1 => {
                    let kept = [&[Message::new("user", format!("summary {step}"))], &live[3..]].concat();
                    store.archive_and_compact("s", &kept, &Default::default()).unwrap();
                }
                _ => _ = store.append_batch("s", &tool_rounds(2, 2000 + 100 * step)).unwrap(),
            }
            drop(store);
            if step > 0 && random.bool() {
                [&source, &mirror][random.usize(..2)].json(&prune);
            }
            source.json(&["sessions", "export", "--force", &export]);
            mirror.json(&["sessions", "import", &export]);
            assert_eq!(in_full(&mirror), in_full(&source), "seed {seed}, step {step}");
        }
        mirror.assert_sound();
    }
}

/// The live texts, with each stub replaced by its original.
fn in_full(home: &Home) -> Vec<Value> {
    let store = home.store();
    let original = |handle| String::from_utf8(store.recall("s", handle).unwrap()).unwrap().into();
    store.messages("s").unwrap().iter().map(|it| it.handle().map_or(it.content().clone(), original)).collect()
}

#[test]
fn one_agents_logs_are_imported_though_the_other_has_none() {
    let home = Home::new();
    std::fs::create_dir_all(home.path().join(".claude/projects/garden")).unwrap();
    home.write(".claude/projects/garden/cc.jsonl", lines(&claude_chat(2)));
    home.refuses(&["sessions", "import", "--from", "codex", "--from", "claude"], "Codex has no logs");
    assert_eq!(home.scalar::<u32>("SELECT count(*) FROM sessions"), 1);
}

#[test]
fn other_files_in_a_folder_are_skipped_and_nobody_without_hermes_hears_of_it() {
    let home = Home::new();
    std::fs::create_dir_all(home.path().join(".claude/projects/garden")).unwrap();
    home.write(".claude/projects/garden/settings.json", "{\"theme\": \"dark\"}");
    home.refuses(&["sessions", "import", "--from", "claude"], "holds a session");
    home.refuses(&["sessions", "import", "--from", "codex"], "CODEX_HOME");
    home.write(".claude/projects/garden/cc.jsonl", lines(&claude_chat(2)));
    let output = home.command(&["sessions", "import", "--from", "claude"]).env_remove("HERMES_HOME").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains("skipped 1 file") && !said.contains("Hermes"), "{said}");
}

fn rewind_to(number: u8) -> Value {
    json!({"type": "last-prompt", "explicit": true, "leafUuid": format!("u{number}"), "sessionId": "cc"})
}

#[test]
fn a_rewind_of_a_frozen_session_waits_for_its_thaw() {
    let home = Home::new();
    home.import("log", &claude_chat(4));
    home.json(&["sessions", "freeze", "--all"]);
    home.write("log", lines(&[claude_chat(4), vec![rewind_to(2)]].concat()));
    home.refuses(&["sessions", "import", "log"], "sessions thaw");
    home.json(&["sessions", "thaw", "cc"]);
    home.json(&["sessions", "import", "log"]);
    assert_eq!(home.rows_of("cc"), "w1 w2 [w3] [w4]");
}

#[test]
fn a_fitted_session_follows_a_rewind_and_keeps_its_summary_unless_that_is_undone_too() {
    let home = Home::new();
    let step =
        |at| claude(at, at - 1, ["assistant", "user"][at as usize % 2], format!("step{at}. {}", "hedge ".repeat(200)));
    let log = Vec::from_iter((1..=40).map(step));
    let live = || home.run(&["context", "show", "cc"]).stdout;
    home.import("log", &log);
    home.json(&["context", "fit", "cc", "--budget", "6000"]);
    home.import("log", &[log.clone(), vec![rewind_to(38)]].concat());
    assert!(live().contains("[CONTEXT SUMMARY]") && live().contains("step38.") && !live().contains("step39."));
    home.import("log", &[log, vec![claude(41, 4, "user", "instead")]].concat());
    assert_eq!((live().lines().count(), live().matches("step").count()), (5, 4));
    home.assert_sound();
}

#[test]
fn a_queued_prompt_that_the_model_saw_after_an_import_is_found() {
    let home = Home::new();
    let queue = |operation| json!({"type": "queue-operation", "operation": operation, "content": "marigold", "timestamp": "2026-01-01T00:00:02.5Z"});
    home.import("log", &[claude_chat(2), vec![queue("enqueue")]].concat());
    home.import("log", &[claude_chat(2), vec![queue("enqueue"), queue("remove"), claude(3, 2, "user", "w3")]].concat());
    assert_eq!(home.json(&["sessions", "search", "marigold"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_mended_line_takes_its_place_in_the_history() {
    let home = Home::new();
    home.write("log", lines(&claude_chat(2)) + "{\"type\n" + &lines(&claude_chat(5)[3..]));
    home.exits(1, &["sessions", "import", "log"]);
    assert_eq!(home.import("log", &claude_chat(5))["rows"], 1);
    assert_eq!(home.rows_of("cc"), "w1 w2 w3 w4 w5");
}

#[test]
fn an_older_copy_leaves_the_title_and_a_late_file_of_a_result_is_read() {
    let home = Home::new();
    let preview = "<persisted-output>\nFull output saved to: /x/cc/tool-results/t.txt\n</persisted-output>";
    let mut result = claude(3, 2, "user", "");
    result["message"]["content"] = json!([{"type": "tool_result", "tool_use_id": "t", "content": preview}]);
    let chat = [claude_chat(2), vec![result]].concat();
    home.import("cc.jsonl", &[chat.clone(), vec![json!({"type": "custom-title", "customTitle": "Mine"})]].concat());
    home.import("old", &chat);
    assert_eq!(home.scalar::<String>("SELECT title FROM sessions"), "Mine");
    std::fs::create_dir_all(home.path().join("cc/tool-results")).unwrap();
    home.write("cc/tool-results/t.txt", "marigold");
    assert_eq!(home.json(&["sessions", "import", "cc.jsonl"])["rows"], 1);
}

/// A question, a call, its result and an answer.
fn turn(number: usize) -> Vec<Message> {
    let id = format!("call{number}");
    vec![
        Message::new("user", format!("ask{number} {}", "hedge ".repeat(200))),
        Message::tool_call(&id, "test", "{}"),
        Message::tool_result(&id, "All tests pass."),
        Message::new("assistant", format!("done{number} {}", "rose ".repeat(400))),
    ]
}

#[test]
fn a_session_that_is_moved_again_after_each_fit_or_its_undoing_has_the_same_history() {
    let (source, target) = (Home::new(), Home::new());
    source.add_session("s", &turn(0));
    let fit = ["context", "fit", "s", "--budget", "700"];
    let undo = ["context", "restore", "s", "--compaction"];
    let list = &["sessions", "list"][..];
    for (number, command) in [list, &fit, &fit, &undo, &undo, &fit, list, &fit].into_iter().enumerate() {
        if number < 7 {
            source.store().append_batch("s", &turn(number + 1)).unwrap();
        }
        source.json(command);
        target.write("in.jsonl", source.run(&["sessions", "export", "-"]).stdout);
        target.json(&["sessions", "import", "in.jsonl"]);
        let [here, there] = [&source, &target].map(|home| {
            let store = home.store();
            let summaries = store.history("s").unwrap().iter().filter(|it| it.text.starts_with("[CONTEXT")).count();
            (store.full_history("s").unwrap(), store.messages("s").unwrap(), summaries)
        });
        assert!(here == there, "after {command:?}, step {number}");
    }
}

#[test]
fn a_fitted_session_follows_a_compaction_in_its_log() {
    let home = Home::new();
    let step = |at| claude(at, at - 1, ["assistant", "user"][at as usize % 2], "hedge ".repeat(200));
    let log = Vec::from_iter((1..=20).map(step));
    home.import("log", &log);
    home.json(&["context", "fit", "cc", "--budget", "3000"]);
    let boundary = json!({"type": "system", "subtype": "compact_boundary", "uuid": "u21", "parentUuid": null});
    home.import("log", &[log, vec![boundary, claude(22, 21, "user", "theirs")]].concat());
    assert_eq!(Vec::from_iter(home.store().messages("cc").unwrap().iter().map(|it| it.text().len())), [6]);
}

#[test]
fn a_packed_log_that_is_cut_off_fails_in_a_folder_too() {
    let home = Home::new();
    std::fs::create_dir(home.path().join("logs")).unwrap();
    home.write("logs/good.jsonl", lines(&claude_chat(2)));
    home.write("logs/cut.jsonl.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\x56");
    home.refuses(&["sessions", "import", "logs"], "cut off or damaged");
    assert_eq!(home.rows_of("cc"), "w1 w2");
}
