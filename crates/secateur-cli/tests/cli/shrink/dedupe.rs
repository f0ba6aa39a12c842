//! What a dedupe removes, and what it keeps.

use std::os::unix::fs::MetadataExt;

use secateur::maintain::{DedupeOptions, apply_dedupe, plan_dedupe};
use secateur::{Compaction, Message};
use serde_json::json;

use super::histories::*;
use crate::support::{Home, tool_rounds};

const EVERY_FLAG: &[&str] = &["--restamped", "--live-copies"];
const MODES: [&[&str]; 2] = [&[], &["--online"]];

fn exchange(start: f64, gap: f64) -> Vec<(f64, &'static str, &'static str)> {
    let turns = [("user", "plan it"), ("assistant", "here is a plan"), ("user", "do it"), ("assistant", "done")];
    turns.iter().zip(0..).map(|(&(role, text), at)| (start + gap * f64::from(at), role, text)).collect()
}

#[test]
fn the_space_is_returned_and_the_file_stays_the_same_file() {
    let home = bloated();
    let identity = || {
        (
            std::fs::metadata(home.db()).unwrap().ino(),
            table(&home, "SELECT * FROM pragma_application_id, pragma_journal_mode, sqlite_sequence"),
        )
    };
    let (before, planned) = (identity(), dedupe(&home, &["--dry-run"]));
    assert_eq!(files(&home), ["state.db"]);
    let report = dedupe(&home, &[]);
    assert_eq!((&planned["rows_removed"], &report["rows_removed"]), (&json!(93), &json!(93)));
    assert_eq!(report["bytes_after"], std::fs::metadata(home.db()).unwrap().len());
    assert!(report["bytes_after"].as_f64().unwrap() < 0.6 * report["bytes_before"].as_f64().unwrap());
    assert_eq!(identity(), before);
    assert_eq!(files(&home).len(), 2);
    assert_eq!(dedupe(&home, &[])["undo_file"], json!(null));
}

#[test]
fn a_search_index_is_built_from_the_text_only_if_the_old_one_is_wrong() {
    let faults = [
        ("SELECT 1", false),
        // The copy leaves out the postings of a row that does not exist.
        ("INSERT INTO messages_fts (rowid, content) VALUES (999, 'unsaid')", false),
        ("INSERT INTO messages_fts (rowid, content) VALUES (1, 'unsaid')", true),
        ("INSERT INTO messages_fts (messages_fts) VALUES ('delete-all')", true),
        ("UPDATE sessions SET source = 'cron'", true),
        // An index that cannot be read is built from the text at once.
        ("UPDATE messages_fts_data SET block = x'ffffffffff' WHERE id = 10", false),
        ("DELETE FROM messages_fts_trigram_data WHERE id > 10", false),
    ];
    for (fault, fails_its_check) in faults {
        let home = bloated();
        home.sql().execute_batch(fault).unwrap();
        let log = home.run(&["sessions", "dedupe", "--yes", "-v"]).stderr;
        assert_eq!(log.contains("Indexing the text again"), fails_its_check, "{fault}: {log}");
        assert_sound(&home);
        assert_eq!(home.scalar::<u32>("SELECT count(*) FROM messages_fts('output3')"), 2);
        assert!(!std::fs::read(home.db()).unwrap().windows(5).any(|bytes| bytes == b"nsaid"), "{fault}");
    }
}

#[test]
fn compaction_copies_go_whether_archived_or_superseded() {
    for (mode, tail_count) in MODES.into_iter().flat_map(|mode| [(mode, 0), (mode, 2)]) {
        let home = Home::new();
        home.add_session("s", &(0..6).map(|at| Message::new("user", format!("message {at}"))).collect::<Vec<_>>());
        for _ in 0..3 {
            let (mut store, mut how) = (home.store(), Compaction::default());
            let live = store.messages("s").unwrap();
            how.tail_count = tail_count;
            store.archive_and_compact("s", &live[live.len() - 2..], &how).unwrap();
        }
        dedupe(&home, mode);
        assert_eq!(ids(&home), if tail_count == 0 { "1 2 3 4 5 6 11 12" } else { "1 2 3 4 11 12" });
    }
}

