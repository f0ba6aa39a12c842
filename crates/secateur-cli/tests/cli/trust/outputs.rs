//! No output replaces a file of any store or backup, even with `--force`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::stock::{COLD, UNDO, stocked};
use super::words;
use crate::support::Home;

fn files_of(home: &Home) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(home.path()).unwrap().map(|entry| entry.unwrap().path());
    let is_kept = |path: &PathBuf| !path.to_string_lossy().contains("state.db-");
    paths.filter(is_kept).map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
}

#[test]
fn the_files_of_stores_and_backups_are_refused_under_any_name() {
    let home = stocked();
    home.run(&words("sessions backup nightly.db"));
    home.run(&words("--db other.db sessions import chat.jsonl"));
    rusqlite::Connection::open(home.path().join("kanban.db"))
        .unwrap()
        .execute_batch("CREATE TABLE cards (id)")
        .unwrap();
    home.write("emptied.db", "");
    home.write("emptied.db-wal", "the last commits");
    let targets = [
        "state.db",
        "state.db-wal",
        "state.db-journal",
        COLD,
        UNDO,
        "nightly.db",
        "nightly.db.cold",
        "nightly.db-wal",
        "other.db",
        "other.db-journal",
        "other.db.cold",
        "kanban.db",
        "emptied.db",
        "emptied.db-wal",
    ];
    let mut names = Vec::new();
    for target in targets {
        let (soft, hard) = (format!("soft-{}.svg", names.len()), format!("hard-{}.svg", names.len()));
        symlink(target, home.path().join(&soft)).unwrap();
        names.extend([(target, target.to_owned()), (target, soft)]);
        // A hard link to a file that is not known by its contents cannot be told from any other file.
        if !target.contains("db-") && target != "emptied.db" && home.path().join(target).exists() {
            fs::hard_link(home.path().join(target), home.path().join(&hard)).unwrap();
            names.push((target, hard));
        }
    }
    let before = files_of(&home);
    for (target, name) in &names {
        home.refuses(&["sessions", "export", "--force", name], "nothing was written");
        if name.ends_with(".svg") {
            home.refuses(&["context", "replay", "chat.jsonl", "--plot", name], "nothing was written");
        }
        if *target != "nightly.db" {
            let words = if *target == "emptied.db" { "-wal file" } else { "nothing was written" };
            home.refuses(&["sessions", "backup", "--force", name], words);
        }
    }
    assert!(files_of(&home) == before);
}

#[test]
fn an_earlier_export_and_an_earlier_backup_of_the_same_store_can_be_replaced() {
    let home = stocked();
    for _ in 0..2 {
        home.run(&words("sessions export --force all.jsonl"));
        home.run(&words("sessions backup --force nightly.db"));
    }
    home.run(&words("--db nightly.db sessions check"));
}

/// Hermes 0.19 gives its stores no `application_id`, so only their sessions tell them apart.
#[test]
fn a_backup_does_not_replace_an_unrelated_store_of_hermes_0_19() {
    let (home, other) = (Home::new(), Home::new());
    for (home, session) in [(&home, "ours"), (&other, "theirs")] {
        home.add_session(session, &[]);
        home.sql().execute_batch("PRAGMA application_id = 0").unwrap();
    }
    home.refuses(&["sessions", "backup", "--force", other.db().to_str().unwrap()], "another store");
    assert_eq!(other.scalar::<String>("SELECT id FROM sessions"), "theirs");
    for _ in 0..2 {
        home.run(&words("sessions backup --force nightly.db"));
    }
}
