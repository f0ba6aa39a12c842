//! `sessions restore`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::{conversation, files_in};
use crate::support::Home;

fn export(home: &Home) -> String {
    home.run(&["sessions", "export", "-"]).stdout
}

#[test]
fn a_backup_goes_back_with_its_cold_file_and_the_restore_can_itself_be_taken_back() {
    let home = Home::with_conversations(&["one", "old"]);
    home.end_days_ago("old", 1);
    home.json(&["sessions", "freeze", "old"]);
    home.json(&["sessions", "backup", "backup.db"]);
    let earlier = export(&home);
    home.add_session("new", &conversation("new"));
    home.end_days_ago("new", 1);
    home.json(&["sessions", "freeze", "new"]);
    home.json(&["sessions", "set-journal-mode", "delete"]);
    let (later, inode) = (export(&home), home.db().metadata().unwrap().ino());

    let before = files_in(home.path());
    home.run(&["sessions", "restore", "backup.db", "--dry-run"]);
    home.refuses(&["sessions", "restore", "backup.db"], "needs your confirmation");
    assert!(files_in(home.path()) == before);

    let report = home.json(&["sessions", "restore", "backup.db"]);
    assert_eq!(
        (&report["sessions"], &report["rows"], &report["frozen_sessions"]),
        (&json!(["one"]), &json!(61), &json!(1))
    );
    assert_eq!((export(&home), home.db().metadata().unwrap().ino()), (earlier, inode));
    assert_eq!(home.scalar::<String>("PRAGMA journal_mode"), "delete");
    home.run(&["sessions", "check"]);

    home.json(&["sessions", "restore", report["replaced"].as_str().unwrap()]);
    assert_eq!(export(&home), later);
    home.run(&["sessions", "check"]);
}

#[test]
fn a_missing_store_is_created_and_a_stranded_wal_is_kept_but_not_replayed() {
    let home = Home::with_conversations(&["one"]);
    fs::create_dir(home.path().join("backups")).unwrap();
    home.json(&["sessions", "backup", "backups"]);
    let expected = export(&home);
    fs::remove_file(home.db()).unwrap();
    home.write("state.db-wal", "the newest messages");
    let report = home.json(&["sessions", "restore", "backups"]);
    assert_eq!(export(&home), expected);
    assert_eq!(fs::read(format!("{}-wal", report["replaced"].as_str().unwrap())).unwrap(), b"the newest messages");
}

#[test]
fn a_restore_that_leaves_a_frozen_session_missing_or_damaged_fails() {
    let home = Home::with_conversations(&["first", "second"]);
    ["first", "second"].iter().for_each(|session| home.end_days_ago(session, 1));
    home.json(&["sessions", "freeze", "first"]);
    home.json(&["sessions", "backup", "backup.db"]);
    let mut cold = fs::read(home.path().join("backup.db.cold")).unwrap();
    fs::remove_file(home.path().join("backup.db.cold")).unwrap();
    let harmless = home.run(&["sessions", "restore", "backup.db", "--dry-run"]).stderr;
    assert!(!harmless.contains("missing") && !harmless.contains("warning"), "{harmless}");

    home.json(&["sessions", "thaw", "first"]);
    home.json(&["sessions", "freeze", "second"]);
    let (report, _) = home.json_of_failure(&["sessions", "restore", "backup.db"]);
    assert_eq!(report["failures"][0]["session_id"], "first");

    cold[300..316].fill(b'x');
    home.write("backup.db.cold", cold);
    let (_, said) = home.json_of_failure(&["sessions", "restore", "backup.db"]);
    assert!(said.contains("backup.db.cold") && !said.contains("secateur-draft"), "{said}");
}