#[test]
fn a_pruned_result_keeps_its_body_and_its_stub() {
    let home = Home::new();
    home.add_session("s", &[&tool_rounds(3, 1000)[..], &[Message::new("assistant", "finished")]].concat());
    let stub = |mut messages: Vec<Message>| {
        messages[2] = messages[2].clone().with("content", "[terminal] ran `make` (1,000 chars)");
        messages
    };
    (0..3).for_each(|_| copy_transcript(&home, "s", stub));
    assert_eq!(dedupe(&home, &[])["rows_removed"], 15);
    assert_eq!(home.scalar::<u32>("SELECT count(DISTINCT content) FROM messages WHERE tool_call_id = 'call_0'"), 2);
    for word in ["output0", "output1", "finished"] {
        assert_eq!(home.json(&["sessions", "search", word]).as_array().unwrap().len(), 1, "{word}");
    }
}

#[test]
fn rewound_turns_stay_while_the_copies_of_their_prefix_go() {
    let home = Home::new();
    let prefix = exchange(1.0, 1.0);
    for dropped in ["first try", "second try"] {
        write_rows(&home, ARCHIVED, &prefix);
        write_rows(&home, WITHDRAWN, &[(9.0, "user", dropped)]);
    }
    write_rows(&home, LIVE, &prefix);
    dedupe(&home, EVERY_FLAG);
    assert_eq!(ids(&home), "1 2 3 4 5 10 11 12 13 14");
}

#[test]
fn restamped_copies_are_reported_apart_and_go_only_on_request() {
    for (mode, first_gap) in MODES.into_iter().flat_map(|mode| [(mode, 30.0), (mode, 1e-6)]) {
        let home = Home::new();
        write_rows(&home, ARCHIVED, &[exchange(1.0, first_gap), exchange(500.0, 1e-6), exchange(900.0, 1e-6)].concat());
        write_rows(&home, LIVE, &[(1000.0, "user", "next")]);
        let report = dedupe(&home, mode);
        assert_eq!((&report["rows_removed"], &report["plan"]["restamped"]["rows"]), (&json!(0), &json!(8)));
        dedupe(&home, &[mode, &["--restamped"]].concat());
        assert_eq!(ids(&home), "1 2 3 4 13");
    }
}

#[test]
fn a_summary_stored_again_with_its_tail_is_restamped() {
    let home = Home::new();
    for start in [10.0, 20.0, 30.0] {
        write_rows(
            &home,
            ARCHIVED,
            &[(start, "user", "[CONTEXT COMPACTION] so far"), (start + 0.001, "assistant", "go on")],
        );
    }
    write_rows(&home, LIVE, &[(40.0, "user", "next")]);
    dedupe(&home, &["--restamped"]);
    assert_eq!(ids(&home), "1 2 7");
}

#[test]
fn a_restamped_message_with_a_row_that_differs_stays_whole() {
    let home = Home::new();
    let again = exchange(500.0, 1e-6);
    write_rows(
        &home,
        ARCHIVED,
        &[exchange(1.0, 30.0), again.clone(), vec![(again[1].0, "assistant", "here is a plan\n")]].concat(),
    );
    write_rows(&home, LIVE, &[(1000.0, "user", "next")]);
    dedupe(&home, &["--restamped"]);
    assert_eq!(ids(&home), "1 2 3 4 6 9 10");
}

#[test]
fn live_copies_are_reported_and_go_only_on_request_with_the_counters_corrected() {
    for mode in MODES {
        let home = Home::new();
        let mut trimmed = exchange(1.0, 1.0);
        trimmed[3].2 = "done\n";
        write_rows(&home, LIVE, &[trimmed, exchange(1.0, 1.0), exchange(1.0, 1.0)].concat());
        let report = dedupe(&home, mode);
        assert_eq!((&report["rows_removed"], &report["plan"]["live_copies"]["rows"]), (&json!(0), &json!(8)));
        dedupe(&home, &[mode, &["--live-copies"]].concat());
        assert_eq!((ids(&home).as_str(), home.scalar("SELECT message_count FROM sessions")), ("1 2 3 4", 4));
    }
}

