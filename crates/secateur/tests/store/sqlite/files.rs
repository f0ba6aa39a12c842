//! Opening files: other programs', and stores in the states that Hermes leaves.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rusqlite::Connection;
use secateur::transfer::{self, FreezeOptions, Selection};
use secateur::{Append, Compaction, ErrorKind, Fit, Fork, Message, NewSession, ReadOnlyStore, Search, Store};
use serde_json::json;

use super::Scratch;
use crate::support::*;

#[test]
fn a_store_in_a_missing_folder_is_refused_with_that_folder() {
    let outer = tempfile::tempdir().unwrap();
    let folder = outer.path().join("missing");
    let error = Store::open_or_create(folder.join("state.db")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains(&format!("the folder {}: ", folder.display())), "{error}");
    assert!(!error.to_string().contains(".secateur-new"), "{error}");
}

#[test]
fn a_file_that_is_no_store_is_named_as_such_and_left_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name);
    fs::write(file("text"), "just some notes\n".repeat(100)).unwrap();
    fs::write(file("empty"), "").unwrap();
    let tables = "PRAGMA journal_mode = WAL; CREATE TABLE sessions (id); CREATE TABLE messages (id, session_id, data)";
    Connection::open(file("other")).unwrap().execute_batch(tables).unwrap();
    for name in ["text", "empty", "other"] {
        let before = fs::read(file(name)).unwrap();
        for error in [ReadOnlyStore::open(file(name)).unwrap_err(), Store::open_or_create(file(name)).unwrap_err()] {
            assert!(error.kind() == ErrorKind::NotAStore && error.to_string().contains(name), "{error}");
        }
        assert_eq!(fs::read(file(name)).unwrap(), before);
    }
    assert_eq!(Store::open(folder.path()).unwrap_err().kind(), ErrorKind::NotAStore);
}

