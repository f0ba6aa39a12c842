//! Stores written by earlier releases stay readable.

use secateur::{Message, Store};
use serde_json::json;

use super::Scratch;
use crate::support::*;

/// Written by 0.1.0 from [`contents`], and pruned once.
const VERSION_1: &[u8] = include_bytes!("../../fixtures/store-v1.db.gz");

/// The same, after a session "old" was added and frozen. Its cold file is left out.
const VERSION_2: &[u8] = include_bytes!("../../fixtures/store-v2.db.gz");

/// Twelve rounds in Anthropic's shape, each followed by a fit. The last result is cut.
const VERSION_2_FITTED: &[u8] = include_bytes!("../../fixtures/store-v2-fitted.db.gz");

fn unpacked(packed: &[u8]) -> Scratch {
    let mut scratch = Scratch::with(&[]);
    let path = scratch.engine.folder.path().join("old.db");
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut std::fs::File::create(&path).unwrap()).unwrap();
    scratch.store = Store::open(path).unwrap();
    scratch
}

fn contents() -> Vec<Message> {
    let upload =
        Message::new("user", json!([{"type": "text", "text": "数据库"}, image()])).with("trace", json!({"id": 7}));
    let bare = Message::from_value(json!({"role": "assistant", "finish_reason": "stop"})).unwrap();
    [history(), vec![upload, bare]].concat()
}

/// Unpacks a store, and checks that its pruned session is read, searched and restored. Returns the frozen
/// sessions that it misses.
fn restore_and_list_missing(packed: &[u8]) -> Vec<String> {
    let mut scratch = unpacked(packed);
    assert_eq!(stub_positions(&scratch.live()), [2, 4, 6]);
    assert_eq!(scratch.search("output1")[0].handle, scratch.live()[4].handle());
    assert_eq!(scratch.store.restore(SESSION, None).unwrap().restored, 3);
    assert_eq!(scratch.live(), contents());
    scratch.store.missing_frozen_sessions().unwrap()
}

#[test]
fn version_1_of_the_store_is_read_searched_and_restored() {
    assert!(restore_and_list_missing(VERSION_1).is_empty());
}

#[test]
fn version_2_of_the_store_also_knows_its_frozen_session() {
    assert_eq!(restore_and_list_missing(VERSION_2), ["old"]);
}

#[test]
fn the_summaries_cuts_and_shapes_of_version_2_are_read_and_undone() {
    let round = |n: usize| {
        let thought = json!({"type": "thinking", "thinking": "Hm.", "signature": "c2ln"});
        let call = json!({"type": "tool_use", "id": format!("call_{n}"), "name": "terminal", "input": {"n": n}});
        let output = body(&format!("output{n}"), if n == 11 { 18_000 } else { 900 });
        let result = json!({"type": "tool_result", "tool_use_id": call["id"], "content": output});
        let remark = json!({"type": "text", "text": "Go on."});
        [Message::new("assistant", json!([thought, call])), Message::new("user", json!([result, remark]))]
    };
    let given = Vec::from_iter([Message::new("user", "start")].into_iter().chain((0..12).flat_map(round)));
    let mut scratch = unpacked(VERSION_2_FITTED);
    assert_eq!(scratch.store.full_history(SESSION).unwrap(), given);
    assert_eq!(scratch.store.restore(SESSION, None).unwrap().restored, 1);
    while scratch.store.restore_compaction(SESSION).is_ok() {}
    assert_eq!(scratch.live(), given);
}