#[test]
fn a_transcript_that_was_appended_again_with_changes_stays_whole() {
    let home = Home::new();
    let turn = |body: &str| {
        let messages = [
            Message::new("user", "a"),
            Message::new("user", "b"),
            Message::tool_call("c", "t", "{}"),
            Message::tool_result("c", body),
        ];
        messages
            .into_iter()
            .zip(1..)
            .map(|(message, at)| message.with("timestamp", 1e9 + f64::from(at)))
            .collect::<Vec<_>>()
    };
    home.add_session("s", &[turn("the body"), turn("[a stub]")].concat());
    dedupe(&home, &["--live-copies"]);
    assert_eq!(ids(&home), "1 2 3 4 5 6 7 8");
}

#[test]
fn what_was_really_sent_twice_stays_under_every_flag() {
    let nudge = |start: f64| [(start, "user", "continue"), (start + 0.01, "assistant", "Understood.")];
    for flags in [LIVE, ARCHIVED] {
        let home = Home::new();
        write_rows(&home, flags, &[(1.0, "user", "continue"), (1.001, "user", "continue"), (1.9, "user", "continue")]);
        write_rows(&home, flags, &[nudge(10.0), nudge(10.02), nudge(10.04), nudge(20.0)].concat());
        write_rows(&home, flags, &[exchange(100.0, 5.0), exchange(200.0, 5.0)].concat());
        write_rows(&home, flags, &[&[(250.0, "user", "[CONTEXT COMPACTION] so far")][..], &nudge(260.0)].concat());
        write_rows(&home, LIVE, &[(300.0, "user", "again"), (300.0, "user", "again")]);
        assert_eq!(dedupe(&home, EVERY_FLAG)["rows_removed"], 0);
    }
}

#[test]
fn an_exchange_that_is_there_only_twice_and_was_quick_both_times_stays() {
    let home = Home::new();
    write_rows(&home, ARCHIVED, &[exchange(1.0, 0.001), exchange(3600.0, 0.001)].concat());
    write_rows(&home, LIVE, &[(4000.0, "user", "next")]);
    assert_eq!(dedupe(&home, EVERY_FLAG)["rows_removed"], 0);
}

#[test]
fn a_recurring_summary_and_a_kept_uid_are_evidence_at_any_pace() {
    let home = Home::new();
    write_rows(&home, ARCHIVED, &[1.0, 50.0, 99.0].map(|time| (time, "user", "[CONTEXT COMPACTION] so far")));
    write_rows(&home, ARCHIVED, &[100.0, 200.0, 300.0].map(|time| (time, "user", "continue")));
    write_rows(&home, LIVE, &[(400.0, "user", "next")]);
    home.sql().execute("UPDATE messages SET message_uid = 'same' WHERE id IN (4, 6)", []).unwrap();
    dedupe(&home, &[]);
    assert_eq!(ids(&home), "1 2 3 4 5 7");
    dedupe(&home, &["--restamped"]);
    assert_eq!(ids(&home), "1 4 5 7");
}

#[test]
fn calls_that_share_an_id_and_a_result_all_stay() {
    let home = Home::new();
    let round = |(path, result): (&str, &str)| {
        [Message::tool_call("call_0", "read_file", path), Message::tool_result("call_0", result)]
    };
    home.add_session("s", &[("a", "same"), ("b", "other"), ("a", "same")].map(round).concat());
    copy_transcript(&home, "s", |_| vec![Message::new("user", "[CONTEXT COMPACTION] all read")]);
    assert_eq!(dedupe(&home, EVERY_FLAG)["rows_removed"], 0);
}

