//! What the official client never sends. The tools themselves are tested with that client.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::serve;
use crate::support::Home;

#[test]
fn a_missing_store_is_named_and_an_input_that_ends_at_once_is_no_failure() {
    let home = Home::new();
    home.refuses(&["mcp"], "there is no such store");
    home.store();
    assert!(serve(&home, "mcp", b"").is_empty());
}

#[test]
fn malformed_unknown_and_oversized_requests_get_errors_and_the_server_lives_on() {
    let home = Home::new();
    home.add_session("s", &[]);
    let mut server =
        home.command(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut input, mut output) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
    let mut ask = move |line: String| -> Value {
        writeln!(input, "{line}").unwrap();
        serde_json::from_str(&output.next().unwrap().unwrap()).unwrap()
    };
    let request = |method, params| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    assert_eq!(ask(request("initialize", hello))["result"]["serverInfo"]["name"], "secateur");

    let oversized = json!({"name": "search", "arguments": {"query": "x".repeat(17 << 20)}});
    for line in [
        "hello".to_owned(),
        r#"{"jsonrpc": "2.0", "id": 1, "method": "\ud800"}"#.to_owned(),
        r#"{"jsonrpc": "2.0", "id": 1}"#.to_owned(),
        request("nonsense", json!({})),
        request("tools/call", json!({"name": "delete"})),
        request("tools/call", oversized),
    ] {
        assert!(ask(line)["error"]["code"].is_i64());
    }
    let listed = ask(request("tools/call", json!({"name": "list"})));
    assert_eq!(listed["result"]["structuredContent"]["sessions"][0]["id"], "s");
    drop(ask);
    assert!(server.wait().unwrap().success());
}
