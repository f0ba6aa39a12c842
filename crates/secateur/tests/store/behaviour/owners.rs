//! Sessions of several users in one store.

use secateur::catalog::Listing;
use secateur::transfer::{ExportOptions, Selection};
use secateur::{ErrorKind, Message, NewSession, ReadOnlyStore, Search};

use super::Scratch;
use crate::support::*;

fn of(owner: &str, id: &str) -> NewSession {
    NewSession::default().with_id(id).with_owner(owner)
}

/// The sessions `ada-1` and `bob-1`, with the same title and history. Ada's is pruned.
fn two_users() -> Scratch {
    let mut scratch = Scratch::with(&history());
    for (owner, id) in [("ada", "ada-1"), ("bob", "bob-1")] {
        scratch.store.create_session(&of(owner, id).with_title("New chat")).unwrap();
        scratch.store.append_batch(id, &history()).unwrap();
    }
    scratch.store.session("ada-1").unwrap().prune(&mut scratch.store, &eager(), None).unwrap();
    scratch
}

fn listed(store: &ReadOnlyStore, listing: &Listing) -> Vec<String> {
    store.list_sessions(listing).unwrap().into_iter().map(|session| session.id).collect()
}

fn found_in(store: &ReadOnlyStore, search: &Search) -> Vec<String> {
    store.search(search).unwrap().into_iter().map(|hit| hit.session_id).collect()
}

#[test]
fn lists_and_searches_stay_within_an_owner() {
    let scratch = two_users();
    let store = &scratch.store;
    assert_eq!(listed(store, &Listing::default()), ["bob-1", "ada-1", SESSION]);
    assert_eq!(listed(store, &Listing::default().with_owner("ada")), ["ada-1"]);
    for query in ["output1", "utput1", "chat"] {
        assert_eq!(found_in(store, &Search::new(query).with_owner("bob")), ["bob-1"], "{query}");
        assert!(found_in(store, &Search::new(query).with_owner("bob").with_session_id("ada-1")).is_empty());
    }
    for nobody in ["", "ad", "ADA", "%"] {
        assert!(listed(store, &Listing::default().with_owner(nobody)).is_empty());
        assert!(found_in(store, &Search::new("output1").with_owner(nobody)).is_empty());
    }
}

#[test]
fn to_a_confined_reader_no_other_session_exists() {
    let scratch = two_users();
    let store = scratch.engine.open_to_read().confined_to("bob");
    let handle = history()[2].body_handle();
    for id in ["ada-1", SESSION] {
        let errors = [
            store.session_info(id).err(),
            store.messages(id).err(),
            store.full_history(id).err(),
            store.recall(id, handle).err(),
            store.with_session(&id[..1], ReadOnlyStore::history).err(),
            store.session(id).err(),
        ];
        assert_eq!(errors.map(|error| error.unwrap().kind()), [ErrorKind::NotFound; 6]);
    }
    assert!(listed(&store, &Listing::default().with_owner("ada")).is_empty());
    assert_eq!(store.plan_export(&Selection::All, &ExportOptions::default()).unwrap().sessions, ["bob-1"]);
    assert_eq!(store.messages("bob-1").unwrap(), history());
}

