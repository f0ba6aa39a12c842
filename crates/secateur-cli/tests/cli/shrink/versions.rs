//! Messages with several rows: the gateway's copies, withdrawn originals and twins, as each command sees them.

use secateur::{Compaction, Message};
use serde_json::Value;

use super::histories::*;
use crate::support::{Home, tool_rounds};

const SAME_MESSAGE: &str = "session_id, role, content, tool_calls, tool_call_id, message_uid";
const STUB: &str = "[terminal] ran `make` -> exit 0, 1501 lines output";

fn execute(home: &Home, sql: &str) {
    home.sql().execute_batch(sql).unwrap();
}

/// Inserts the live rows again, so many seconds later, and gives the old ones these flags.
fn copy_live_rows(home: &Home, seconds: u32, flags: &str) {
    let newest: i64 = home.scalar("SELECT max(id) FROM messages");
    let copies = format!("SELECT {SAME_MESSAGE}, timestamp + {seconds} FROM messages WHERE active ORDER BY id");
    execute(home, &format!("INSERT INTO messages ({SAME_MESSAGE}, timestamp) {copies}"));
    execute(home, &format!("UPDATE messages SET (active, compacted) = ({flags}) WHERE active AND id <= {newest}"));
}

fn stub_live_results(home: &Home) {
    execute(home, &format!("UPDATE messages SET content = '{STUB}' WHERE active AND role = 'tool'"));
}

fn hits(home: &Home, query: &str) -> Vec<Value> {
    home.json(&["sessions", "search", "--frozen", query]).as_array().unwrap().clone()
}

/// How often a text is in `show`, in the Markdown export and in the HTML export.
fn times_shown(home: &Home, text: &str) -> [usize; 3] {
    let export = |format| vec!["sessions", "export", "--format", format, "-"];
    [vec!["sessions", "show", "s", "--full"], export("md"), export("html")]
        .map(|command| home.run(&command).stdout.matches(text).count())
}

