//! `plugin`, `rpc` and `mcp`, and the library's example.

mod mcp;
mod plugin;
mod rpc;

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

mod example {
    include!("../../../../secateur/examples/prune.rs");

    #[test]
    fn runs() {
        main().unwrap();
    }
}
