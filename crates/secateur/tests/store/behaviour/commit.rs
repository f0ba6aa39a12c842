//! The prune commit: what it writes, what it refuses, and when it falls back.

use secateur::{Commit, Compaction, ErrorKind, Message, Refusal, Skip, Transcript};
use serde_json::json;

use super::Scratch;
use crate::support::*;

const EDIT_A_RESULT: &str = "UPDATE messages SET content = 'edited elsewhere' WHERE id = 5";
const EDIT_THE_REQUEST: &str = "UPDATE messages SET content = 'edited elsewhere' WHERE id = 1";

/// Two live results answer `call_0`, and the holder knows no row ids, so only the full writer can commit.
fn ambiguous() -> (Scratch, Transcript) {
    let messages = [history(), round("call_0", "again").into()].concat();
    (Scratch::with(&messages), without_ids(&messages).into_iter().collect())
}

fn shortened(message: &Message) -> (Message, Message) {
    (message.clone(), message.clone().with("content", "short"))
}

#[track_caller]
fn refusal(scratch: &mut Scratch, changes: &[(Message, Message)]) -> (ErrorKind, Refusal) {
    let before = scratch.dump();
    let error = scratch.store.rewrite_pruned_rows(SESSION, changes, &patch(json!({"key": 1}))).unwrap_err();
    assert!(scratch.dump() == before, "something was written");
    (error.kind(), error.refusal().unwrap())
}

#[test]
fn after_a_restart_the_stubs_and_the_mark_are_back_and_a_repeat_writes_nothing() {
    let mut scratch = Scratch::with(&history());
    scratch.store.patch_model_config(SESSION, &patch(json!({"keep": "me"}))).unwrap();
    let report = scratch.prune();
    assert_eq!(scratch.config(), json!({"keep": "me", MARK: report.tokens_before}));

    let (before, mut restarted) = (scratch.dump(), scratch.other());
    let mut session = restarted.session(SESSION).unwrap();
    assert_eq!(stub_positions(session.messages()), [2, 4, 6]);
    assert_eq!(session.transcript().rearm_tokens(), report.tokens_before);
    assert_eq!(session.prune(&mut restarted, &eager(), None).unwrap().reason, Some(Skip::NotRearmed));
    assert!(scratch.dump() == before);
}

#[test]
fn regrowth_past_the_mark_brings_exactly_one_more_prune_and_a_higher_mark() {
    let mut scratch = Scratch::with(&history());
    scratch.prune();
    let first_mark = scratch.config()[MARK].as_u64();
    let commits = rounds(8..11, 9000).into_iter().chain(chatter()).filter(|message| {
        scratch.store.append(SESSION, message).unwrap();
        scratch.prune().edits > 0
    });
    assert_eq!(commits.count(), 1);
    assert!(scratch.config()[MARK].as_u64() > first_mark);
}

#[test]
fn an_error_from_either_writer_leaves_rows_transcript_and_mark_unchanged() {
    let plain = Scratch::with(&history());
    let held = plain.held();
    for (mut scratch, mut held) in [(plain, held), ambiguous()] {
        scratch.engine.refuse_inserts();
        scratch.prune_fails(&mut held, ErrorKind::Io);
    }
}

#[test]
fn a_failed_insert_in_the_full_writer_rolls_back_its_patch() {
    let mut scratch = Scratch::with(&history());
    scratch.engine.refuse_inserts();
    let (before, mut how) = (scratch.dump(), Compaction::default());
    how.patch = patch(json!({MARK: 5}));
    scratch.store.archive_and_compact(SESSION, &[Message::new("user", "summary")], &how).unwrap_err();
    assert!(scratch.dump() == before);
}

