//! Stores written by earlier releases stay readable.

use secateur::{Message, Store};
use serde_json::json;

use super::Scratch;
use crate::support::*;

/// Written by 0.1.0 from [`contents`], and pruned once.
const VERSION_1: &[u8] = include_bytes!("../../fixtures/store-v1.db.gz");

/// The same, after a session "old" was added and frozen. Its cold file is left out.
const VERSION_2: &[u8] = include_bytes!("../../fixtures/store-v2.db.gz");

fn contents() -> Vec<Message> {
    let upload =
        Message::new("user", json!([{"type": "text", "text": "数据库"}, image()])).with("trace", json!({"id": 7}));
    let bare = Message::from_value(json!({"role": "assistant", "finish_reason": "stop"})).unwrap();
    [history(), vec![upload, bare]].concat()
}

/// Unpacks a store, and checks that its pruned session is read, searched and restored. Returns the frozen
/// sessions that it misses.
fn restore_and_list_missing(packed: &[u8]) -> Vec<String> {
    let mut scratch = Scratch::with(&[]);
    let path = scratch.engine.folder.path().join("old.db");
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut std::fs::File::create(&path).unwrap()).unwrap();
    scratch.store = Store::open(path).unwrap();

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
