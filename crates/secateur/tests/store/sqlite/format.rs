//! Stores written by earlier releases stay readable.

use secateur::{Message, Store};
use serde_json::json;

use super::Scratch;
use crate::support::*;

/// Written by 0.1.0 from [`contents`], and pruned once.
const VERSION_1: &[u8] = include_bytes!("../../fixtures/store-v1.db.gz");

fn contents() -> Vec<Message> {
    let upload =
        Message::new("user", json!([{"type": "text", "text": "数据库"}, image()])).with("trace", json!({"id": 7}));
    let bare = Message::from_value(json!({"role": "assistant", "finish_reason": "stop"})).unwrap();
    [history(), vec![upload, bare]].concat()
}

#[test]
fn a_store_of_the_first_release_is_read_searched_and_restored() {
    let mut scratch = Scratch::with(&[]);
    let path = scratch.engine.folder.path().join("old.db");
    std::io::copy(&mut flate2::read::GzDecoder::new(VERSION_1), &mut std::fs::File::create(&path).unwrap()).unwrap();
    scratch.store = Store::open(path).unwrap();

    assert_eq!(stub_positions(&scratch.live()), [2, 4, 6]);
    assert_eq!(scratch.search("output1")[0].handle, scratch.live()[4].handle());
    assert_eq!(scratch.store.restore(SESSION, None).unwrap().restored, 3);
    assert_eq!(scratch.live(), contents());
}
