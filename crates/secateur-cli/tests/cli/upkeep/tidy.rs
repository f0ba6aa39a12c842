//! `sessions tidy`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{conversation, files_in};
use crate::support::Home;

const TIDY: [&str; 2] = ["sessions", "tidy"];
const WITH_BACKUP: [&str; 6] = ["sessions", "tidy", "--backup-to", "backups", "--keep", "2"];

fn step<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["steps"].as_array().unwrap().iter().find(|step| step["name"] == name).unwrap()
}

fn new_backup(report: &Value) -> PathBuf {
    step(report, "backup")["written"].as_str().unwrap().into()
}

/// A store with the columns of Hermes 0.22, whose retention is on by default.
fn home_with_old_sessions() -> Home {
    let home = Home::with_conversations(&["open", "recent", "due", "overdue", "pinned"]);
    for (session, days) in [("recent", 82), ("due", 84), ("overdue", 200), ("pinned", 200)] {
        home.end_days_ago(session, days);
    }
    home.json(&["sessions", "pin", "pinned"]);
    home
}

#[test]
fn a_session_from_a_clock_that_was_not_set_is_frozen_before_hermes_deletes_it() {
    let home = Home::with_conversations(&["unset", "resumed"]);
    let in_1970 = "UPDATE sessions SET started_at = 60, ended_at = 90, last_activity_at = NULL;
                   UPDATE messages SET timestamp = 70 WHERE session_id = 'unset'";
    home.sql().execute_batch(in_1970).unwrap();
    assert_eq!(home.json(&["sessions", "stats", "--quick"])["past_retention"], json!(["unset"]));
    home.json(&["sessions", "prune"]);
    assert_eq!(home.scalar::<u32>("SELECT count(*) FROM sessions"), 2);
    home.json(&TIDY);
    assert_eq!(home.scalar::<String>("SELECT group_concat(id) FROM sessions"), "resumed");
}

#[test]
fn the_plan_is_what_a_run_does_and_a_second_run_finds_nothing() {
    let home = home_with_old_sessions();
    home.copy_transcript("open", 3);
    let transcript = home.transcript("state.db", "open");
    let before = fs::read(home.db()).unwrap();
    let plan = home.json(&[&WITH_BACKUP[..], &["--dry-run"]].concat());
    home.refuses(&TIDY, "needs your confirmation");
    assert!(fs::read(home.db()).unwrap() == before && !home.path().join("backups").exists());
    assert!(home.run(&["sessions", "stats"]).stdout.contains("Tidy has never run"));

    let report = home.json(&WITH_BACKUP);
    for done in [&plan, &report] {
        assert_eq!(
            (&step(done, "dedupe")["rows"], &step(done, "freeze")["sessions"]),
            (&json!(122), &json!(["overdue", "due"]))
        );
    }
    assert!(report["bytes_after"].as_u64() < report["bytes_before"].as_u64().map(|bytes| bytes * 6 / 10), "{report}");
    assert_eq!(home.transcript("state.db", "open"), transcript);
    assert_eq!(home.json(&["sessions", "export", "all.jsonl"])["sessions"].as_array().unwrap().len(), 5);
    home.run(&["sessions", "check"]);
    assert!(home.run(&["sessions", "stats"]).stdout.contains("succeeded"));

    let again = home.json(&TIDY);
    assert!(again["steps"].as_array().unwrap().iter().all(|step| step["outcome"] != "done"), "{again}");
}

