//! The leases by which Hermes claims a session in a file.

use secateur::{ErrorKind, Message};

use super::Scratch;
use crate::support::*;

fn lease(scratch: &Scratch, table: &str, holder: &str, seconds_left: i64) {
    scratch.execute(&format!("REPLACE INTO {table} VALUES ('s', '{holder}', 0, unixepoch() + {seconds_left})"));
}

#[test]
fn a_live_lease_or_lock_stops_edits_but_not_appends_or_its_own_holder() {
    for table in ["session_turn_leases", "compression_locks"] {
        let mut scratch = Scratch::with(&history());
        lease(&scratch, table, "pid=4711:pidns=1:turn=7", 300);
        scratch.store.append(SESSION, &Message::new("user", "appended")).unwrap();
        assert_eq!(scratch.store.pop(SESSION).unwrap_err().kind(), ErrorKind::Leased);
        for stranger in [None, Some("pid=471"), Some("")] {
            scratch.store.set_lease_holder(stranger);
            scratch.prune_fails(&mut scratch.held(), ErrorKind::Leased);
        }
        scratch.store.set_lease_holder(Some("pid=4711:pidns=1"));
        assert_eq!(scratch.prune().edits, 3);
    }
}

#[test]
fn an_expired_lease_stops_nothing() {
    let mut scratch = Scratch::with(&history());
    lease(&scratch, "session_turn_leases", "anyone", -5);
    assert_eq!(scratch.prune().edits, 3);
}

#[test]
fn a_continuation_is_leased_in_the_name_of_its_first_session_which_is_closed() {
    let mut scratch = Scratch::with(&[]);
    scratch.store.end_session(SESSION, "compression").unwrap();
    scratch.add_session("next", Some(SESSION), &history());
    lease(&scratch, "session_turn_leases", "anyone", 300);
    assert_eq!(scratch.store.pop("next").unwrap_err().kind(), ErrorKind::Leased);
    assert_eq!(scratch.store.append(SESSION, &history()[0]).unwrap_err().kind(), ErrorKind::SessionClosed);
}
