//! A message comes back as it was given.

use secateur::{ErrorKind, Message, Policy};
use serde_json::{Value, json};

use super::Scratch;
use crate::support::*;

#[test]
fn every_shape_of_message_comes_back_as_it_was_given() {
    let given = [
        json!({"role": "user", "content": ""}),
        json!({"role": "user", "content": "  a NUL \0 and space \n"}),
        json!({"role": "user", "content": "\0json:[1]"}),
        json!({"role": "user", "content": [{"type": "text", "text": "é"}, image()], "name": "Ann"}),
        json!({"role": "user", "content": 5, "timestamp": 1_790_000_000}),
        json!({"role": "user", "content": {"a": []}, "timestamp": "yesterday", "observed": false}),
        json!({"role": "assistant", "content": null, "tool_calls": [], "refusal": null, "reasoning": ""}),
        json!({"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{ broken"}}]}),
        json!({"role": "tool", "tool_call_id": "no such call", "name": "f", "content": "", "extra": {"deep": [1.5]}}),
        json!({"role": "tool", "tool_call_id": 7, "tool_name": "f", "name": "g", "content": "x"}),
        json!({"role": "developer", "content": "x", "display_metadata": {"secateur": 1}, "token_count": 3}),
        json!({"role": "system", "content": "x", "display_metadata": {"mine": 1}, "id": 9, "active": 0, "session_id": "x"}),
    ];
    let messages = given.clone().map(|value| Message::from_value(value).unwrap());
    let scratch = Scratch::with(&messages);
    assert_eq!(json!(scratch.other().messages(SESSION).unwrap()), json!(given));
    assert_eq!(scratch.column::<String>("SELECT typeof(content) FROM messages WHERE id IN (1, 7)"), ["text", "null"]);
    scratch.assert_sound();
}

#[test]
fn lone_surrogates_in_calls_and_parts_survive() {
    let line = r#"{"role":"assistant","content":[{"type": "text", "text": "\ud800"}],"tool_calls":[{"id": "\udc00"}]}"#;
    assert_eq!(Scratch::with(&[Message::from_json(line).unwrap()]).live()[0].to_json(), line);
}

#[test]
fn rows_with_nonsense_in_their_columns_still_load_and_prune() {
    let mut scratch = Scratch::with(&history());
    scratch.execute(
        "UPDATE messages SET timestamp = 'noon', display_metadata = '{broken' WHERE id = 3;
         UPDATE messages SET timestamp = 5.49e246, content = CAST(content AS BLOB) WHERE id = 5;
         UPDATE messages SET tool_calls = 'not JSON' WHERE id = 6;
         UPDATE sessions SET model_config = '[broken', message_count = NULL",
    );
    assert_eq!(scratch.prune().edited, [2, 4, 6]);
    assert_eq!(scratch.store.restore(SESSION, None).unwrap().restored, 3);
    assert_eq!(scratch.column::<String>("SELECT typeof(content) FROM messages WHERE id = 5"), ["blob"]);
}

#[test]
fn a_bad_message_fails_its_whole_batch() {
    let mut scratch = Scratch::with(&[]);
    let deep = (0..101).fold(Value::Null, |inner, _| json!([inner]));
    let cases = [
        (Message::new("", "no role"), ErrorKind::InvalidInput),
        (Message::new("assistant", "").with("tool_calls", "text"), ErrorKind::InvalidInput),
        (Message::new("user", deep), ErrorKind::LimitExceeded),
    ];
    for (bad, kind) in cases {
        assert_eq!(scratch.store.append_batch(SESSION, &[Message::new("user", "fine"), bad]).unwrap_err().kind(), kind);
    }
    assert_eq!(scratch.rows(), 0);
}

#[test]
#[ignore = "slow; `.ci/run` runs it"]
fn a_result_of_50_mb_is_stored_pruned_found_and_recalled() {
    let huge = body("Exit code 1", 50_000_000) + "error: needle";
    let mut scratch = Scratch::with(&[round("call", &*huge).into(), chatter()].concat());
    assert_eq!(scratch.prune().edited, [1]);
    let stub = scratch.live().swap_remove(1);
    assert!(stub.text().contains("FAILED: error: needle"));
    assert!(scratch.store.recall(SESSION, stub.handle().unwrap()).unwrap() == huge.as_bytes());
    assert_eq!(scratch.search("\"more error: needle\"").len(), 1);
}

#[test]
#[ignore = "slow; `.ci/run` runs it"]
fn a_session_of_100_000_messages_loads_and_prunes_in_place() {
    let mut scratch = Scratch::with(&history());
    let turn = |role| Message::new(role, "ok");
    let messages = [history(), ["user", "assistant"].repeat(50_000).into_iter().map(turn).collect()].concat();
    let file = json!({"id": SESSION, "source": "cli", "messages": messages});
    scratch.store.delete_session(SESSION, false).unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("long.jsonl"), file.to_string()).unwrap();
    scratch.store.import(&[folder.path().join("long.jsonl")], &()).unwrap();
    let mut session = scratch.store.session(SESSION).unwrap();
    session.append_batch(&mut scratch.store, &rounds(8..40, 9000)).unwrap();
    assert_eq!(session.prune(&mut scratch.store, &Policy::default(), None).unwrap().edits, 2 + 22);
    assert_eq!(scratch.rows(), 100_000 + 17 + 64 + 24);
}