#[test]
fn it_freezes_only_what_hermes_would_delete_or_what_it_is_asked_to() {
    let home = home_with_old_sessions();
    let frozen = |arguments: &[&str]| {
        step(&home.json(&[&TIDY, arguments, &["--dry-run"]].concat()), "freeze")["sessions"].clone()
    };
    fs::copy(home.db(), home.path().join("agent.db")).unwrap();
    assert_eq!(frozen(&["--db", "agent.db"]), json!([]));
    assert_eq!(frozen(&["--db", "agent.db", "--freeze-after", "100d"]), json!(["overdue"]));
    home.exits(2, &["sessions", "tidy", "--freeze-after", "2026-07-05"]);
    assert_eq!(home.json(&["sessions", "freeze", "--dry-run"])["sessions"], json!(["overdue", "due"]));
    home.write("config.yaml", "sessions: {retention_days: 30}");
    assert_eq!(frozen(&[]), json!(["overdue", "due", "recent"]));
    home.write("config.yaml", "sessions: {auto_prune: false}");
    assert_eq!(frozen(&[]), json!([]));
}

#[test]
fn beside_a_holder_the_file_shrinks_once_it_has_had_a_rewrite() {
    for mode in ["wal", "delete"] {
        let home = Home::with_conversations(&["one"]);
        home.json(&["sessions", "set-journal-mode", mode]);
        home.copy_transcript("one", 3);
        let holder = home.hold();
        let report = home.json(&TIDY);
        assert_eq!(
            (&step(&report, "dedupe")["rows"], &step(&report, "shrink")["outcome"]),
            (&json!(122), &json!("left_out"))
        );
        assert!(home.run(&["sessions", "stats"]).stdout.contains("rewritten once"));
        // Only the pages of the last small commit may be left in the WAL.
        assert!(home.path().join("state.db-wal").metadata().map_or(0, |wal| wal.len()) < 50_000);
        drop(holder);

        home.json(&TIDY);
        home.copy_transcript("one", 6);
        let (_holder, bloated) = (home.hold(), home.db().metadata().unwrap().len());
        assert_eq!(step(&home.json(&TIDY), "dedupe")["rows"], 6 * 61);
        assert!(home.db().metadata().unwrap().len() < bloated / 2, "{mode}");
        home.run(&["sessions", "check"]);
    }
}

#[test]
fn a_later_run_reads_only_the_sessions_that_have_grown() {
    let home = Home::with_conversations(&["still", "busy"]);
    home.json(&TIDY);
    home.zero_pages_with("still result7 line 200\n", true);
    home.copy_transcript("busy", 2);
    let _holder = home.hold();
    assert_eq!(step(&home.json(&TIDY), "dedupe")["rows"], 61);
}

#[test]
fn it_waits_for_a_turn_to_end() {
    let home = Home::with_conversations(&["chat"]);
    home.copy_transcript("chat", 2);
    let lease = "INSERT INTO session_turn_leases VALUES ('chat', 'another machine', 0, unixepoch() + 2)";
    home.sql().execute_batch(lease).unwrap();
    let _holder = home.hold();
    assert_eq!(step(&home.json(&TIDY), "dedupe")["rows"], 61);
}

#[test]
fn it_removes_only_its_own_unchanged_backups_and_none_while_the_store_has_lost_much() {
    let home = Home::with_conversations(&["one", "two", "three"]);
    let run = || home.json(&WITH_BACKUP);
    let [first, changed] = [run(), run()].map(|report| new_backup(&report));
    let lookalike = first.with_file_name(first.file_name().unwrap().to_str().unwrap().replace(".db", "-9.db"));
    fs::copy(&first, &lookalike).unwrap();
    File::options().write(true).open(&changed).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let (third, fourth) = (new_backup(&run()), new_backup(&run()));
    assert_eq!(
        [&first, &changed, &lookalike, &third, &fourth].map(|file| file.exists()),
        [false, true, true, true, true]
    );

    home.json(&["sessions", "delete", "one", "two"]);
    let [fifth, sixth, seventh] = [run(), run(), run()];
    assert!(step(&seventh, "backup")["warnings"][0].as_str().unwrap().contains("has lost much"));
    let files = [third, fourth, new_backup(&fifth), new_backup(&sixth), new_backup(&seventh)];
    assert_eq!(files.map(|file| file.exists()), [true, true, false, true, true]);
}

