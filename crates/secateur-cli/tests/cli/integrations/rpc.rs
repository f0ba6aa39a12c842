//! The protocol. Each method's behaviour is tested through the Python client.

use secateur::Message;
use serde_json::{Value, json};

use super::{parsed, serve};
use crate::support::{Home, tool_rounds};

fn request(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string() + "\n"
}

fn replies(home: &Home, input: impl AsRef<[u8]>) -> Vec<Value> {
    parsed(&serve(home, "rpc", input.as_ref()))
}

#[test]
fn a_session_is_created_pruned_and_recalled() {
    let (home, messages) = (Home::new(), tool_rounds(15, 9000));
    let input = [
        request("open", json!({"create": true})),
        request("create_session", json!({"id": "s"})),
        request("append", json!({"session_id": "s", "messages": messages})),
        request("prune", json!({"session_id": "s", "policy": {"prune_tokens": 12000}})),
        request("recall", json!({"session_id": "s", "handle": messages[4].body_handle()})),
    ];
    let replies = replies(&home, input.concat());
    assert_eq!(replies[3]["result"]["edits"], 4);
    assert_eq!(replies[4]["result"]["content"], *messages[4].content());
    assert_eq!(home.scalar::<usize>("SELECT count(*) FROM messages"), messages.len() + 4);
}

#[test]
fn only_open_creates_a_store() {
    let home = Home::new();
    let replies = replies(&home, request("open", json!({})) + &request("create_session", json!({})));
    assert!(replies.iter().all(|reply| reply["error"]["data"]["kind"] == "not_found"), "{replies:?}");
    assert!(!home.db().exists());
}