#[test]
fn sessions_with_one_prompt_are_never_merged() {
    let home = Home::new();
    for session in ["cron1", "cron2", "cron3"] {
        home.add_session(session, &[Message::new("user", "the daily prompt").with("timestamp", 1e9)]);
        copy_transcript(&home, session, |_| vec![Message::new("assistant", "done")]);
    }
    assert_eq!(dedupe(&home, EVERY_FLAG)["rows_removed"], 0);
}

#[test]
fn images_and_broken_text_are_compared_to_their_last_byte() {
    for mode in MODES {
        let home = Home::new();
        let image = |last: char| {
            format!("\0json:[{{\"type\": \"image_url\", \"image_url\": \"{}{last}\"}}]", "A".repeat(50_000))
        };
        write_rows(
            &home,
            WITHDRAWN,
            &[(1.0, "user", &image('a')), (1.0, "user", &image('a')), (1.0, "user", &image('b'))],
        );
        write_rows(&home, WITHDRAWN, &[(2.0, "user", ""); 3]);
        home.sql()
            .execute("UPDATE messages SET content = CAST(iif(id = 6, x'e29d', x'e29c') AS TEXT) WHERE id > 3", [])
            .unwrap();
        write_rows(&home, LIVE, &[(3.0, "user", "next")]);
        dedupe(&home, mode);
        assert_eq!(ids(&home), "1 3 4 6 7");
    }
}

#[test]
fn rows_that_differ_in_an_unknown_column_are_no_copies() {
    let home = bloated();
    home.sql()
        .execute_batch(
            r#"ALTER TABLE messages ADD "odd ""name" BLOB; UPDATE messages SET "odd ""name" = x'00' WHERE id = 40"#,
        )
        .unwrap();
    dedupe(&home, &[]);
    assert_eq!(home.scalar::<u32>(r#"SELECT id FROM messages WHERE "odd ""name" = x'00'"#), 40);
}

#[test]
fn an_online_run_leaves_a_leased_session_for_the_next() {
    let home = bloated();
    let _holder = home.hold();
    home.sql().execute("INSERT INTO session_turn_leases VALUES ('s', 'elsewhere', 0, 4e9)", []).unwrap();
    let report = dedupe(&home, &["--online"]);
    assert_eq!((&report["rows_removed"], &report["skipped_sessions"]), (&json!(0), &json!(["s"])));
    home.sql().execute("DELETE FROM session_turn_leases", []).unwrap();
    let printed = home.run(&["sessions", "dedupe", "--online", "--yes"]);
    assert!(
        printed.stdout.contains("Removed 93 of 155 rows. The file shrinks at the next")
            && printed.stderr.contains("reload")
    );
}

#[test]
fn every_profile_is_covered_and_one_failure_stops_no_other() {
    let (home, other) = (bloated(), bloated());
    for profile in ["broken", "work"] {
        std::fs::create_dir_all(home.path().join("profiles").join(profile)).unwrap();
    }
    home.write("profiles/broken/state.db", "not a database, but long enough to be taken for one");
    std::fs::copy(other.db(), home.path().join("profiles/work/state.db")).unwrap();
    let printed = home.refuses(&["sessions", "dedupe", "--all-profiles", "--yes"], "not deduplicated: broken");
    assert_eq!(printed.stdout.matches("Removed 93 of 155 rows").count(), 2);
}

#[test]
fn a_confirmed_plan_removes_no_row_that_it_did_not_count() {
    for online in [false, true] {
        let home = bloated();
        home.add_session("busy", &tool_rounds(2, 100));
        (0..2).for_each(|_| copy_transcript(&home, "busy", |messages| messages));
        let plan = plan_dedupe(&home.store(), &DedupeOptions::default().with_online(online), &()).unwrap();
        assert_eq!(plan.copies.removed.rows, 93 + 5);
        copy_transcript(&home, "busy", |messages| messages);

        let report = apply_dedupe(home.db(), &plan, &()).unwrap();
        assert_eq!((report.rows_removed, report.skipped_sessions), (93, vec!["busy".to_owned()]));
        assert_eq!(home.scalar::<u64>("SELECT count(*) FROM messages WHERE session_id = 'busy'"), 20);
        assert_sound(&home);
    }
}
