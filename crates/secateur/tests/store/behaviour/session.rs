//! An open session beside other writers and their locks.

use std::time::Duration;

use secateur::{Compaction, ErrorKind, Message, Store};

use super::Scratch;
use crate::support::*;

#[test]
fn an_open_session_notices_what_other_writers_do() {
    let acts: [fn(&mut Store); 5] = [
        |store| _ = store.append(SESSION, &Message::new("user", "meanwhile")).unwrap(),
        |store| _ = store.rewind(SESSION, 16.into()).unwrap(),
        |store| _ = store.restore(SESSION, Some(history()[2].body_handle())).unwrap(),
        |store| _ = store.archive_and_compact(SESSION, &history(), &Compaction::default()).unwrap(),
        |store| {
            let original = store.messages(SESSION).unwrap().swap_remove(8);
            let changes = [(original.clone(), original.with("content", "short"))];
            store.rewrite_pruned_rows(SESSION, &changes, &Default::default()).unwrap();
        },
    ];
    for act in acts {
        let mut scratch = Scratch::with(&history());
        let mut session = scratch.store.session(SESSION).unwrap();
        session.prune(&mut scratch.store, &eager(), None).unwrap();
        act(&mut scratch.other());
        session.append(&mut scratch.store, &Message::new("user", "next")).unwrap();
        assert_eq!(session.messages(), scratch.live());
        assert_eq!(session.transcript().tokens(), scratch.live().iter().map(Message::tokens).sum::<u64>());
    }
}

/// The edit leaves no trace but its text, so a session that shows it has read the row again.
#[test]
fn appends_and_prunes_reread_no_message_even_when_other_sessions_are_written() {
    let mut scratch = Scratch::with(&history());
    let mut session = scratch.store.session(SESSION).unwrap();
    scratch.execute("UPDATE messages SET content = 'edited' WHERE id = 1");
    scratch.add_session("other", None, &history());
    let mut reopened = scratch.other();
    let edits = [(); 2].map(|()| session.prune(&mut reopened, &eager(), None).unwrap().edits);
    session.append(&mut scratch.store, &Message::new("user", "next")).unwrap();
    assert_eq!((edits, session.messages()[0].text().as_ref()), ([3, 0], "start"));
    session.refresh(&scratch.store).unwrap();
    assert_eq!(session.messages()[0].text(), "edited");
}

#[test]
fn after_a_stale_prune_the_next_one_reloads_and_keeps_the_edit() {
    let mut scratch = Scratch::with(&history());
    let mut session = scratch.store.session(SESSION).unwrap();
    scratch.execute("UPDATE messages SET content = 'edited' WHERE id = 5");
    assert_eq!(session.prune(&mut scratch.store, &eager(), None).unwrap_err().kind(), ErrorKind::Stale);
    assert_eq!(session.prune(&mut scratch.store, &eager(), None).unwrap().edited, [2, 6]);
    assert_eq!(session.messages()[4].text(), "edited");
}

#[test]
fn writers_that_append_and_prune_at_once_lose_nothing() {
    let mut scratch = Scratch::with(&[]);
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let mut store = scratch.other();
            scope.spawn(move || {
                let mut session = store.session(SESSION).unwrap();
                for round in rounds(writer * 20..(writer + 1) * 20, 9000).chunks(2) {
                    session.append_batch(&mut store, round).unwrap();
                    session.prune(&mut store, &eager(), None).unwrap();
                }
            });
        }
    });
    assert_eq!(scratch.rows(), 120 + stub_positions(&scratch.live()).len());
    scratch.store.restore(SESSION, None).unwrap();
    let live = scratch.live();
    assert!(live.len() == 120 && rounds(0..60, 9000).iter().all(|message| live.contains(message)));
    scratch.assert_sound();
}

#[test]
fn a_replay_that_is_stopped_leaves_no_half_session() {
    struct Cancelled;
    impl secateur::Progress for Cancelled {
        fn cancelled(&self) -> bool {
            true
        }
    }
    let mut scratch = Scratch::with(&[]);
    let before = scratch.dump();
    let error = scratch.store.replay(&history(), &eager(), secateur::Commit::InPlace, &Cancelled).unwrap_err();
    assert!(error.kind() == ErrorKind::Interrupted && scratch.dump() == before);
    scratch.assert_sound();
}

#[test]
fn a_store_that_stays_locked_is_reported_as_busy() {
    let mut scratch = Scratch::with(&[]);
    let commit = scratch.engine.execute_uncommitted("UPDATE sessions SET source = source");
    scratch.store.set_busy_timeout(Duration::from_millis(20)).unwrap();
    assert_eq!(scratch.store.append(SESSION, &history()[0]).unwrap_err().kind(), ErrorKind::Busy);
    commit();
    scratch.store.append(SESSION, &history()[0]).unwrap();
}