#[test]
fn each_malformed_request_gets_its_error_and_the_server_lives_on() {
    let home = Home::new();
    home.add_session("s", &[]);
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    let deep = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"handle","params":{{"message":{{"role":{deep}}}}}}}"#);
    let cases: [(Vec<u8>, Value, i32); 16] = [
        (b"hello".into(), Value::Null, -32700),
        (b"{\"jsonrpc\": \"2.0\", \"method\": \"\xff\"}".into(), Value::Null, -32700),
        (b"[{\"id\": 1}".into(), Value::Null, -32700),
        (b"7".into(), Value::Null, -32600),
        (b"[]".into(), Value::Null, -32600),
        (format!("[{}1]", "1,".repeat(1000)).into(), Value::Null, -32600),
        (br#"{"jsonrpc": "2.0", "id": [1], "method": "version"}"#.into(), Value::Null, -32600),
        (br#"{"jsonrpc": "1.0", "id": "a", "method": "version"}"#.into(), "a".into(), -32600),
        (br#"{"jsonrpc": "2.0", "method": 1}"#.into(), Value::Null, -32600),
        (request(&"x".repeat(100_000), json!({})).into(), 1.into(), -32601),
        (request("messages", json!(["s", null])).into(), 1.into(), -32602),
        (request("messages", json!({})).into(), 1.into(), -32602),
        (request("messages", json!({"session_id": "s", "lsat": 1})).into(), 1.into(), -32602),
        (request("prune", json!({"session_id": "s", "policy": {"prices": {"read": -1}}})).into(), 1.into(), -32602),
        (request("append", json!({"session_id": "s", "messages": [{"role": "user"}, 1]})).into(), 1.into(), -32000),
        (deep.into(), 1.into(), -32000),
    ];
    let lines: Vec<_> = cases.iter().map(|(line, ..)| line.clone()).collect();
    let replies = replies(&home, [lines.join(&b'\n'), request("version", json!({})).into()].join(&b'\n'));
    for ((_, id, code), reply) in cases.iter().zip(&replies) {
        assert_eq!((&reply["id"], &reply["error"]["code"]), (id, &json!(code)), "{reply}");
        assert!(reply["error"]["data"]["hint"].is_string() && reply.to_string().len() < 1500, "{reply}");
    }
    assert_eq!(replies[cases.len()]["result"]["protocol"], 1);
    assert_eq!(home.scalar::<usize>("SELECT count(*) FROM messages"), 0);
}

#[test]
fn an_oversized_request_is_refused_and_the_next_is_answered() {
    let (home, version) = (Home::new(), request("version", json!({})));
    let limit = replies(&home, &version)[0]["result"]["max_request_bytes"].as_u64().unwrap() as usize;
    assert!(limit > 6 * 50_000_000);
    let replies = replies(&home, [vec![b'x'; limit + 1], version.into()].join(&b'\n'));
    assert_eq!(replies[0]["error"]["data"]["kind"], "limit_exceeded");
    assert_eq!(replies[1]["result"]["protocol"], 1);
}

#[test]
fn notifications_get_no_reply_and_ids_come_back_as_they_were_spelled() {
    let home = Home::new();
    home.store();
    let notification = r#"{"jsonrpc": "2.0", "method": "create_session"}"#;
    let with_id = |id| format!(r#"{{"jsonrpc": "2.0", "id": {id}, "method": "release"}}"#);
    let huge = "123456789012345678901234567890";
    let input = format!("\u{feff}{notification}\r\n\r\n[{notification}]\n[{}, {notification}, 1]\n", with_id(huge));
    let lines = serve(&home, "rpc", (input + &with_id("null")).as_bytes());
    assert!(lines[0].starts_with(&format!(r#"[{{"jsonrpc":"2.0","id":{huge},"result":{{}}}},"#)), "{lines:?}");
    assert_eq!(parsed(&lines)[0][1]["error"]["code"], -32600);
    assert_eq!(lines[1..], [r#"{"jsonrpc":"2.0","id":null,"result":{}}"#]);
    assert_eq!(home.scalar::<usize>("SELECT count(*) FROM sessions"), 3);
}

#[test]
fn a_stored_nan_does_not_make_the_reply_invalid_json() {
    let home = Home::new();
    home.add_session("s", &[Message::from_json(r#"{"role": "user", "content": [NaN, "kept"]}"#).unwrap()]);
    let reply = &replies(&home, request("messages", json!({"session_id": "s"})))[0];
    assert_eq!(reply["result"]["messages"][0]["content"][1], "kept");
}

#[test]
fn no_mangled_request_stops_the_server() {
    let (home, messages) = (Home::new(), tool_rounds(3, 300));
    home.add_session("s", &messages);
    let policy = json!({"prune_tokens": 1, "min_result_chars": 9, "protect_last_n": 0, "context_window": 9});
    let seeds = [
        request("plan", json!({"messages": messages, "policy": policy, "rearm_tokens": u64::MAX})),
        request("rewrite_pruned_rows", json!({"session_id": "s", "changes": [[messages[2], messages[4]]]})),
        request("recall", json!({"session_id": "s", "handle": messages[2].body_handle(), "offset": u64::MAX})),
        request("messages", json!({"session_id": "s", "last": u64::MAX})),
        request("search", json!({"query": "\"build\" out*", "limit": u64::MAX})),
        request("append", json!({"session_id": "s", "messages": [], "first_sent_at": 1.5})),
    ];
    let pieces = ["\\ud800", "\"", "\0", "null", "-1", "1e999", "[", "}", "é", "NaN", ",", "\\"];
    let (mut random, mut input) = (fastrand::Rng::with_seed(6), Vec::new());
    for _ in 0..3000 {
        let mut line = random.choice(&seeds).unwrap().trim_end().as_bytes().to_vec();
        for _ in 0..random.usize(..3) {
            let at = random.usize(..line.len());
            let noise = if random.bool() { random.choice(pieces).unwrap().into() } else { vec![random.u8(11..)] };
            line.splice(at..(at + random.usize(..4)).min(line.len()), noise);
        }
        input.extend(line.into_iter().chain(*b"\n"));
    }
    let lines = serve(&home, "rpc", &[input, request("version", json!({})).into()].concat());
    assert!(lines.len() > 2900 && lines.iter().all(|line| serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok()));
    assert!(lines[lines.len() - 1].contains("max_request_bytes"));
}
