//! Getting back what a stub replaced.

use secateur::{Compaction, ErrorKind, Message};
use serde_json::{Value, json};

use super::Scratch;
use crate::support::*;

fn one_result(result: impl Into<Value>) -> Vec<Message> {
    [round("call", result).into(), chatter()].concat()
}

#[test]
fn the_handle_in_a_stub_gives_back_the_body_byte_for_byte() {
    for original in [body(" \0é\r\n", 9000), body("\0json:\"looks marked\"", 9000)] {
        let mut scratch = Scratch::with(&one_result(&*original));
        scratch.prune();
        let stub = scratch.live()[1].text().into_owned();
        let handle = stub.rsplit(' ').next().unwrap().to_uppercase().parse().unwrap();
        assert_eq!(scratch.store.recall(SESSION, handle).unwrap(), original.as_bytes());
    }
}

#[test]
fn broken_text_keeps_its_bytes_through_prune_recall_compaction_and_restore() {
    let mut scratch = Scratch::with(&one_result(body("cut", 9000)));
    scratch.execute("UPDATE messages SET content = CAST(content || x'e29c' AS TEXT) WHERE id IN (2, 3)");
    let live_bytes = "SELECT CAST(content AS BLOB) FROM messages WHERE active AND content NOT NULL ORDER BY id";
    let original: Vec<Vec<u8>> = scratch.column(live_bytes);
    assert!(scratch.live()[2].text().ends_with('\u{fffd}'));

    scratch.prune();
    assert_eq!(scratch.store.recall(SESSION, scratch.live()[1].handle().unwrap()).unwrap(), original[0]);
    scratch.store.archive_and_compact(SESSION, &scratch.live(), &Compaction::default()).unwrap();
    scratch.store.restore(SESSION, None).unwrap();
    assert_eq!(scratch.column::<Vec<u8>>(live_bytes), original);
}

#[test]
fn a_handle_outlives_a_compaction_and_works_from_a_child_but_not_from_a_stranger() {
    let mut scratch = Scratch::with(&history());
    scratch.prune();
    let (live, original) = (scratch.live(), history().swap_remove(2));
    scratch.store.archive_and_compact(SESSION, &[Message::new("user", "summary")], &Compaction::default()).unwrap();
    scratch.add_session("child", Some(SESSION), &[]);
    scratch.add_session("grandchild", Some("child"), &live[1..3]);
    scratch.add_session("stranger", None, &live[1..3]);
    for session in [SESSION, "grandchild"] {
        assert_eq!(scratch.store.recall(session, original.body_handle()).unwrap(), original.text().as_bytes());
    }
    assert_eq!(scratch.store.recall("stranger", original.body_handle()).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(scratch.store.restore("stranger", None).unwrap().missing, [original.body_handle()]);
    assert_eq!(scratch.store.restore("grandchild", None).unwrap().restored, 1);
    assert_eq!(scratch.store.messages("grandchild").unwrap()[1], original);
}

#[test]
fn a_restore_leaves_the_rows_as_they_were_before_the_prune() {
    let mut scratch = Scratch::with(&history());
    let before = scratch.dump();
    scratch.prune();
    assert_eq!(scratch.store.restore(SESSION, Some(history()[4].body_handle())).unwrap().restored, 1);
    assert_eq!(stub_positions(&scratch.live()), [2, 6]);
    assert_eq!(scratch.store.restore(SESSION, None).unwrap().restored, 2);
    assert!(scratch.dump() == before);
    scratch.assert_sound();
}

#[test]
fn a_result_that_lost_its_image_and_then_its_text_is_restored_whole() {
    let messages = one_result(json!([{"type": "text", "text": body("page", 900)}, image()]));
    let (mut scratch, mut lower) = (Scratch::with(&messages), eager());
    lower.min_result_chars = 200;
    scratch.prune();
    let mut held = scratch.held();
    assert_eq!(scratch.store.prune(SESSION, &mut held, &lower, None).unwrap().edited, [1]);
    let recalled = scratch.store.recall(SESSION, messages[1].body_handle()).unwrap();
    assert_eq!(&serde_json::from_slice::<Value>(&recalled).unwrap(), messages[1].content());
    scratch.store.restore(SESSION, None).unwrap();
    assert_eq!((scratch.live(), scratch.rows()), (messages.clone(), messages.len()));
}

#[test]
fn what_would_be_sent_in_place_of_the_body_goes_with_it_and_comes_back() {
    let mut messages = one_result(body("shown", 9000));
    messages[1] = messages[1].clone().with("api_content", "sent instead").with("trace", 7);
    let mut scratch = Scratch::with(&messages);
    scratch.prune();
    assert_eq!((scratch.live()[1].get("api_content"), scratch.live()[1].get("trace")), (None, Some(&json!(7))));
    scratch.store.restore(SESSION, None).unwrap();
    assert_eq!(scratch.live(), messages);
}

#[test]
fn a_tool_that_printed_a_stub_is_not_restored_into_that_stubs_body() {
    let mut scratch = Scratch::with(&history());
    scratch.prune();
    let echo = round("echo", scratch.live()[2].text());
    scratch.store.append_batch(SESSION, &echo).unwrap();
    assert_eq!(scratch.store.restore(SESSION, None).unwrap().restored, 3);
    assert_eq!(scratch.live()[17..], echo);
}
