//! Putting removed rows back.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::histories::*;
use crate::support::{Home, tool_rounds};

fn undo_file(report: &Value) -> &str {
    report["undo_file"].as_str().unwrap()
}

#[test]
fn every_row_returns_with_every_column_and_a_second_undo_is_harmless() {
    for is_held in [false, true] {
        let home = bloated();
        let oddities = "ALTER TABLE messages ADD later; UPDATE messages SET later = 1.5;
                        UPDATE messages SET message_uid = NULL, display_identity = x'00ff', display_order = 7 WHERE id = 40;
                        UPDATE messages SET message_uid = CAST(x'e29c' AS TEXT) WHERE id = 41";
        home.sql().execute_batch(oddities).unwrap();
        let before = messages_table(&home);
        let report = dedupe(&home, &[]);
        assert_eq!(std::fs::metadata(undo_file(&report)).unwrap().permissions().mode() & 0o777, 0o600);
        let _holder = is_held.then(|| home.hold());
        for restored in [&report["rows_removed"], &json!(0)] {
            assert_eq!(&home.json(&["sessions", "undo", undo_file(&report)])["rows_restored"], restored);
            assert!(messages_table(&home) == before);
        }
        assert_sound(&home);
    }
}

#[test]
fn rows_return_although_their_survivor_has_been_pruned_since() {
    let home = bloated();
    home.sql().execute("UPDATE messages SET compacted = 0", []).unwrap();
    let removed = table(&home, "SELECT * FROM messages WHERE NOT active");
    let report = dedupe(&home, &[]);
    home.store().append_batch("s", &tool_rounds(1, 10)).unwrap();
    assert_ne!(home.json(&["context", "prune", "s", "--prune-tokens", "1000"])["edits"], 0);
    assert_eq!(home.json(&["sessions", "undo", undo_file(&report)])["rows_restored"], 124);
    assert!(table(&home, "SELECT * FROM messages WHERE id <= 124") == removed);
}

#[test]
fn the_bolder_classes_are_undone_with_their_counters() {
    let home = Home::new();
    let run = |start: f64, gap: f64, last| {
        [(start, "user", "a"), (start + gap, "assistant", "b"), (start + 2.0 * gap, "user", last)]
    };
    write_rows(&home, ARCHIVED, &[run(1.0, 9.0, "c"), run(50.0, 1e-6, "c")].concat());
    write_rows(&home, LIVE, &[run(90.0, 9.0, "d "), run(90.0, 9.0, "d")].concat());
    let before = (messages_table(&home), table(&home, "SELECT * FROM sessions"));
    let report = dedupe(&home, &["--restamped", "--live-copies"]);
    assert_eq!(home.json(&["sessions", "undo", undo_file(&report)])["rows_restored"], 6);
    assert_eq!((messages_table(&home), table(&home, "SELECT * FROM sessions")), before);
}

#[test]
fn a_live_copy_does_not_return_into_a_transcript_that_has_been_compacted() {
    let home = Home::new();
    write_rows(&home, LIVE, &[[(1.0, "user", "a"), (2.0, "assistant", "b")]; 2].concat());
    let report = dedupe(&home, &["--live-copies"]);
    copy_transcript(&home, "s", |_| vec![secateur::Message::new("user", "summary")]);
    assert_eq!(home.json(&["sessions", "undo", undo_file(&report)])["rows_restored"], 2);
    assert_eq!(home.store().messages("s").unwrap().len(), 1);
}

#[test]
fn a_rerun_never_overwrites_an_undo_file() {
    let home = bloated();
    for _ in 0..3 {
        home.json(&["sessions", "undo", undo_file(&dedupe(&home, &[]))]);
    }
    assert_eq!(files(&home).iter().filter(|name| name.ends_with(".undo")).count(), 3);
}

#[test]
fn another_stores_file_is_refused() {
    let (home, twin) = (bloated(), Home::new());
    std::fs::copy(home.db(), twin.db()).unwrap();
    let report = dedupe(&twin, &[]);
    home.refuses(&["sessions", "undo", undo_file(&report)], "another store");
    dedupe(&home, &[]);
    home.refuses(&["sessions", "undo", undo_file(&report)], "another store");
    home.refuses(&["sessions", "undo", "state.db"], "no undo file");
}

#[test]
fn rows_whose_text_is_gone_are_named_and_the_others_return() {
    let home = bloated();
    let report = dedupe(&home, &[]);
    home.sql().execute("DELETE FROM messages WHERE content = 'start'", []).unwrap();
    let printed = home.refuses(&["sessions", "undo", undo_file(&report)], "session \"s\": 3 rows (32, 63, 94)");
    assert_eq!(printed.stdout, "Restored 90 rows.\n");
}

#[test]
fn rows_do_not_return_ahead_of_a_transcript_that_was_written_anew() {
    let home = bloated();
    let report = dedupe(&home, &[]);
    copy_transcript(&home, "s", |messages| messages);
    home.sql().execute("DELETE FROM messages WHERE NOT active", []).unwrap();
    assert_eq!(home.refuses(&["sessions", "undo", undo_file(&report)], "93 rows").stdout, "Restored 0 rows.\n");
}

#[test]
fn a_cut_or_flipped_file_restores_nothing_or_everything() {
    let home = bloated();
    let whole = messages_table(&home);
    let good = std::fs::read(undo_file(&dedupe(&home, &[]))).unwrap();
    let (store, deduplicated, mut rng) =
        (std::fs::read(home.db()).unwrap(), messages_table(&home), fastrand::Rng::with_seed(4));
    for round in 0..200 {
        let (mut bytes, at) = (good.clone(), rng.usize(..good.len()));
        if round % 2 == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1 << rng.u8(..8)
        }
        home.write("damaged.undo", bytes);
        let outcome = secateur::maintain::undo(home.db(), home.path().join("damaged.undo"), &());
        assert!(messages_table(&home) == *if outcome.is_ok() { &whole } else { &deduplicated }, "round {round}");
        home.write("state.db", &store);
    }
}

#[test]
fn no_row_returns_to_a_deleted_session_or_to_a_later_one_with_its_id() {
    // The rows are left in place, so that only the session's own row tells.
    for change in ["PRAGMA foreign_keys = OFF; DELETE FROM sessions", "UPDATE sessions SET started_at = started_at + 1"]
    {
        let home = bloated();
        let report = dedupe(&home, &[]);
        home.sql().execute_batch(change).unwrap();
        assert_eq!(home.refuses(&["sessions", "undo", undo_file(&report)], "93 rows").stdout, "Restored 0 rows.\n");
    }
}

#[test]
fn a_file_of_each_version_opens() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    for version in [1, 2] {
        let home = Home::new();
        let packed = std::fs::File::open(format!("{fixtures}/undo-v1.db.gz")).unwrap();
        let mut store = std::fs::File::create(home.db()).unwrap();
        std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut store).unwrap();
        assert_eq!(home.json(&["sessions", "undo", &format!("{fixtures}/undo-v{version}.undo")])["rows_restored"], 6);
        assert!(messages_table(&home) == table(&home, "SELECT * FROM messages_before_dedupe ORDER BY id"));
    }
}
