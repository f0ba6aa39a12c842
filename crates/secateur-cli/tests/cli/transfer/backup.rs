use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use secateur::Message;

use super::{dump_without, mode_of};
use crate::support::{Home, tool_rounds};

#[test]
fn a_backup_is_a_compact_store_whose_frozen_sessions_thaw() {
    let (home, elsewhere) = (Home::with_family(), Home::new());
    let before = home.dump();
    home.json(&["sessions", "freeze", "--all", "--online"]);
    let report = home.json(&["sessions", "backup", elsewhere.path().to_str().unwrap()]);
    let size = |path| fs::metadata(path).unwrap().len();
    assert_eq!(report["bytes"], size(elsewhere.db()) + size(elsewhere.cold()));
    assert!(size(elsewhere.db()) < size(home.db()));
    assert_eq!(fs::read_dir(elsewhere.path()).unwrap().count(), 2);
    assert_eq!([mode_of(&elsewhere.db()), mode_of(&elsewhere.cold())], [0o600; 2]);
    let settings = "SELECT application_id || journal_mode FROM pragma_application_id, pragma_journal_mode";
    assert_eq!(elsewhere.scalar::<String>(settings), home.scalar::<String>(settings));
    elsewhere.json(&["sessions", "thaw", "--all"]);
    assert_eq!(elsewhere.dump(), before);
}

#[test]
fn force_replaces_all_files_of_the_earlier_backup() {
    let home = Home::with_family();
    home.write("copy.db.cold", "of an earlier backup");
    home.refuses(&["sessions", "backup", "copy.db"], "copy.db.cold exists");
    home.write("copy.db", "old");
    home.write("copy.db-wal", "old");
    home.json(&["sessions", "backup", "copy.db", "--force"]);
    assert_eq!(home.other_files(), ["copy.db"]);
    assert_eq!(dump_without(&home.path().join("copy.db"), &[]), home.dump());
}

#[test]
fn a_backup_beside_a_writer_is_of_one_moment() {
    let (home, copy, is_done) = (Home::new(), Home::new(), AtomicBool::new(false));
    home.add_session("busy", &tool_rounds(100, 5000));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut store = home.store();
            while !is_done.load(Ordering::Relaxed) {
                store.append("busy", &Message::new("user", "more")).unwrap();
            }
        });
        let status = home.command(&["sessions", "backup", copy.db().to_str().unwrap()]).output().unwrap().status;
        is_done.store(true, Ordering::Relaxed);
        assert!(status.success());
    });
    assert!(copy.scalar::<bool>("SELECT message_count = (SELECT count(*) FROM messages) FROM sessions"));
    copy.assert_sound();
}

#[test]
fn a_copy_that_fails_its_check_is_not_kept() {
    let home = Home::with_family();
    home.alter("UPDATE messages_fts_data SET block = zeroblob(length(block)) WHERE id > 10");
    home.refuses(&["sessions", "backup", "copy.db"], "copy.db was not written");
    assert_eq!(home.other_files(), [""; 0]);
}

#[test]
fn another_programs_file_is_named_as_such_and_untouched() {
    let home = Home::new();
    home.alter("CREATE TABLE checkpoints (id)");
    home.write("chat", r#"{"role": "user", "content": "hi"}"#);
    let before = fs::read(home.db()).unwrap();
    for [command, argument] in
        [["freeze", "--all"], ["thaw", "--all"], ["export", "out"], ["import", "chat"], ["backup", "out"]]
    {
        home.refuses(&["sessions", command, argument, "--yes"], "not a Hermes store");
    }
    assert!(fs::read(home.db()).unwrap() == before && home.other_files() == ["chat"]);
}