fn built() -> Home {
    let home = Home::new();
    let result = Message::tool_result("c", "compiling...\n".repeat(1500) + "marigold\n");
    let call = Message::tool_call("c", "terminal", r#"{"command": "make"}"#);
    home.add_session("s", &[Message::new("user", "build it"), call, result, Message::new("assistant", "built")]);
    home
}

#[test]
fn a_copy_with_the_same_uid_and_a_new_time_is_a_copy() {
    for mode in [&[][..], &["--online"]] {
        let home = built();
        (0..4).for_each(|_| copy_live_rows(&home, 60, ARCHIVED));
        let before = messages_table(&home);
        assert_eq!([hits(&home, "compiling").len(), hits(&home, "built").len()], [1, 1]);
        assert_eq!([times_shown(&home, "built"), times_shown(&home, "marigold")], [[1; 3]; 2]);
        assert_eq!(home.json(&["sessions", "stats"])["redundant_rows"], 12);
        let report = dedupe(&home, mode);
        assert_eq!(ids(&home), "1 2 3 4 17 18 19 20");
        home.json(&["sessions", "undo", report["undo_file"].as_str().unwrap()]);
        assert!(messages_table(&home) == before);
    }
}

#[test]
fn a_stub_with_a_new_time_is_not_a_second_result() {
    let home = built();
    copy_live_rows(&home, 60, ARCHIVED);
    stub_live_results(&home);
    assert_eq!([times_shown(&home, "marigold"), times_shown(&home, "lines output")], [[1; 3], [0; 3]]);
}

#[test]
fn a_message_that_was_sent_twice_stays_among_the_gateways_copies() {
    let home = Home::new();
    let exchange = ["go on", "first", "and then", "second"].into_iter().zip(["user", "assistant"].into_iter().cycle());
    let exchange: Vec<_> = exchange.map(|(text, role)| Message::new(role, text)).collect();
    home.add_session("s", &[exchange.clone(), exchange].concat());
    // Without a title, an export's heading would repeat the first words.
    home.run(&["sessions", "rename", "s", "Twice"]);
    execute(&home, "UPDATE messages SET timestamp = timestamp + 30 * id WHERE id <= 4");
    copy_live_rows(&home, 600, WITHDRAWN);
    copy_live_rows(&home, 600, ARCHIVED);
    copy_transcript(&home, "s", |_| vec![Message::new("user", "[CONTEXT COMPACTION] so far")]);
    assert_eq!(dedupe(&home, &["--restamped", "--live-copies"])["rows_removed"], 16);
    assert_eq!((times_shown(&home, "go on"), hits(&home, "second").len()), ([2; 3], 2));
}

#[test]
fn a_result_that_a_compaction_stubbed_is_an_original_until_its_turn_is_undone() {
    for seconds in [0, 60] {
        let home = built();
        copy_live_rows(&home, seconds, WITHDRAWN);
        stub_live_results(&home);
        let parts = home.json(&["sessions", "stats"])["parts"].to_string();
        assert!(parts.contains("archived originals") && !parts.contains("withdrawn turns"), "{parts}");
        dedupe(&home, &[]);
        let assert_found = || {
            let [hit] = &hits(&home, "marigold")[..] else { panic!("not one hit") };
            let recalled = home.run(&["context", "recall", "s", hit["handle"].as_str().unwrap()]);
            assert!(recalled.stdout.contains("marigold"));
            assert_eq!([times_shown(&home, "marigold"), times_shown(&home, "lines output")], [[1; 3], [0; 3]]);
        };
        assert_found();
        home.store().end_session("s", "user_exit").unwrap();
        home.json(&["sessions", "freeze", "s"]);
        assert_found();
        home.json(&["sessions", "thaw", "s"]);
        execute(&home, "UPDATE messages SET active = 0");
        assert_eq!((hits(&home, "marigold").len(), times_shown(&home, "marigold")), (0, [0; 3]));
    }
}

#[test]
fn the_twins_of_a_turn_that_hermes_undid_leave_the_search() {
    for (has_uids, is_compacted) in [(true, false), (true, true), (false, false)] {
        let home = Home::new();
        home.add_session("s", &tool_rounds(30, 5000));
        home.json(&["context", "prune", "s", "--prune-tokens", "1000"]);
        if is_compacted {
            let mut how = Compaction::default();
            how.tail_count = 61;
            home.store().archive_and_compact("s", &home.store().messages("s").unwrap(), &how).unwrap();
        }
        if !has_uids {
            execute(&home, "UPDATE messages SET message_uid = NULL");
        }
        assert_eq!(hits(&home, "output5").len(), 1);
        execute(&home, "UPDATE messages SET active = 0");
        assert!(hits(&home, "output5").is_empty());
        home.store().end_session("s", "user_exit").unwrap();
        home.json(&["sessions", "freeze", "s"]);
        assert!(hits(&home, "output5").is_empty());
    }
}

#[test]
fn a_branch_is_exported_with_the_originals_in_its_parent() {
    let home = Home::new();
    home.add_session("parent", &tool_rounds(30, 5000));
    home.json(&["context", "prune", "parent", "--prune-tokens", "1000"]);
    home.add_session("s", &home.store().messages("parent").unwrap());
    execute(&home, "UPDATE sessions SET parent_session_id = 'parent' WHERE id = 's'");
    let page = home.run(&["sessions", "export", "--session-id", "s", "--format", "md", "-"]).stdout;
    assert!(page.matches("output5 of the build").count() > 200 && !page.contains("recall:"));
}

#[test]
fn a_dedupe_keeps_the_row_by_which_current_hermes_hides_or_shows_a_turn() {
    let question = [(1.0, "user", "question")];
    for (states, kept) in [([ARCHIVED, WITHDRAWN, WITHDRAWN], "1 3 4"), ([ARCHIVED, WITHDRAWN, ARCHIVED], "1 4")] {
        let home = Home::new();
        states.iter().for_each(|flags| write_rows(&home, flags, &question));
        write_rows(&home, LIVE, &[(2.0, "user", "next")]);
        execute(&home, "UPDATE messages SET message_uid = content");
        dedupe(&home, &[]);
        assert_eq!(ids(&home), kept);
    }
}