#[test]
fn a_model_switch_clears_the_mark_in_memory_and_in_the_store_and_nothing_else() {
    let mut scratch = Scratch::with(&history());
    scratch.store.patch_model_config(SESSION, &patch(json!({"keep": "me"}))).unwrap();
    let mut session = scratch.store.session(SESSION).unwrap();
    session.prune(&mut scratch.store, &eager(), None).unwrap();
    scratch.store.set_model(SESSION, "another").unwrap();
    assert_eq!(session.prune(&mut scratch.store, &eager(), None).unwrap().reason, Some(Skip::NothingEligible));
    assert_eq!((session.transcript().rearm_tokens(), scratch.config()), (0, json!({"keep": "me"})));
    assert_eq!(stub_positions(session.messages()), [2, 4, 6]);
}

#[test]
fn a_patch_merges_and_deletes_keys_and_an_empty_one_or_an_unknown_session_is_no_error() {
    let mut scratch = Scratch::with(&[]);
    for (session, keys) in [
        (SESSION, json!({"a": 1, "b": 2})),
        (SESSION, json!({"a": null, "c": 3})),
        (SESSION, json!({})),
        ("x", json!({"d": 4})),
    ] {
        scratch.store.patch_model_config(session, &patch(keys)).unwrap();
    }
    assert_eq!(scratch.config(), json!({"b": 2, "c": 3}));
}

#[test]
fn each_edit_adds_one_archived_twin_and_live_ids_stay() {
    let mut scratch = Scratch::with(&history());
    let report = scratch.prune();
    assert_eq!((report.edited, report.commit, scratch.rows()), (vec![2, 4, 6], Some(Commit::InPlace), 20));
    assert_eq!(scratch.column::<i64>("SELECT id FROM messages WHERE active ORDER BY id"), Vec::from_iter(1..=17));
    let twins: Vec<String> = scratch.column(
        "SELECT content FROM messages WHERE NOT active AND compacted AND display_metadata ->> 'model_only' ORDER BY id",
    );
    assert_eq!(twins, [2, 4, 6].map(|at| history()[at].text().into_owned()));
    assert_eq!(scratch.store.session_info(SESSION).unwrap().tool_call_count, 8);
    scratch.assert_sound();
}

#[test]
fn a_second_prune_adds_only_its_own_twins_and_an_untouched_message_is_indexed_once() {
    let mut scratch = Scratch::with(&history());
    scratch.prune();
    scratch.store.append_batch(SESSION, &rounds(8..12, 9000)).unwrap();
    assert_eq!((scratch.prune().edits, scratch.rows()), (2, 17 + 3 + 8 + 2));
    assert_eq!(scratch.engine.indexed_under("start"), [1]);
}

#[test]
fn a_long_run_grows_by_its_edits_alone() {
    let (mut scratch, mut policy) = (Scratch::with(&[]), secateur::Policy::default());
    policy.prune_tokens = 12_000;
    let messages = [vec![Message::new("user", "start")], rounds(0..100, 10_000)].concat();
    let report = scratch.store.replay(&messages, &policy, Commit::InPlace, &()).unwrap();
    assert!(report.commits > 10);
    assert_eq!(scratch.rows() as u64, 201 + report.edits);
}

#[test]
fn an_unwritten_last_message_stays_unwritten_and_is_stored_once_later() {
    let (mut scratch, last) = (Scratch::with(&history()), Message::new("user", "unsent"));
    let mut held = scratch.held();
    held.push(last.clone());
    assert_eq!(scratch.prune_held(&mut held).unwrap().commit, Some(Commit::InPlace));
    assert!(!held.messages()[17].is_stored() && scratch.rows() == 20);
    scratch.store.append(SESSION, &last).unwrap();
    assert_eq!(scratch.live(), held.messages());
}