const KEEPING_ONE: [&str; 6] = ["sessions", "tidy", "--backup-to", "backups", "--keep", "1"];

fn freeze(home: &Home, sessions: &[&str]) {
    sessions.iter().for_each(|session| home.end_days_ago(session, 1));
    home.json(&[&["sessions", "freeze"], sessions].concat());
}

#[test]
fn many_frozen_sessions_hide_no_loss_of_the_others_and_growing_again_does_not_undo_it() {
    let home = Home::with_conversations(&["a", "b", "c", "d", "recent"]);
    freeze(&home, &["a", "b", "c", "d"]);
    let good = new_backup(&home.json(&WITH_BACKUP));
    home.sql().execute_batch("DELETE FROM messages").unwrap();
    home.json(&WITH_BACKUP);
    home.add_session("new", &conversation("new"));
    let report = home.json(&WITH_BACKUP);
    assert!(good.exists() && step(&report, "backup")["warnings"][0].as_str().unwrap().contains("has lost much"));
}

#[test]
fn the_backups_of_a_store_that_was_replaced_by_a_new_one_stay() {
    let home = Home::with_conversations(&["old", "recent"]);
    freeze(&home, &["old"]);
    let good = new_backup(&home.json(&KEEPING_ONE));
    fs::remove_file(home.db()).unwrap();
    ["new", "newer"].iter().for_each(|name| home.add_session(name, &conversation(name)));
    let report = home.json(&KEEPING_ONE);
    assert!(good.exists() && step(&report, "backup")["warnings"][0].as_str().unwrap().contains("another store"));
}

#[test]
fn neither_freezing_nor_thawing_counts_as_a_loss_and_thawed_copies_are_removed() {
    let home = Home::with_conversations(&["one"]);
    let mut earlier = new_backup(&home.json(&KEEPING_ONE));
    home.copy_transcript("one", 3);
    freeze(&home, &["one"]);
    for removed_rows in [0, 122] {
        let report = home.json(&KEEPING_ONE);
        assert!(!earlier.exists(), "{report}");
        assert_eq!(step(&report, "dedupe")["rows"], removed_rows);
        earlier = new_backup(&report);
        home.json(&["sessions", "thaw", "--all"]);
    }
}

#[test]
fn a_cloned_profile_leaves_the_originals_backups_and_is_told_to_move_its_cold_file_away() {
    let home = Home::with_conversations(&["old", "one"]);
    freeze(&home, &["old"]);
    let original = new_backup(&home.json(&KEEPING_ONE));
    let clone = home.path().join("profiles/work");
    fs::create_dir_all(&clone).unwrap();
    let other = Home::with_conversations(&["a", "b"]);
    other.end_days_ago("a", 1);
    fs::copy(other.db(), clone.join("state.db")).unwrap();
    for file in ["state.db.tidy.json", "state.db.cold"] {
        fs::copy(home.path().join(file), clone.join(file)).unwrap();
    }
    let report = home.json(&[&["-p", "work"], &KEEPING_ONE[..]].concat());
    assert!(original.exists() && step(&report, "backup")["warnings"] == json!([]));
    let refusal = home.refuses(&["-p", "work", "--yes", "sessions", "freeze", "a"], "is that of another store").stderr;
    assert!(refusal.contains("move it away") && refusal.contains("--accept-cold-file -p work`"), "{refusal}");
    assert!(home.run(&["-p", "work", "sessions", "export", "-"]).stderr.contains("is that of another store"));
}

#[test]
fn an_erase_names_the_backups_that_tidy_made() {
    let home = Home::with_conversations(&["one"]);
    let backup = new_backup(&home.json(&["sessions", "tidy", "--backup-to", "elsewhere"]));
    let notes = home.run(&["--yes", "sessions", "delete", "one", "--erase"]).stderr;
    assert!(notes.contains(backup.to_str().unwrap()), "{notes}");
}

