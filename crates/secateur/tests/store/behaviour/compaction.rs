//! The full writer, and taking messages back.

use secateur::{Compaction, ErrorKind, Message};
use serde_json::json;

use super::Scratch;
use crate::support::*;

fn summary() -> Message {
    Message::new("user", "[CONTEXT COMPACTION] the summary")
}

#[test]
fn a_compaction_archives_the_rows_resets_the_counters_and_drops_the_mark() {
    let mut scratch = Scratch::with(&history());
    scratch.prune();
    assert_eq!(scratch.store.archive_and_compact(SESSION, &[summary()], &Compaction::default()).unwrap(), 1);
    assert_eq!((scratch.live(), scratch.config()), (vec![summary()], json!({})));
    assert_eq!(scratch.store.session_info(SESSION).unwrap().tool_call_count, 0);
    assert!(!scratch.search("output7")[0].live);
    scratch.assert_sound();
}

#[test]
fn rows_above_the_watermark_stay_live_after_the_new_messages() {
    let (mut scratch, mut how) = (Scratch::with(&history()), Compaction::default());
    how.watermark = Some(15.into());
    scratch.store.archive_and_compact(SESSION, &[summary()], &how).unwrap();
    assert_eq!(scratch.live(), [&[summary()], &history()[15..]].concat());
    assert_eq!(scratch.column::<i64>("SELECT id FROM messages WHERE NOT active AND NOT compacted"), [16, 17]);
}

#[test]
fn a_row_outside_the_coverage_stays_live_even_below_the_watermark() {
    let (mut scratch, mut how) = (Scratch::with(&history()), Compaction::default());
    (how.watermark, how.covered_ids) = (Some(17.into()), Some((2..=17).map(Into::into).collect()));
    scratch.store.archive_and_compact(SESSION, &[summary()], &how).unwrap();
    assert_eq!(scratch.live(), [summary(), history()[0].clone()]);
}

#[test]
fn a_carried_tail_keeps_its_timestamps_and_is_indexed_as_visible_once() {
    for know_ids in [true, false] {
        let (mut scratch, mut how) = (Scratch::with(&history()), Compaction::default());
        let before = scratch.live();
        let tail = if know_ids { before[15..].to_vec() } else { history()[15..].to_vec() };
        how.tail_count = 2;
        scratch.store.archive_and_compact(SESSION, &[vec![summary()], tail].concat(), &how).unwrap();
        assert_eq!(scratch.live()[2].get("timestamp"), before[16].get("timestamp"));
        assert_eq!(scratch.column::<i64>("SELECT id FROM messages WHERE NOT active AND NOT compacted"), [16, 17]);
    }
}

#[test]
fn a_wrong_tail_count_hides_no_text() {
    let (mut scratch, mut how) = (Scratch::with(&history()), Compaction::default());
    (how.tail_count, how.carried_ids) = (5, vec![1.into()]);
    scratch.store.archive_and_compact(SESSION, &[summary()], &how).unwrap();
    assert_eq!(scratch.column::<i64>("SELECT count(*) FROM messages WHERE NOT active AND NOT compacted"), [0]);
}

#[test]
fn a_compaction_that_lost_the_race_or_its_lock_writes_nothing() {
    let mut scratch = Scratch::with(&history());
    let [mut by_watermark, mut by_history, mut by_lock] = [(); 3].map(|()| Compaction::default());
    (by_watermark.watermark, by_history.held, by_lock.lock_holder) =
        (Some(17.into()), scratch.live(), Some("me".into()));
    scratch.other().archive_and_compact(SESSION, &[summary()], &Compaction::default()).unwrap();
    for (how, kind) in [(by_watermark, ErrorKind::Stale), (by_history, ErrorKind::Stale), (by_lock, ErrorKind::Leased)]
    {
        assert_eq!(scratch.store.archive_and_compact(SESSION, &[summary()], &how).unwrap_err().kind(), kind);
    }
    assert_eq!(scratch.rows(), 18);
}

#[test]
fn a_rewind_withdraws_messages_with_their_twins_and_keeps_the_rows() {
    let mut scratch = Scratch::with(&history());
    scratch.prune();
    assert_eq!(scratch.store.rewind(SESSION, 4.into()).unwrap(), 14);
    assert_eq!((scratch.live().len(), scratch.rows()), (3, 20));
    assert_eq!([scratch.search("output0").len(), scratch.search("output1").len()], [1, 0]);
    assert_eq!(scratch.store.rewind(SESSION, 4.into()).unwrap_err().kind(), ErrorKind::NotFound);
    scratch.assert_sound();
}

#[test]
fn popping_takes_back_the_last_message_until_there_is_none() {
    let messages = round("call", "result");
    let mut scratch = Scratch::with(&messages);
    let popped = [(); 3].map(|()| scratch.store.pop(SESSION).unwrap());
    assert_eq!(popped, [Some(messages[1].clone()), Some(messages[0].clone()), None]);
    scratch.assert_sound();
}