#[test]
fn what_is_not_one_assistant_or_tool_row_is_refused_with_nothing_written() {
    let mut scratch = Scratch::with(&history());
    let live = scratch.live();
    let merged = Message::from_value(json!(live[4].clone().with("_absorbed_row_ids", json!([7])))).unwrap();
    let cases = [
        (shortened(&live[0]), Refusal::NotEditable),
        (shortened(&merged), Refusal::Merged),
        (shortened(&Message::tool_result("unknown", "x")), Refusal::NoMatch),
        (shortened(&live[2]), Refusal::SeveralMatches),
        ((live[4].clone(), live[4].clone().with("role", "user")), Refusal::OtherMessage),
    ];
    for (change, reason) in cases {
        assert_eq!(refusal(&mut scratch, &[shortened(&live[2]), change]), (ErrorKind::Unresolved, reason));
    }
}

#[test]
fn a_row_that_cannot_be_named_goes_through_the_full_writer_once() {
    let (mut scratch, mut held) = ambiguous();
    assert_eq!(scratch.prune_held(&mut held).unwrap().commit, Some(Commit::Full));
    assert_eq!((scratch.rows(), scratch.live()), (2 * 19, held.messages().to_vec()));
    assert_eq!(scratch.config()[MARK], held.rearm_tokens());
    assert!(held.messages().iter().map(Message::id).eq(scratch.live().iter().map(Message::id)));
    scratch.assert_sound();
}

#[test]
fn a_row_is_named_by_its_uid_or_its_call_ids_where_its_id_is_unknown() {
    let (mut scratch, held) = ambiguous();
    let by_uid = held.messages()[2].clone().with("message_uid", scratch.live()[2].get("message_uid").cloned());
    let changes = [&by_uid, &held.messages()[3], &held.messages()[4]].map(shortened);
    assert_eq!(scratch.store.rewrite_pruned_rows(SESSION, &changes, &patch(json!({}))).unwrap(), 3);
    assert_eq!(scratch.column::<i64>("SELECT id FROM messages WHERE content = 'short'"), [3, 4, 5]);
}

#[test]
fn a_body_edited_by_another_writer_stops_the_prune_also_before_an_unwritten_message() {
    for unwritten in [None, Some(Message::new("user", "unsent"))] {
        let mut scratch = Scratch::with(&history());
        let mut held = scratch.live().into_iter().chain(unwritten).collect();
        scratch.execute(EDIT_A_RESULT);
        assert_eq!(scratch.prune_fails(&mut held, ErrorKind::Stale).refusal(), Some(Refusal::Changed));
    }
}

#[test]
fn a_stale_row_outranks_an_ambiguous_one() {
    let (mut scratch, mut held) = ambiguous();
    scratch.execute(EDIT_A_RESULT);
    scratch.prune_fails(&mut held, ErrorKind::Stale);
}

#[test]
fn a_row_that_has_left_the_transcript_is_stale() {
    let mut scratch = Scratch::with(&history());
    let mut held = scratch.held();
    scratch.other().rewind(SESSION, 6.into()).unwrap();
    assert_eq!(scratch.prune_fails(&mut held, ErrorKind::Stale).refusal(), Some(Refusal::NotLive));
}

#[test]
fn whitespace_that_hermes_trims_on_load_is_not_mistaken_for_an_edit() {
    let (mut scratch, mut held) = ambiguous();
    scratch.execute("UPDATE messages SET content = '  start' || char(10) WHERE id = 1");
    assert_eq!(scratch.prune_held(&mut held).unwrap().commit, Some(Commit::Full));
    assert_eq!(scratch.live()[0].text(), "  start\n");
}

#[test]
fn changed_call_arguments_are_stale_for_the_primitive_and_for_the_fallback() {
    let (mut scratch, mut held) = ambiguous();
    let turns = [scratch.live()[3].clone(), held.messages()[3].clone()];
    scratch.execute("UPDATE messages SET tool_calls = replace(tool_calls, 'make', 'rm') WHERE id = 4");
    for turn in turns {
        assert_eq!(refusal(&mut scratch, &[shortened(&turn)]), (ErrorKind::Stale, Refusal::Changed));
    }
    scratch.prune_fails(&mut held, ErrorKind::Stale);
}

