//! A WAL that is not ours to remove stays as it is.

use std::fs;

use super::stock::{DELETERS, KEEPERS, stocked};
use super::{copy_of, words};
use crate::support::Home;

const WAL: &str = "state.db-wal";
const COMMIT: &str = "REPLACE INTO state_meta VALUES ('beat', random())";

fn every_command() -> impl Iterator<Item = Vec<&'static str>> {
    let commands = KEEPERS.into_iter().chain(DELETERS).chain(["sessions list"]);
    commands.map(|command| [vec!["--yes"], words(command)].concat())
}

/// A home as a killed writer leaves it, with a commit that is only in the WAL.
fn after_a_crash() -> Home {
    let home = stocked();
    let writer = home.sql();
    writer.execute_batch(COMMIT).unwrap();
    copy_of(&home)
}

fn wal_of(home: &Home) -> Option<Vec<u8>> {
    fs::read(home.path().join(WAL)).ok()
}

#[test]
fn the_wal_beside_an_emptied_missing_or_unreadable_store_is_left_alone() {
    let crashed = after_a_crash();
    let (sound, wal) = (fs::read(crashed.db()).unwrap(), wal_of(&crashed));
    let overwritten = [&[7; 4096], &sound[4096..]].concat();
    for store in [Some(&sound[..0]), Some(&sound[..1]), Some(&overwritten), None] {
        let home = copy_of(&crashed);
        match store {
            Some(bytes) => home.write("state.db", bytes),
            None => fs::remove_file(home.db()).unwrap(),
        }
        for command in every_command() {
            home.exits(1, &command);
            assert!(wal_of(&home) == wal && fs::read(home.db()).ok().as_deref() == store, "{command:?}");
        }
    }
}

#[test]
fn the_wal_beside_damaged_pages_is_not_folded_in_by_a_command_that_refuses() {
    let home = after_a_crash();
    let leaf: usize = copy_of(&home).scalar("SELECT pageno FROM dbstat WHERE name = 'messages' AND pagetype = 'leaf'");
    let mut store = fs::read(home.db()).unwrap();
    store[(leaf - 1) * 4096..leaf * 4096].fill(7);
    home.write("state.db", &store);
    let wal = wal_of(&home);
    let commands =
        ["stats", "check", "repair", "optimize", "optimize-storage", "dedupe", "dedupe --online", "freeze --all"];
    for command in commands {
        home.exits(1, &[vec!["--yes", "sessions"], words(command)].concat());
        assert!(wal_of(&home) == wal && fs::read(home.db()).unwrap() == store, "{command}");
    }
}

#[test]
fn a_holder_that_has_lost_its_locks_keeps_its_wal_and_its_later_commits() {
    let home = stocked();
    let holder = home.sql();
    for (number, command) in every_command().enumerate() {
        holder.execute_batch(COMMIT).unwrap();
        // Closing any descriptor of a file drops the process's locks on it.
        ["state.db", "state.db-shm"].iter().for_each(|name| drop(fs::File::open(home.path().join(name)).unwrap()));
        home.command(&command).output().unwrap();
        assert!(wal_of(&home).is_some(), "{command:?}");
        let add = "INSERT INTO sessions (id, source, started_at) VALUES (?1, 'web', 1.7e9)";
        holder.execute(add, [format!("later{number}")]).unwrap();
        assert!(home.run(&words("sessions list --all --limit 99")).stdout.contains(&format!("later{number}")));
    }
}

#[test]
fn a_writer_that_is_alone_folds_in_the_wal_of_a_sound_store() {
    let home = after_a_crash();
    home.json(&words("sessions unarchive ended"));
    assert_eq!(wal_of(&home), None);
    assert_eq!(home.scalar::<u32>("SELECT count(*) FROM state_meta WHERE key = 'beat'"), 1);
}
