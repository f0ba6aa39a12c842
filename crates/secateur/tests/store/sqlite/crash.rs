//! What a killed writer leaves behind.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use secateur::{Message, ReadOnlyStore, Store};

use super::Scratch;
use crate::support::*;

/// Set in the child process, which runs the same test as the writer to be killed.
const STORE_TO_WRITE: &str = "SECATEUR_TEST_WRITER";
const TEST: &str = "sqlite::crash::an_acknowledged_append_survives_a_kill_and_no_prune_is_half_written";

fn message(at: usize) -> Message {
    rounds(at / 2..at / 2 + 1, 9000).swap_remove(at % 2)
}

fn write_until_killed(path: std::ffi::OsString) -> ! {
    let mut store = Store::open(path).unwrap();
    let mut session = store.session(SESSION).unwrap();
    loop {
        session.append(&mut store, &message(session.messages().len())).unwrap();
        println!("\nacknowledged {}", session.messages().len());
        session.prune(&mut store, &eager(), None).unwrap();
    }
}

/// Returns the length of the transcript at the writer's last acknowledgement.
fn kill_a_writer(scratch: &Scratch, microseconds: u64) -> usize {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([TEST, "--exact", "--nocapture"]).env(STORE_TO_WRITE, scratch.engine.path()).stdout(Stdio::piped());
    let mut writer = command.spawn().unwrap();
    let lines = BufReader::new(writer.stdout.take().unwrap()).lines();
    let mut lengths = lines.filter_map(|line| line.unwrap().strip_prefix("acknowledged ")?.parse().ok());
    let fifth = lengths.nth(4).unwrap();
    std::thread::sleep(std::time::Duration::from_micros(microseconds));
    writer.kill().unwrap();
    writer.wait().unwrap();
    lengths.last().unwrap_or(fifth)
}

#[test]
fn an_acknowledged_append_survives_a_kill_and_no_prune_is_half_written() {
    if let Some(path) = std::env::var_os(STORE_TO_WRITE) {
        write_until_killed(path);
    }
    for journal_mode in ["wal", "delete"] {
        let mut scratch = Scratch::with(&[]);
        // No connection of ours may stay open, or the next one would have nothing to recover.
        let elsewhere = Scratch::with(&[]);
        scratch.store = elsewhere.other();
        scratch.execute(&format!("PRAGMA journal_mode = {journal_mode}"));
        for microseconds in (0..12).map(|step| step * 370) {
            let acknowledged = kill_a_writer(&scratch, microseconds);
            let live = ReadOnlyStore::open(scratch.engine.path()).unwrap().messages(SESSION).unwrap();
            assert!((acknowledged..=acknowledged + 1).contains(&live.len()), "{} of {acknowledged}", live.len());
            assert_eq!(scratch.rows(), live.len() + stub_positions(&live).len());
        }
        scratch.store = scratch.other();
        assert!(scratch.store.restore(SESSION, None).unwrap().restored > 0);
        assert!(scratch.live().iter().enumerate().all(|(at, stored)| *stored == message(at)));
        assert_eq!(scratch.column::<String>("PRAGMA journal_mode"), [journal_mode]);
        scratch.assert_sound();
    }
}
