//! A client of protocol 1 must get the replies that release 308b400 gave. The fixture calls each of its methods.

use serde_json::Value;

use super::{parsed, serve};
use crate::support::Home;

const EXCHANGES: &str = include_str!("../../fixtures/rpc-v1.jsonl");
/// Times, wording for people, and counts of what is stored. Only their types are promised.
const MAY_DIFFER: [&str; 8] =
    ["started_at", "last_active", "timestamp", "hint", "message", "rows", "version", "max_request_bytes"];

/// Objects may have gained members, and the list of methods may have grown.
fn assert_includes(now: &Value, then: &Value, path: &str) {
    let name = path.rsplit('.').next().unwrap();
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (key, value) in then {
                let path = format!("{path}.{key}");
                assert_includes(now.get(key).unwrap_or_else(|| panic!("{path} is gone")), value, &path);
            }
        }
        (Value::Array(now), Value::Array(then)) if name == "methods" => assert!(then.iter().all(|it| now.contains(it))),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_includes(now, then, path));
        }
        (Value::String(_), Value::String(_)) | (Value::Number(_), Value::Number(_)) if MAY_DIFFER.contains(&name) => {}
        _ => assert_eq!(now, then, "{path}"),
    }
}

#[test]
fn each_recorded_request_gets_its_recorded_reply() {
    let exchanges: Vec<Value> = EXCHANGES.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let requests: String = exchanges.iter().map(|it| format!("{}\n", it["request"])).collect();
    let home = Home::new();
    let mut replies = parsed(&serve(&home, "rpc", requests.as_bytes()));
    assert_eq!(replies.len(), exchanges.len());
    for (reply, exchange) in replies.iter_mut().zip(&exchanges) {
        if let Some(path) = reply.pointer_mut("/result/path") {
            *path = std::path::Path::new(path.as_str().unwrap()).file_name().unwrap().to_str().into();
        }
        assert_includes(reply, &exchange["reply"], exchange["request"]["method"].as_str().unwrap());
    }
}
