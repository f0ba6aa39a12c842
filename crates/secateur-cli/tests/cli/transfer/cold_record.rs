//! The store knows its cold file.

use std::fs;

use serde_json::json;

use crate::support::Home;

/// `one` and `two` are frozen, and `nightly.db` is a backup. Returns the cold file from before `two` went.
fn frozen_twice() -> (Home, Vec<u8>) {
    let home = Home::with_family();
    home.json(&["sessions", "freeze", "one"]);
    let older = fs::read(home.cold()).unwrap();
    home.json(&["sessions", "freeze", "two"]);
    home.json(&["sessions", "backup", "nightly.db"]);
    (home, older)
}

#[test]
fn a_missing_older_or_foreign_cold_file_is_a_finding_and_costs_no_copy() {
    let foreign = fs::read(frozen_twice().0.cold()).unwrap();
    for (case, words) in [("missing", "is missing"), ("older", "lacks 1 of"), ("foreign", "another store")] {
        let (home, older) = frozen_twice();
        match case {
            "missing" => fs::remove_file(home.cold()).unwrap(),
            _ => fs::write(home.cold(), if case == "older" { &older } else { &foreign }).unwrap(),
        }
        let backup = fs::read(home.path().join("nightly.db.cold")).unwrap();
        let findings = home.failing_json(&["sessions", "check"])["findings"].to_string();
        assert!(findings.contains(words), "{findings}");
        home.refuses(&["sessions", "backup", "--force", "nightly.db"], "last copy");
        home.refuses(&["sessions", "freeze", "first", "--yes"], "nothing was frozen");
        home.refuses(&["sessions", "export", "all.jsonl"], "frozen sessions");
        home.refuses(&["sessions", "backup", "other.db"], "frozen sessions");
        assert_eq!(fs::read(home.path().join("nightly.db.cold")).unwrap(), backup);

        fs::write(home.cold(), backup).unwrap();
        home.run(&["sessions", "check"]);
    }
}

#[test]
fn an_older_file_that_lacks_nothing_is_a_finding_too() {
    let (home, _) = frozen_twice();
    home.json(&["sessions", "delete", "one"]);
    fs::copy(home.path().join("nightly.db.cold"), home.cold()).unwrap();
    assert!(home.failing_json(&["sessions", "check"]).to_string().contains("older than the store"));
    home.json(&["sessions", "repair", "--accept-cold-file"]);
}

#[test]
fn a_thaw_from_an_older_file_warns_that_it_may_bring_back_a_deleted_session() {
    let (home, _) = frozen_twice();
    home.json(&["sessions", "delete", "one"]);
    fs::copy(home.path().join("nightly.db.cold"), home.cold()).unwrap();
    assert!(home.run(&["sessions", "thaw", "--all", "--dry-run"]).stderr.contains("thawed or deleted since"));
}

#[test]
fn accepting_a_cold_file_gives_up_only_the_sessions_that_were_confirmed() {
    let (home, older) = frozen_twice();
    fs::write(home.cold(), older).unwrap();
    let confirmed = home.store().missing_frozen_sessions().unwrap();
    assert_eq!(confirmed, ["two"]);
    fs::remove_file(home.cold()).unwrap();
    assert_eq!(home.store().accept_cold_file(&confirmed).unwrap_err().kind(), secateur::ErrorKind::Stale);
    assert_eq!(home.store().missing_frozen_sessions().unwrap(), ["one", "two"]);
}

#[test]
fn a_loss_can_be_accepted() {
    let (home, _) = frozen_twice();
    fs::remove_file(home.cold()).unwrap();
    home.refuses(&["sessions", "show", "one"], "is missing");
    home.refuses(&["sessions", "repair", "--accept-cold-file"], "confirmation");
    let notes = home.run(&["sessions", "repair", "--accept-cold-file", "--yes"]).stderr;
    assert!(notes.contains("gave up the frozen session two"), "{notes}");
    home.json(&["sessions", "freeze", "first"]);
    home.run(&["sessions", "check"]);
}

#[test]
fn a_backup_is_replaced_after_sessions_were_thawed_or_deleted() {
    let (home, _) = frozen_twice();
    home.json(&["sessions", "thaw", "one"]);
    home.json(&["sessions", "delete", "two"]);
    home.json(&["sessions", "backup", "--force", "nightly.db"]);
    assert_eq!(home.other_files(), ["nightly.db"]);
}

#[test]
fn an_older_store_does_not_replace_a_backup_with_sessions_that_it_never_knew() {
    let home = Home::with_family();
    home.json(&["sessions", "backup", "old.db"]);
    home.add_ended("newer", &[]);
    home.json(&["sessions", "freeze", "newer"]);
    home.json(&["sessions", "backup", "nightly.db"]);
    home.put_back("old.db");
    home.run(&["sessions", "check"]);
    fs::remove_file(home.cold()).unwrap();
    home.refuses(&["sessions", "backup", "--force", "nightly.db"], "\"newer\"");
}

#[test]
fn a_store_of_the_first_release_gains_the_record_with_any_command_that_writes() {
    let home = Home::with_family();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cold-v1.cold"), home.cold()).unwrap();
    home.run(&["sessions", "check"]);
    home.json(&["sessions", "optimize"]);
    home.run(&["sessions", "check"]);
    fs::remove_file(home.cold()).unwrap();
    assert!(home.failing_json(&["sessions", "check"]).to_string().contains("odd"));
}

#[test]
fn the_cold_files_size_follows_its_contents() {
    let sizes = [true, false].map(|at_once| {
        let home = Home::new();
        drop(home.store());
        home.alter(
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 230)
             INSERT INTO sessions (id, source, started_at, ended_at) SELECT 's' || i, iif(i > 200, 'cli', 'cron'), 1.7e9, 1.7e9 FROM n",
        );
        home.json(&["sessions", "freeze", "--source", "cron"]);
        for number in (201..=230).filter(|_| !at_once) {
            home.json(&["sessions", "freeze", "--online", &format!("s{number}")]);
        }
        home.json(&["sessions", "freeze", "--all"]);
        assert_eq!(home.json(&["sessions", "stats", "--quick"])["frozen_sessions"], json!(230));
        fs::metadata(home.cold()).unwrap().len()
    });
    assert!(sizes[1] * 100 < sizes[0] * 140, "{sizes:?}");
}

#[test]
fn a_spilled_result_comes_back_after_hermes_has_swept_it() {
    let home = Home::new();
    let pointer = "saved to /home/u/.hermes/cache/spillover/call_1.txt, not spillover/.. or spillover/gone.txt";
    home.add_ended("s", &[secateur::Message::tool_result("call_1", pointer)]);
    fs::create_dir_all(home.path().join("cache/spillover")).unwrap();
    home.write("cache/spillover/call_1.txt", "the whole output");
    home.json(&["sessions", "freeze", "s"]);
    fs::remove_dir_all(home.path().join("cache")).unwrap();
    home.run(&["sessions", "show", "s"]);
    home.json(&["sessions", "thaw", "s"]);
    assert_eq!(home.read("cache/spillover/call_1.txt"), "the whole output");
}
