//! How every command behaves as a process: in a closed pipe, and with an endless file.

use std::os::unix::fs::symlink;
use std::process::Stdio;
use std::{fs, io};

use super::stock::*;
use super::{SMALL_JOB, copy_of, words};

fn closed_pipe() -> Stdio {
    io::pipe().unwrap().1.into()
}

#[test]
fn a_closed_pipe_changes_neither_the_exit_status_nor_the_work() {
    let stock = stocked();
    stock.write("bad.jsonl", "{\"bad\n");
    stock.sql().execute_batch("UPDATE sessions SET model_config = '{' WHERE id = 'open'").unwrap();
    let failing = ["sessions check", "--json sessions repair", "sessions import bad.jsonl", "sessions show nobody"];
    let sound = ["sessions list", "sessions export -", "sessions dedupe", "sessions delete ended", "completions bash"];
    let confirmed = failing.map(|it| (1, it)).into_iter().chain(sound.map(|it| (0, it)));
    let confirmed = confirmed.map(|(status, command)| (status, format!("--yes {command}")));
    for (status, command) in confirmed.chain([(1, "sessions dedupe".into()), (1, "sessions delete ended".into())]) {
        let (heard, unheard) = (copy_of(&stock), copy_of(&stock));
        heard.exits(status, &words(&command));
        let ended = unheard.command(&words(&command)).stdout(closed_pipe()).stderr(closed_pipe()).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{command}");
        assert_eq!(scan(&unheard, "SELECT id FROM messages"), scan(&heard, "SELECT id FROM messages"), "{command}");
    }
}

#[test]
fn an_endless_file_is_refused_within_the_memory_cap() {
    let stock = stocked();
    let cases = [
        ("chat.jsonl", "sessions import chat.jsonl"),
        ("chat.jsonl", "context replay chat.jsonl"),
        (UNDO, "sessions undo dedupe.undo"),
        ("state.db", "sessions stats"),
        ("state.db", "sessions check"),
        (COLD, "sessions thaw --all"),
        (COLD, "sessions check"),
        (COLD, "sessions freeze ended"),
        ("config.yaml", "config get sessions"),
        ("config.yaml", "plugin enable"),
        ("active_profile", "sessions list"),
    ];
    for (file, command) in cases {
        let home = copy_of(&stock);
        symlink("/dev/zero", home.path().join("endless")).unwrap();
        fs::rename(home.path().join("endless"), home.path().join(file)).unwrap();
        assert!(!SMALL_JOB.run(&home, &words(command)).ok, "{file}: {command}");
    }
}