#[test]
fn a_cold_file_without_its_store_is_replaced_only_when_confirmed() {
    let home = Home::with_conversations(&["old"]);
    home.end_days_ago("old", 1);
    home.json(&["sessions", "backup", "backup.db"]);
    home.json(&["sessions", "freeze", "old"]);
    fs::remove_file(home.db()).unwrap();
    home.refuses(&["sessions", "restore", "backup.db"], "needs your confirmation");
    let report = home.json(&["sessions", "restore", "backup.db"]);
    assert!(report["replaced"].is_null() && report["replaced_cold_file"].is_string(), "{report}");
}

#[test]
fn the_hint_after_a_recovery_names_the_profile_and_another_stores_backup_is_pointed_out() {
    let home = Home::with_conversations(&["one"]);
    fs::create_dir_all(home.path().join("profiles/work")).unwrap();
    fs::copy(Home::with_conversations(&["two"]).db(), home.path().join("profiles/work/state.db")).unwrap();
    for (choice, output) in [(["-p", "work"], "a.db"), (["--source", "profiles/work/state.db"], "b.db")] {
        let hint = home.run(&[&["sessions", "recover", "--output", output], &choice[..]].concat()).stderr;
        assert!(hint.contains(&format!("{output} -p work`")), "{hint}");
    }
    assert!(home.run(&["sessions", "restore", "a.db", "--dry-run"]).stderr.contains("another store"));
    assert!(!home.run(&["sessions", "restore", "a.db", "--dry-run", "-p", "work"]).stderr.contains("another store"));
}

#[test]
fn the_cold_file_that_is_set_aside_is_named() {
    let home = Home::with_conversations(&["old"]);
    home.end_days_ago("old", 1);
    home.json(&["sessions", "backup", "backup.db"]);
    home.json(&["sessions", "freeze", "old"]);
    let printed = home.run(&["sessions", "restore", "backup.db", "--yes"]).stdout;
    let kept = printed.split_once("The frozen sessions that it had are kept in ").unwrap().1.trim_end();
    assert!(kept.ends_with(".cold") && home.path().join(kept).is_file(), "{printed}");
}

#[test]
fn the_stores_cold_file_stays_if_the_backup_came_without_its_own() {
    let home = Home::with_conversations(&["one", "old"]);
    home.end_days_ago("old", 1);
    home.json(&["sessions", "freeze", "old"]);
    home.json(&["sessions", "backup", "backup.db"]);
    fs::remove_file(home.path().join("backup.db.cold")).unwrap();
    assert_eq!(home.json(&["sessions", "restore", "backup.db"])["keeps_cold_file"], true);
    assert!(home.transcript("state.db", "old").contains("build old"));
}

#[test]
fn a_damaged_backup_a_foreign_file_and_a_held_store_are_refused() {
    let home = Home::with_conversations(&["one"]);
    home.json(&["sessions", "backup", "backup.db"]);
    let mut damaged = fs::read(home.path().join("backup.db")).unwrap();
    let middle = damaged.len() / 8192 * 4096;
    damaged[middle..middle + 8192].fill(0);
    home.write("damaged.db", damaged);
    home.write("notes.txt", "not a store");
    let before = fs::read(home.db()).unwrap();
    let restore = |backup| ["--yes", "sessions", "restore", backup];
    home.refuses(&restore("damaged.db"), "damaged.db: the backup is damaged");
    home.refuses(&restore("notes.txt"), "notes.txt: not a Hermes store");
    home.refuses(&restore("state.db"), "not two regular files");
    let _holder = home.hold();
    home.refuses(&restore("backup.db"), "is open in pid");
    assert!(fs::read(home.db()).unwrap() == before);
    assert!(files_in(home.path()).keys().all(|name| !name.contains("replaced")));
}

#[test]
fn a_damaged_store_is_replaced_in_the_configured_journal_mode() {
    let home = Home::with_conversations(&["one"]);
    home.json(&["sessions", "backup", "backup.db"]);
    home.write("config.yaml", "database: {journal_mode: delete}");
    home.zero_page(1);
    home.json(&["sessions", "restore", "backup.db"]);
    assert_eq!(home.scalar::<String>("PRAGMA journal_mode"), "delete");
}
