//! `sessions list`, `show` and `archive`.

use secateur::{Compaction, Message};

use super::texts;
use crate::support::{Home, tool_rounds};

fn family() -> Home {
    let home = Home::new();
    home.add_idle("root", 9, "end_reason = 'compression', title = 'The talk'");
    home.add_idle("tip", 2, "parent_session_id = 'root', cwd = '/src/Shop/'");
    home.add_idle("branch", 5, r#"parent_session_id = 'tip', model_config = '{"_branched_from": "tip"}'"#);
    home.add_idle("child", 4, "parent_session_id = 'tip'");
    home.add_idle("hidden", 3, "hidden = 1");
    home.add_session("open", &[]);
    home
}

#[test]
fn a_conversation_is_listed_once_as_its_last_segment_in_the_place_of_its_first() {
    let home = family();
    assert_eq!(home.printed_ids(&["list"]), ["open", "branch", "tip"]);
    assert_eq!(home.printed_ids(&["list", "--all"]), ["open", "tip", "hidden", "child", "branch", "root"]);
    assert_eq!(home.printed_ids(&["list", "--source", "cron"]), [""; 0]);
    let shop = home.json(&["sessions", "list", "--workspace", "shop", "--limit", "1"]);
    assert_eq!([&shop[0]["title"], &shop[0]["preview"]], ["The talk", "words of tip"]);
    assert!(home.run(&["sessions", "list", "--limit", "2"]).stderr.contains("there are more"));
}

#[test]
fn a_page_of_the_list_reads_no_session_beyond_it() {
    let home = Home::new();
    home.store();
    home.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
         INSERT INTO sessions (id, source, started_at, system_prompt) SELECT i, 'cli', i, hex(zeroblob(1000)) FROM n",
    );
    // With the pages of the older sessions gone, only a list that leaves them unread can succeed.
    home.execute("PRAGMA journal_mode = DELETE");
    let pages: String = home.scalar(
        "SELECT json_group_array(pageno) FROM
         (SELECT pageno FROM dbstat WHERE name = 'sessions' AND pagetype = 'leaf' ORDER BY path LIMIT 900)",
    );
    let mut file = std::fs::read(home.db()).unwrap();
    for page in serde_json::from_str::<Vec<usize>>(&pages).unwrap() {
        file[(page - 1) * 4096..page * 4096].fill(0xff);
    }
    home.write("state.db", file);
    assert_eq!(home.printed_ids(&["list", "--limit", "40"]).len(), 40);
    assert_eq!(home.printed_ids(&["list", "--limit", "40", "--source", "cli"]).len(), 40);
    home.refuses(&["sessions", "list", "--limit", "500"], "malformed");
}

#[test]
fn a_conversation_is_archived_whole_by_its_last_segment_and_can_come_back() {
    let home = family();
    home.exits(2, &["sessions", "archive"]);
    assert_eq!(home.printed_ids(&["archive", "--older-than", "1w"]), [""; 0]);
    home.refuses(&["sessions", "archive", "--cwd", "/src"], "--yes");
    assert_eq!(home.printed_ids(&["archive", "--cwd", "/src", "--dry-run"]), ["tip"]);
    assert_eq!(home.printed_ids(&["list"]).len(), 3);
    assert_eq!(home.printed_ids(&["archive", "--cwd", "/src"]), ["tip"]);
    assert_eq!(home.printed_ids(&["list"]), ["open", "branch"]);
    home.run(&["sessions", "unarchive", "tip"]);
    assert_eq!(home.printed_ids(&["list"]), ["open", "branch", "tip"]);
}

#[test]
fn show_prints_each_message_once_in_its_first_place() {
    let home = Home::new();
    home.add_session("s", &tool_rounds(15, 10_000));
    home.run(&["context", "prune", "s", "--prune-tokens", "1000"]);
    let mut store = home.store();
    let undone = store.append("s", &Message::new("user", "never mind")).unwrap();
    store.rewind("s", undone).unwrap();
    let tail = store.messages("s").unwrap().split_off(27);
    let summary = Message::new("user", "[CONTEXT SUMMARY]: so far");
    store.archive_and_compact("s", &[&[summary], &tail[..]].concat(), &Compaction::default()).unwrap();

    let history = home.json(&["sessions", "show", "s"]);
    let said = texts(&history, "text");
    assert_eq!((said.len(), said[0].as_str(), said[31].as_str()), (32, "start", "[CONTEXT SUMMARY]: so far"));
    assert_eq!([&history[26]["live"], &history[27]["live"]], [false, true]);
    assert!(said[4].ends_with(history[4]["handle"].as_str().unwrap()));
    let shown = home.run(&["sessions", "show", "s", "--last", "3"]).stdout;
    assert!(shown.contains(r#"-> terminal {"command": "make"}"#) && shown.contains("more lines") && shown.len() < 1000);
    assert!(home.run(&["sessions", "show", "s", "--last", "3", "--full"]).stdout.len() > 10_000);
}
