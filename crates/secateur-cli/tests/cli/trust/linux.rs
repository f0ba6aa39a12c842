//! How every command behaves as a process, where the test needs Linux: its devices, `/proc`, file names and limits.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::stock::*;
use super::{SMALL_JOB, copy_files, words};

#[test]
fn a_result_that_cannot_be_printed_is_a_failure() {
    let home = stocked();
    for command in ["sessions list", "sessions export -", "--json sessions stats"] {
        let full = fs::File::create("/dev/full").unwrap();
        assert_eq!(home.command(&words(command)).stdout(full).output().unwrap().status.code(), Some(1), "{command}");
    }
}

#[test]
fn json_is_printed_for_paths_that_are_not_utf8() {
    let stock = stocked();
    let more = ["sessions freeze --all --dry-run", "sessions thaw --all --dry-run", "sessions dedupe --all-profiles"];
    let setup = ["config path", "config set sessions.retention_days 9", "config unset sessions.auto_prune"];
    let plugin = ["plugin enable", "plugin status", "plugin disable"];
    for command in KEEPERS.into_iter().chain(DELETERS).chain(more).chain(setup).chain(plugin) {
        let outer = tempfile::tempdir().unwrap();
        let folder = outer.path().join(OsStr::from_bytes(b"caf\xe9"));
        fs::create_dir_all(folder.join("sessions")).unwrap();
        fs::write(folder.join("sessions/ended.jsonl"), "{}").unwrap();
        copy_files(stock.path(), &folder);
        let is_path =
            |word: &str| word == "out" || [".db", ".html", ".undo", ".jsonl"].iter().any(|it| word.ends_with(it));
        let arguments = words(command).into_iter().map(|it| if is_path(it) { folder.join(it) } else { it.into() });
        let output = stock.command(&["--json", "--yes"]).args(arguments).env("HERMES_HOME", &folder).output().unwrap();
        let is_json = serde_json::from_slice::<Value>(&output.stdout).is_ok();
        assert!(output.status.success() && is_json, "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn a_hangup_does_not_stop_a_run_under_nohup() {
    const CATCHES_SIGTERM: u64 = 1 << 14;
    let home = stocked();
    let writer = home.sql();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut nohup = Command::new("nohup");
    nohup.arg(env!("CARGO_BIN_EXE_secateur")).args(words("--db state.db sessions import chat.jsonl"));
    nohup.current_dir(home.path()).env("HOME", home.path()).env("HERMES_HOME", home.path());
    let mut run = nohup.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let status_file = format!("/proc/{}/status", run.id());
    let signals = |kind: &str| {
        let status = fs::read_to_string(&status_file).unwrap();
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix(kind)).unwrap().trim(), 16).unwrap()
    };
    while signals("SigCgt:") & CATCHES_SIGTERM == 0 {
        assert_eq!(run.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(Command::new("sh").args(["-c", &format!("kill -HUP {}", run.id())]).status().unwrap().success());
    assert_eq!(signals("SigIgn:") & 1, 1);
    writer.execute_batch("COMMIT").unwrap();
    assert!(run.wait().unwrap().success());
    assert!(texts(&home).contains("build chat"));
}

#[test]
fn an_endless_stdin_is_refused_within_the_memory_cap() {
    let home = stocked();
    for command in ["rpc", "mcp", "context replay -", "sessions import /dev/stdin", "sessions undo /dev/stdin"] {
        let ended = SMALL_JOB.read_from(&home, &words(command), fs::File::open("/dev/zero").unwrap());
        assert!(!ended.ok, "{command}");
    }
}
