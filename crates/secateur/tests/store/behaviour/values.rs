//! Numbers, keys and roles come back as they were given, by whichever way they were written.

use secateur::{Compaction, ConfigPatch, Message};
use serde_json::json;

use super::Scratch;
use crate::support::*;

fn parsed(text: &str) -> Message {
    Message::from_json(text).unwrap()
}

fn numbers() -> Vec<String> {
    let short = ["123456789012345678901", "-9223372036854775809", "0.12345678901234567890123", "1e400", "-1E-400"];
    let spellings = ["1.10", "1e-07", "-0", "NaN", "-Infinity", "1790000000.123456789012"];
    short.into_iter().chain(spellings).map(String::from).chain(["9".repeat(400)]).collect()
}

/// The number in a body, in a call, in a column for integers, in one for times, in metadata and under unknown keys.
fn holding(number: &str) -> String {
    let members = [
        r#""role":"assistant","content":[{"n": N}],"tool_calls":[{"id": "c", "n": N}],"display_metadata":{"n": N}"#,
        r#""timestamp":N,"token_count":N,"mine":N,"deep":{"n": [N]}"#,
    ];
    format!("{{{}}}", members.join(",").replace('N', number))
}

#[test]
fn a_number_of_any_size_survives_an_append_a_compaction_and_a_rewrite() {
    for number in numbers() {
        let given = holding(&number);
        let body = format!(r#"{{"role":"user","content":{number}}}"#);
        let mut scratch = Scratch::with(&[parsed(&given), parsed(&body)]);
        let live = |scratch: &Scratch| Vec::from_iter(scratch.live().iter().map(Message::to_json));
        assert_eq!(live(&scratch), [&*given, &body]);

        let kept = [scratch.live(), vec![parsed(&given)]].concat();
        scratch.store.archive_and_compact(SESSION, &kept, &Compaction::default()).unwrap();
        assert_eq!(live(&scratch), [&*given, &body, &given]);

        let other = holding("123456789012345678902");
        let edit = (scratch.live().swap_remove(0), parsed(&other));
        scratch.store.rewrite_pruned_rows(SESSION, &[edit], &ConfigPatch::new()).unwrap();
        assert_eq!(live(&scratch), [&*other, &body, &given]);
        scratch.assert_sound();
    }
}

#[test]
fn messages_that_differ_in_a_late_digit_are_not_equal() {
    assert_ne!(parsed(&holding("123456789012345678901")), parsed(&holding("123456789012345678902")));
    assert_eq!(parsed(&holding("1.10")), parsed(&holding("1.1")));
}

#[test]
fn a_body_with_a_long_number_is_recalled_by_its_handle() {
    let result = parsed(r#"{"role":"tool","tool_call_id":"c","content":[{"wei":123456789012345678901}]}"#);
    let scratch = Scratch::with(std::slice::from_ref(&result));
    assert_eq!(scratch.store.recall(SESSION, result.body_handle()).unwrap(), br#"[{"wei": 123456789012345678901}]"#);
}

#[test]
fn a_lone_surrogate_under_an_unknown_key_survives() {
    let line = r#"{"role":"user","content":"x","a":"\ud800","b":["\udc00"]}"#;
    assert_eq!(Scratch::with(&[parsed(line)]).live()[0].to_json(), line);
}

#[test]
fn a_compaction_stores_what_it_is_given_whatever_the_named_row_holds() {
    let cases = [
        json!({"role": "user", "content": "summary"}),
        json!({"role": "critic", "tool_call_id": "call", "content": "out"}),
        json!({"role": "tool", "tool_call_id": "other", "content": "out"}),
        json!({"role": "tool", "tool_call_id": 7, "content": "out"}),
        json!({"role": "tool", "tool_call_id": "call", "content": "out", "timestamp": 1.7e9, "message_uid": "mine"}),
        json!({"role": "tool", "tool_call_id": "call", "content": "out", "name": "f", "mine": [1]}),
    ];
    for (given, by_id) in cases.iter().flat_map(|given| [(given, true), (given, false)]) {
        let [call, result] = round("call", "out");
        let mut scratch = Scratch::with(&[call, result.with("old", "key")]);
        let mut message = given.clone();
        let mut how = Compaction::default();
        if by_id {
            message["_row_id"] = 2.into();
        } else {
            how.tail_count = 1;
        }
        scratch.store.archive_and_compact(SESSION, &[Message::from_value(message).unwrap()], &how).unwrap();
        assert_eq!(json!(scratch.live()), json!([given]));
        scratch.assert_sound();
    }
}

#[test]
fn a_copy_that_was_only_trimmed_supersedes_its_row() {
    let mut scratch = Scratch::with(&[Message::new("user", " hello\n")]);
    let mut how = Compaction::default();
    how.tail_count = 1;
    scratch.store.archive_and_compact(SESSION, &[Message::new("user", "hello")], &how).unwrap();
    assert_eq!(scratch.live(), [Message::new("user", " hello\n")]);
    assert_eq!(scratch.search("hello").len(), 1);
}
