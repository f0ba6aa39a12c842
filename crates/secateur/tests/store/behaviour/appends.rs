//! Appends from several workers: with keys, with conditions, and in groups.

use std::thread;

use secateur::{Append, ErrorKind, Fit, Message, MessageId};
use serde_json::json;

use super::Scratch;
use crate::support::*;

fn saying(text: &str) -> Append {
    Append::new(SESSION, [Message::new("user", text)])
}

#[test]
fn a_retry_under_its_key_adds_nothing_whatever_has_happened_since() {
    let mut scratch = Scratch::with(&[]);
    let first = saying("first").with_key("k").with_after(0.into());
    let ids = scratch.store.append_if(&first).unwrap();
    scratch.store.append_batch(SESSION, &rounds(0..30, 3000)).unwrap();
    assert!(scratch.try_fit(&Fit::new(3000)).unwrap().compacted);
    let before = scratch.dump();
    assert_eq!(scratch.other().append_if(&first).unwrap(), ids);
    let error = scratch.other().append_if(&saying("second").with_key("k")).unwrap_err();
    assert!(error.kind() == ErrorKind::AlreadyExists && scratch.dump() == before);
}

#[test]
fn a_key_belongs_to_one_session_and_goes_with_it() {
    let mut scratch = Scratch::with(&[]);
    scratch.add_session("other", None, &[]);
    scratch.store.append_if(&saying("one").with_key("k")).unwrap();
    scratch.store.append_if(&Append::new("other", chatter()).with_key("k")).unwrap();
    scratch.store.delete_session(SESSION, false).unwrap();
    scratch.add_session(SESSION, None, &[]);
    scratch.store.append_if(&saying("two").with_key("k")).unwrap();
    assert_eq!([scratch.live().len(), scratch.store.messages("other").unwrap().len()], [1, 12]);
}

#[test]
fn the_condition_names_the_last_message_however_many_rows_and_twins_there_are() {
    let results = ["a", "b"].map(|id| json!({"type": "tool_result", "tool_use_id": id, "content": "done"}));
    let mut scratch = Scratch::with(&history());
    let last = scratch.store.append(SESSION, &Message::new("user", json!(results))).unwrap();
    scratch.prune();
    for wrong in [0, i64::from(last) - 1, i64::from(last) + 1] {
        assert_eq!(
            scratch.store.append_if(&saying("no").with_after(wrong.into())).unwrap_err().kind(),
            ErrorKind::Conflict
        );
    }
    scratch.store.append_if(&saying("yes").with_after(last)).unwrap();
    assert_eq!(scratch.live().len(), 19);
}

#[test]
fn workers_that_race_for_each_turn_leave_each_turn_once() {
    let scratch = Scratch::with(&[]);
    thread::scope(|scope| {
        for mut store in [(); 4].map(|()| scratch.store.try_clone().unwrap()) {
            scope.spawn(move || {
                while let live = store.messages(SESSION).unwrap()
                    && live.len() < 30
                {
                    let last = live.last().and_then(Message::id).unwrap_or(MessageId::from(0));
                    let outcome = store.append_if(&saying(&live.len().to_string()).with_after(last));
                    assert!(outcome.err().is_none_or(|error| error.kind() == ErrorKind::Conflict));
                }
            });
        }
    });
    assert!(scratch.live().iter().map(|message| message.text().parse::<usize>().unwrap()).eq(0..30));
    scratch.assert_sound();
}

#[test]
fn in_a_group_one_refusal_stops_no_other_append() {
    let mut scratch = Scratch::with(&[]);
    let keyed = saying("one").with_key("k");
    let group =
        [keyed.clone(), Append::new("nobody", chatter()), saying("late").with_after(0.into()), keyed, saying("two")];
    let outcomes = scratch.store.append_together(&group).unwrap();
    let outcomes = outcomes.into_iter().map(|it| it.map(|ids| i64::from(ids[0])).map_err(|error| error.kind()));
    assert!(outcomes.eq([Ok(1), Err(ErrorKind::NotFound), Err(ErrorKind::Conflict), Ok(1), Ok(2)]));
    assert_eq!(scratch.live(), ["one", "two"].map(|text| Message::new("user", text)));
    scratch.assert_sound();
}

#[test]
fn an_open_session_reads_only_the_rows_that_another_worker_has_appended() {
    let mut scratch = Scratch::with(&chatter());
    let mut session = scratch.store.session(SESSION).unwrap();
    // An edit that no counter shows tells us whether the old rows are read again.
    scratch.execute("UPDATE messages SET content = 'unseen' WHERE id = 1");
    scratch.other().append_batch(SESSION, &rounds(0..2, 50)).unwrap();
    session.fit(&mut scratch.store, &Fit::new(10_000)).unwrap();
    assert_eq!(session.messages(), [chatter(), rounds(0..2, 50)].concat());
}