#[test]
fn a_user_message_edited_elsewhere_stops_a_prune_that_needs_the_fallback() {
    let (mut scratch, mut held) = ambiguous();
    scratch.execute(EDIT_THE_REQUEST);
    scratch.prune_fails(&mut held, ErrorKind::Stale);
}

#[test]
fn an_in_place_commit_keeps_the_edits_metadata_and_appends_of_another_writer() {
    let mut scratch = Scratch::with(&history());
    let mut held = scratch.held();
    scratch.execute(EDIT_THE_REQUEST);
    scratch.execute(r#"UPDATE messages SET display_metadata = '{"reactions": [1]}' WHERE id = 3"#);
    scratch.other().append(SESSION, &Message::new("user", "meanwhile")).unwrap();
    assert_eq!(scratch.prune_held(&mut held).unwrap().commit, Some(Commit::InPlace));
    let live = scratch.live();
    assert_eq!([live[0].text(), live[17].text()], ["edited elsewhere", "meanwhile"]);
    assert_eq!(scratch.column::<i64>("SELECT id FROM messages WHERE display_metadata LIKE '%reactions%'"), [3]);
}

#[test]
fn an_unwritten_message_in_the_middle_commits_through_the_fallback_and_is_stored_once() {
    let mut scratch = Scratch::with(&history());
    let mut messages = scratch.live();
    messages.splice(7..7, round("unsent", body("unsent", 9000)));
    let mut held = messages.iter().cloned().collect();
    assert_eq!(scratch.prune_held(&mut held).unwrap().commit, Some(Commit::Full));
    assert_eq!(scratch.live(), held.messages());
    assert_eq!(scratch.store.recall(SESSION, messages[8].body_handle()).unwrap(), messages[8].text().as_bytes());
    scratch.assert_sound();
}

#[test]
fn an_edit_that_lands_while_the_fallback_waits_for_the_lock_is_caught() {
    let (mut scratch, mut held) = ambiguous();
    let commit = scratch.engine.execute_uncommitted(EDIT_THE_REQUEST);
    let late = std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        commit();
    });
    assert_eq!(scratch.prune_held(&mut held).unwrap_err().kind(), ErrorKind::Stale);
    late.join().unwrap();
    assert_eq!((scratch.live()[0].text().as_ref(), scratch.rows()), ("edited elsewhere", 19));
}

#[test]
fn a_replacement_of_any_kind_is_stored_as_it_is() {
    let mut scratch = Scratch::with(&history());
    let bodies = [json!(""), json!("5"), json!("[1] \"é😀\\u0041\r\n"), json!("a\0b"), json!([image()]), json!(null)];
    let replace =
        |(original, body): (Message, &serde_json::Value)| (original.clone(), original.with("content", body.clone()));
    let changes: Vec<_> = scratch.live().into_iter().skip(2).step_by(2).zip(&bodies).map(replace).collect();
    assert_eq!(scratch.store.rewrite_pruned_rows(SESSION, &changes, &patch(json!({}))).unwrap(), 6);
    assert!(scratch.live().iter().skip(2).step_by(2).take(6).map(Message::content).eq(&bodies));
    scratch.assert_sound();
}

#[test]
fn a_commit_can_be_repeated() {
    let mut scratch = Scratch::with(&history());
    let changes = [shortened(&scratch.live()[2])];
    let written = [(); 2].map(|()| scratch.store.rewrite_pruned_rows(SESSION, &changes, &patch(json!({}))).unwrap());
    assert_eq!((written, scratch.rows()), ([1, 0], 18));
}

#[test]
fn a_twin_carries_columns_that_we_do_not_know() {
    let mut scratch = Scratch::with(&history());
    scratch.execute(r#"ALTER TABLE messages ADD "new one" BLOB; UPDATE messages SET "new one" = x'00ff' WHERE id = 3"#);
    scratch.prune();
    assert_eq!(scratch.column::<i64>(r#"SELECT id FROM messages WHERE "new one" = x'00ff'"#), [3, 18]);
}