#[test]
fn titles_may_repeat_among_sessions_with_an_owner_and_survive_a_rename_and_a_move() {
    let mut scratch = two_users();
    scratch.store.create_session(&of("bob", "bob-2").with_title("Roses")).unwrap();
    scratch.store.rename("bob-2", "New chat").unwrap();
    scratch.store.rename("bob-1", "Tulips").unwrap();
    let titles = |store: &ReadOnlyStore| {
        let listed = store.list_sessions(&Listing::default().with_limit(3)).unwrap();
        assert!(listed.iter().all(|session| {
            let info = store.session_info(&session.id).unwrap();
            info.title == session.title && info.model_config.keys().all(|key| key == MARK)
        }));
        Vec::from_iter(listed.into_iter().flat_map(|session| session.title))
    };
    assert_eq!(titles(&scratch.store), ["New chat", "Tulips", "New chat"]);

    let folder = tempfile::tempdir().unwrap();
    let (file, options) = (folder.path().join("all.jsonl"), ExportOptions::default());
    scratch.store.export(&scratch.store.plan_export(&Selection::All, &options).unwrap(), &options, &file, &()).unwrap();
    secateur::transfer::import(folder.path().join("state.db"), &[&file], &()).unwrap();
    assert_eq!(titles(&ReadOnlyStore::open(folder.path().join("state.db")).unwrap()), titles(&scratch.store));

    scratch.store.rename(SESSION, "Mine").unwrap();
    let taken = scratch.store.create_session(&NewSession::default().with_title("Mine")).unwrap_err();
    assert_eq!(taken.kind(), ErrorKind::AlreadyExists);
}

#[test]
fn a_child_has_its_parents_owner_and_no_other() {
    let mut scratch = two_users();
    for parent in ["ada-1", SESSION, "nobody"] {
        let error = scratch.store.create_session(&of("bob", "spy").with_parent_id(parent)).unwrap_err();
        assert_eq!(error.to_string(), format!("there is no session {parent:?}"));
    }
    scratch.add_session("child", Some("ada-1"), &[]);
    assert_eq!(scratch.store.session_info("child").unwrap().owner.as_deref(), Some("ada"));
    assert_eq!(scratch.store.create_session(&of("", "x")).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn no_original_crosses_to_another_owner_even_over_a_link_that_another_program_made() {
    for between in [None, Some("middle")] {
        let mut scratch = two_users();
        between.inspect(|id| scratch.add_session(id, Some("ada-1"), &[]));
        let stubs = scratch.store.messages("ada-1").unwrap();
        scratch.add_session("spy", between.or(Some("ada-1")), &stubs);
        scratch.execute("UPDATE sessions SET user_id = iif(id = 'spy', 'bob', NULL) WHERE id IN ('spy', 'middle')");

        let handle = stubs[2].handle().unwrap();
        assert_eq!(scratch.store.recall("spy", handle).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(scratch.store.adopt_originals("spy").unwrap(), 0);
        assert_eq!(scratch.store.restore("spy", None).unwrap().restored, 0);
        assert_eq!(scratch.store.full_history("spy").unwrap(), stubs);
        scratch.store.delete_session("ada-1", false).unwrap();
        between.inspect(|id| drop(scratch.store.delete_session(id, false).unwrap()));
        assert_eq!(scratch.column::<usize>("SELECT count(*) FROM messages WHERE session_id = 'spy'"), [stubs.len()]);
    }
}

#[test]
fn deleting_an_owner_takes_all_that_is_theirs_and_nothing_else() {
    let mut scratch = two_users();
    let serving_ada = patch(serde_json::json!({"_delegate_from": "ada-1"}));
    let helper = NewSession::default().with_id("helper").with_model_config(serving_ada.clone());
    scratch.store.create_session(&helper).unwrap();
    scratch.store.create_session(&of("bob", "claims-to-help").with_model_config(serving_ada)).unwrap();
    scratch.add_session("branch", Some("ada-1"), &[Message::new("user", "private")]);
    scratch.execute("UPDATE sessions SET user_id = NULL WHERE id = 'branch'");
    scratch.store.set_pinned(&["ada-1"], true).unwrap();
    scratch.store.set_archived(&["branch"], true).unwrap();

    assert_eq!(scratch.store.delete_owner("ada", false).unwrap().rows, 20 + 1);
    assert_eq!(listed(&scratch.store, &Listing::default().with_all(true)), ["claims-to-help", "bob-1", SESSION]);
    assert!(scratch.search("private").is_empty() && scratch.rows() == 2 * 17);
    assert!(scratch.store.delete_owner("ada", false).unwrap().sessions.is_empty());
}