#[test]
fn opening_never_creates_and_creating_never_overwrites() {
    let scratch = Scratch::with(&history());
    let missing = scratch.engine.folder.path().join("missing.db");
    assert_eq!(Store::open(&missing).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(Store::create(scratch.engine.path()).unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert!(!missing.exists() && scratch.rows() == 17);
    assert_eq!(fs::metadata(scratch.engine.path()).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_store_gets_the_metadata_column_only_when_it_is_first_needed() {
    let mut scratch = Scratch::with(&[]);
    scratch.execute("ALTER TABLE messages DROP COLUMN display_metadata");
    let has_column = "SELECT count(*) FROM pragma_table_info('messages') WHERE name = 'display_metadata'";
    scratch.store.append_batch(SESSION, &history()).unwrap();
    assert_eq!(scratch.column::<i64>(has_column), [0]);
    assert_eq!((scratch.prune().edits, scratch.column::<i64>(has_column)), (3, vec![1]));
}

#[test]
fn a_cjk_index_without_its_tokenizer_is_marked_stale_and_the_write_goes_through() {
    let mut scratch = Scratch::with(&[]);
    scratch.execute(
        "CREATE VIRTUAL TABLE messages_fts_cjk USING fts5(content, tokenize='unicode61');
         CREATE TRIGGER messages_fts_cjk_insert AFTER INSERT ON messages WHEN new.role != 'tool' BEGIN
             INSERT INTO messages_fts_cjk (rowid, content) VALUES (new.id, new.content);
         END;
         PRAGMA writable_schema = ON;
         UPDATE sqlite_schema SET sql = replace(sql, 'unicode61', 'cjk_unicode61') WHERE name = 'messages_fts_cjk'",
    );
    scratch.store = scratch.other();
    scratch.store.append(SESSION, &Message::new("user", "归档副本")).unwrap();
    assert_eq!(scratch.column::<String>("SELECT value FROM state_meta WHERE key = 'fts_cjk_stale'"), ["1"]);
    assert_eq!((scratch.rows(), scratch.search("归档").len()), (1, 1));
}

#[test]
fn a_trigram_index_that_stops_at_nul_is_fed_the_same_way() {
    let with_image = [Message::new("user", json!([{"type": "text", "text": "zebra"}, image()]))];
    let indexed = "SELECT rowid FROM messages_fts_trigram('zebra')";
    assert_eq!(Scratch::with(&with_image).column::<i64>(indexed), [1]);

    let scratch = Scratch::with(&with_image);
    scratch.execute(
        "INSERT INTO messages_fts_trigram (messages_fts_trigram) VALUES ('delete-all');
         INSERT INTO messages_fts_trigram (rowid, content) VALUES (1, '')",
    );
    scratch.other().append_batch(SESSION, &with_image).unwrap();
    assert_eq!((scratch.column::<i64>(indexed), scratch.search("zebra").len()), (vec![], 2));
}

#[test]
fn rows_that_a_backfill_has_yet_to_reach_are_pruned_without_touching_the_index() {
    let mut scratch = Scratch::with(&[]);
    scratch.execute("INSERT INTO state_meta VALUES ('fts_rebuild_high_water', '17'), ('fts_rebuild_progress', '4')");
    scratch.store.append_batch(SESSION, &history()).unwrap();
    scratch.prune();
    assert_eq!(scratch.column::<i64>("SELECT id FROM messages_fts_docsize"), [1, 2, 3, 4, 18, 19, 20]);
    assert_eq!(scratch.search("output7").len(), 1);
}

#[test]
fn an_error_keeps_its_source_and_names_its_remedy() {
    let mut scratch = Scratch::with(&[]);
    assert_eq!(scratch.store.messages("other").unwrap_err().remedy(), Some(secateur::Remedy::ListSessions));

    let _commit = scratch.engine.execute_uncommitted("");
    scratch.store.set_busy_timeout(std::time::Duration::ZERO).unwrap();
    let error = scratch.store.append(SESSION, &history()[0]).unwrap_err();
    let source = std::error::Error::source(&error).and_then(|source| source.downcast_ref::<rusqlite::Error>());
    assert_eq!(source.and_then(rusqlite::Error::sqlite_error_code), Some(rusqlite::ErrorCode::DatabaseBusy));
}

#[test]
fn an_unknown_table_that_refers_to_message_ids_stops_a_compaction_but_not_a_prune() {
    let mut scratch = Scratch::with(&history());
    scratch.execute("CREATE TABLE bookmarks (message REFERENCES messages (id))");
    let error = scratch
        .store
        .archive_and_compact(SESSION, &[Message::new("user", "summary")], &Compaction::default())
        .unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("bookmarks"));
    assert_eq!(scratch.prune().edits, 3);
}

#[test]
fn a_detached_index_is_not_trusted() {
    let mut scratch = Scratch::with(&[Message::new("user", "first word")]);
    scratch.execute(
        "DROP TRIGGER messages_fts_insert; DROP TRIGGER messages_fts_update; DROP TRIGGER messages_fts_delete;
         UPDATE messages SET content = 'no longer' WHERE id = 1",
    );
    scratch.store.append(SESSION, &Message::new("user", "second word")).unwrap();
    assert_eq!(Vec::from_iter(scratch.search("word").iter().map(|hit| i64::from(hit.message_id))), [2]);
}

#[test]
fn the_index_alone_misses_the_depths_of_a_result_and_words_after_an_escape() {
    let deep = Message::tool_result("a", body("top", 50_000) + "needle");
    let after_escape = Message::tool_result("b", json!({"output": "first\nneedle"}).to_string());
    let scratch = Scratch::with(&[Message::new("user", "a needle"), deep, after_escape]);
    assert_eq!(scratch.store.search(&Search::new("needle").with_indexed_only(true)).unwrap().len(), 1);
}

#[test]
fn a_replaced_prompt_leaves_the_table_of_prompts() {
    let mut scratch = Scratch::with(&[]);
    scratch.store.create_session(&NewSession::default().with_id("own").with_system_prompt("Be quiet.")).unwrap();
    scratch.store.append_batch("own", &vec![Message::new("user", body("word", 4000)); 30]).unwrap();
    let fit = Fit::new(12_000).with_system_prompt("Be bold.");
    scratch.store.session("own").unwrap().fit(&mut scratch.store, &fit).unwrap();
    assert_eq!(scratch.column::<String>("SELECT prompt FROM system_prompts"), ["Be bold."]);
}

#[test]
fn the_key_of_a_session_that_hermes_deleted_does_not_pass_to_its_namesake() {
    let mut scratch = Scratch::with(&[]);
    let append = Append::new(SESSION, chatter()).with_key("first");
    scratch.store.append_if(&append).unwrap();
    scratch.execute("DELETE FROM messages; DELETE FROM sessions");
    scratch.add_session(SESSION, None, &[]);
    scratch.store.append_if(&append).unwrap();
    assert_eq!(scratch.live(), chatter());
}

#[test]
fn a_frozen_session_keeps_its_owner_and_its_shared_title() {
    let mut scratch = Scratch::with(&[]);
    for owner in ["ada", "bob"] {
        let session = NewSession::default().with_id(owner).with_owner(owner).with_title("New chat");
        scratch.store.create_session(&session).unwrap();
        scratch.store.append_batch(owner, &history()).unwrap();
        scratch.store.end_session(owner, "done").unwrap();
    }
    let plan = scratch.store.plan_freeze(&Selection::Ids(vec!["ada".into(), "bob".into()])).unwrap();
    transfer::freeze(scratch.engine.path(), &plan, &FreezeOptions::default().with_online(true), &()).unwrap();

    let of_bob = ReadOnlyStore::open(scratch.engine.path()).unwrap().confined_to("bob");
    for query in ["output1", "chat"] {
        let hits = of_bob.search_frozen(&Search::new(query)).unwrap();
        assert_eq!(
            Vec::from_iter(hits.iter().map(|hit| (&*hit.session_id, hit.title.as_deref()))),
            [("bob", Some("New chat"))]
        );
    }
    assert_eq!(of_bob.with_session("ada", ReadOnlyStore::history).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(of_bob.frozen_sessions().unwrap_err().kind(), ErrorKind::Denied);

    let fork = scratch.store.fork("bob", &Fork::default()).unwrap();
    assert_eq!(scratch.store.messages(&fork).unwrap(), history());
    assert_eq!(scratch.store.delete_owner("bob", false).unwrap().sessions.len(), 2);
    assert_eq!(Vec::from_iter(scratch.store.frozen_sessions().unwrap().into_iter().map(|it| it.id)), ["ada"]);
}
