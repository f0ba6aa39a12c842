//! `plugin`, `rpc` and `mcp`, and the library's example.

mod mcp;
mod plugin;
mod rpc;
mod rpc_v1;

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::support::Home;

/// Feeds a server all of its input, requires that it ends well, and returns the lines that it printed.
fn serve(home: &Home, server: &str, input: &[u8]) -> Vec<String> {
    let mut child = home.command(&[server]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input).unwrap());
        child.wait_with_output().unwrap()
    });
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

fn parsed(lines: &[String]) -> Vec<Value> {
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
#[ignore = "slow; `.ci/run` runs it"]
fn an_endless_input_is_refused_within_a_gigabyte_of_memory() {
    let home = Home::new();
    home.store();
    std::os::unix::fs::symlink("/dev/zero", home.path().join("config.yaml")).unwrap();
    let message = format!(r#"{{"role": "user", "content": "{}"}}"#, "x".repeat(20_000));
    for (script, words) in [
        ("\"$0\" rpc < /dev/zero", "has not ended"),
        ("\"$0\" mcp < /dev/zero", "has not ended"),
        ("\"$0\" context replay /dev/zero", "longer than"),
        ("yes \"$1\" | \"$0\" context replay /dev/stdin", "more than 256 MiB"),
        ("\"$0\" config get context.engine", "larger than 16 MiB"),
    ] {
        let mut shell = std::process::Command::new("sh");
        shell.args([
            "-c",
            &format!("{}; {script}", crate::support::memory_cap(1_000_000)),
            env!("CARGO_BIN_EXE_secateur"),
            &message,
        ]);
        let output = shell.env("HERMES_HOME", home.path()).env("HOME", home.path()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(words) && said.contains("hint:"), "{script}: {said}");
    }
}

#[test]
fn rpc_and_replay_create_a_store_in_the_configured_journal_mode() {
    let open = br#"{"jsonrpc": "2.0", "id": 1, "method": "open", "params": {"create": true}}"#;
    for by_rpc in [true, false] {
        let home = Home::new();
        home.write("config.yaml", "database:\n  journal_mode: delete\n");
        home.write("run.jsonl", r#"{"role": "user", "content": "hi"}"#);
        match by_rpc {
            true => drop(serve(&home, "rpc", open)),
            false => drop(home.run(&["--db", "state.db", "context", "replay", "run.jsonl"])),
        }
        assert_eq!(home.scalar::<String>("PRAGMA journal_mode"), "delete");
    }
}

#[test]
fn a_chart_never_replaces_a_store() {
    let home = Home::new();
    home.add_session("s", &[]);
    home.write("run.jsonl", r#"{"role": "user", "content": "hi"}"#);
    std::os::unix::fs::symlink(home.db(), home.path().join("link.svg")).unwrap();
    home.exits(1, &["context", "replay", "run.jsonl", "--plot", "link.svg"]);
    home.exits(1, &["--db", "new.svg", "context", "replay", "run.jsonl", "--plot", "new.svg"]);
    assert_eq!(home.scalar::<u32>("SELECT count(*) FROM sessions"), 1);
}

mod example {
    include!("../../../../secateur/examples/prune.rs");

    #[test]
    fn runs() {
        main().unwrap();
    }
}
