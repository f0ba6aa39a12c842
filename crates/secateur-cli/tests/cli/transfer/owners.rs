//! Owners, in stores that other programs have also written to.

use secateur::{Message, NewSession};

use crate::support::Home;

#[test]
fn a_branch_without_an_owner_stays_its_users_through_a_fork_and_the_deletion_of_its_parent() {
    let home = Home::new();
    home.add_pruned_parent();
    home.add_branch("branch", "parent");
    home.sql().execute_batch("UPDATE sessions SET user_id = 'ada' WHERE id = 'parent'").unwrap();
    home.store().fork("branch", &Default::default()).unwrap();
    home.json(&["sessions", "delete", "parent"]);
    home.json(&["sessions", "delete", "--owner", "ada"]);
    assert_eq!(home.scalar::<u64>("SELECT count(*) FROM messages"), 0);
    assert!(home.run(&["sessions", "delete", "--owner", "ada", "--erase"]).stderr.contains("nothing is erased"));
}

#[test]
fn nobody_gets_the_messages_that_have_lost_their_session() {
    let home = Home::new();
    ["lost", "own"].iter().for_each(|id| home.add_session(id, &[Message::new("user", *id)]));
    home.sql().execute_batch("PRAGMA foreign_keys = OFF; DELETE FROM sessions WHERE id = 'lost'").unwrap();
    let mut store = home.store();
    let created = store.create_session(&NewSession::default().with_id("lost").with_owner("bob"));
    let forked = store.fork("own", &secateur::Fork::default().with_id("lost"));
    assert_eq!([created, forked].map(|it| it.unwrap_err().kind()), [secateur::ErrorKind::AlreadyExists; 2]);
}

#[test]
fn the_export_of_one_users_chains_has_no_segment_of_anothers() {
    let home = Home::new();
    ["first", "second"].iter().for_each(|id| home.add_ended(id, &[Message::new("user", format!("{id} words"))]));
    let link = "UPDATE sessions SET user_id = 'ada', end_reason = 'compression' WHERE id = 'first';
                UPDATE sessions SET user_id = 'bob', parent_session_id = 'first' WHERE id = 'second'";
    home.sql().execute_batch(link).unwrap();
    let text = home.run(&["sessions", "export", "--user", "bob", "--lineage", "logical", "-"]).stdout;
    assert!(text.contains("second words") && !text.contains("first words"));
}