#[test]
fn a_failed_backup_ends_the_run_keeps_the_older_ones_and_shows_in_stats() {
    let home = Home::with_conversations(&["one", "old"]);
    home.end_days_ago("old", 200);
    let keep_one = [&WITH_BACKUP[..5], &["1"]].concat();
    home.json(&keep_one);
    let with_cold_file = new_backup(&home.json(&keep_one));
    fs::remove_file(home.path().join("state.db.cold")).unwrap();
    home.copy_transcript("one", 2);
    let (report, stderr) = home.json_of_failure(&keep_one);
    assert!(report["steps"].as_array().unwrap().len() == 1 && stderr.contains("the older ones stay"), "{stderr}");
    assert!(with_cold_file.exists() && home.scalar::<i64>("SELECT count(*) FROM messages") == 3 * 61);
    assert!(home.run(&["sessions", "stats"]).stdout.contains("failed: the new backup is incomplete"));
}

#[test]
fn it_clears_its_own_undo_files_after_a_week_and_no_others() {
    let home = Home::with_conversations(&["one"]);
    home.copy_transcript("one", 2);
    home.json(&["sessions", "dedupe"]);
    home.copy_transcript("one", 2);
    home.json(&TIDY);
    let undo_files = || Vec::from_iter(files_in(home.path()).into_keys().filter(|name| name.ends_with(".undo")));
    let age_by = |days: u64| {
        for name in undo_files() {
            let file = File::options().write(true).open(home.path().join(name)).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
        }
        home.json(&TIDY);
        undo_files()
    };
    assert_eq!(age_by(6).len(), 2);
    assert!(matches!(&age_by(8)[..], [left] if !left.contains("tidy")));
}

#[test]
fn a_second_run_at_the_same_time_is_refused() {
    let home = Home::with_conversations(&["one"]);
    home.copy_transcript("one", 2);
    let writer = home.sql();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let first = home.command(&["--yes", "sessions", "tidy"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    while !home.path().join("state.db.tidy.json").exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    home.refuses(&["--yes", "sessions", "tidy"], "another tidy is running");
    assert!(home.run(&["sessions", "stats", "--quick"]).stdout.contains("still running"));
    writer.execute_batch("COMMIT").unwrap();
    assert!(first.wait_with_output().unwrap().status.success());
}

#[test]
fn one_profiles_failure_does_not_stop_the_others() {
    let home = Home::with_conversations(&["one"]);
    for profile in ["broken", "work"] {
        fs::create_dir_all(home.path().join("profiles").join(profile)).unwrap();
    }
    home.add_session("two", &conversation("two"));
    home.copy_transcript("two", 2);
    fs::copy(home.db(), home.path().join("profiles/work/state.db")).unwrap();
    home.write("profiles/broken/state.db", [7; 8192]);
    let (reports, stderr) = home.json_of_failure(&[&WITH_BACKUP[..], &["--all-profiles"]].concat());
    let done =
        reports.as_array().unwrap().iter().map(|report| json!([report["profile"], step(report, "dedupe")["rows"]]));
    assert_eq!(Value::from_iter(done), json!([["default", 61], ["work", 61]]));
    assert!(stderr.contains("it failed for: broken") && stderr.contains("sessions recover"), "{stderr}");
    assert_eq!(files_in(&home.path().join("backups")).len(), 2);
}

#[test]
fn version_1_of_its_log_is_read() {
    let home = Home::with_conversations(&["one"]);
    home.write("state.db.tidy.json", include_str!("../../fixtures/tidy-v1.json"));
    let last = home.json(&["sessions", "stats", "--quick"])["last_tidy"].take();
    assert_eq!((&last["started_at"], &last["bytes_freed"]), (&json!(1798000000.5), &json!(4096)));
    home.write("state.db.tidy.json", r#"{"v": 2}"#);
    home.refuses(&["--yes", "sessions", "tidy"], "has version 2");
}
