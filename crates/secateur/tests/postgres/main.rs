//! The library's behaviour on PostgreSQL, at the URL in `SECATEUR_TEST_SERVER`.
//!
//! Plain `cargo test` leaves this out. `pytest tests/postgres` starts the servers, and runs it on each.
#![allow(clippy::unwrap_used)]

#[path = "../store/behaviour/mod.rs"]
mod behaviour;
mod mirror;
mod server;
#[path = "../store/support.rs"]
mod support;

use secateur::{ErrorKind, Message, NewSession, ReadOnlyStore, Store, maintain};

use mirror::Mirror;
use server::Session;
use support::{SESSION, ScratchOn, Stored, TestEngine, history, select_on};

/// A schema of its own.
pub(crate) struct Engine {
    schema: String,
}

impl Engine {
    fn url(&self) -> String {
        format!("{}?schema={}", server::url(), self.schema)
    }

    fn begin(&self) -> Session {
        Session::begin(&self.schema)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.begin().commit_with(&format!("DROP SCHEMA {} CASCADE", self.schema));
    }
}

impl TestEngine for Engine {
    fn create() -> (Self, Store) {
        let engine = Self { schema: format!("test_{}", uuid::Uuid::new_v4().simple()) };
        let store = engine.open();
        (engine, store)
    }

    fn open(&self) -> Store {
        Store::connect(&self.url()).unwrap()
    }

    fn open_to_read(&self) -> ReadOnlyStore {
        ReadOnlyStore::connect(&self.url()).unwrap()
    }

    fn execute(&self, sql: &str) {
        self.execute_uncommitted(sql)();
    }

    fn execute_uncommitted(&self, sql: &str) -> Box<dyn FnOnce() + Send> {
        let session = self.begin();
        session.query("SELECT FROM sessions FOR UPDATE", &[]);
        Mirror::of(&session).change(sql, &session);
        Box::new(move || session.commit_with(""))
    }

    fn refuse_inserts(&self) {
        self.begin().commit_with(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
             CREATE TRIGGER refuse BEFORE INSERT ON messages EXECUTE FUNCTION refuse()",
        );
    }

    fn indexed_under(&self, word: &str) -> Vec<i64> {
        let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let hash = word.to_uppercase().bytes().fold(0x811c_9dc5, step).cast_signed();
        let rows =
            self.begin().query(&format!("SELECT id FROM messages WHERE words @> ARRAY[{hash}] ORDER BY id"), &[]);
        rows.iter().map(|row| row.get(0)).collect()
    }

    fn select(&self, query: &str) -> Vec<Vec<Stored>> {
        select_on(&Mirror::of(&self.begin()).file, query)
    }

    fn assert_indexes_match_rows(&self) {
        let findings = maintain::check_store(&self.open(), &()).unwrap().findings;
        assert!(findings.iter().all(|it| it.kind != maintain::FindingKind::SearchIndex), "{findings:?}");
    }
}

type Scratch = ScratchOn<Engine>;

#[test]
fn a_locked_session_holds_up_no_other() {
    let mut scratch = Scratch::with(&[]);
    let holder = scratch.engine.begin();
    holder.query("SELECT FROM sessions FOR UPDATE", &[]);
    scratch.store.set_busy_timeout(std::time::Duration::from_millis(500)).unwrap();
    scratch.add_session("other", None, &history());
    scratch.store.rename("other", "Roses").unwrap();
    scratch.store.set_pinned(&["other"], true).unwrap();
    assert_eq!(scratch.store.delete_session("other", false).unwrap().rows, 17);
    assert!(scratch.live().is_empty());
}

#[test]
fn processes_that_start_together_create_the_tables_and_each_session_once() {
    let engine = Engine { schema: format!("race_{}", std::process::id()) };
    let created = std::thread::scope(|scope| {
        let start = || engine.open().create_session(&NewSession::default().with_id(SESSION)).map_err(|it| it.kind());
        [(); 8].map(|()| scope.spawn(start)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(created.iter().filter(|it| **it == Err(ErrorKind::AlreadyExists)).count(), 7, "{created:?}");
    assert!(created.contains(&Ok(SESSION.into())));
}

#[test]
fn a_child_that_is_created_while_its_parent_is_deleted_is_never_left_pointing_at_nothing() {
    let mut scratch = Scratch::with(&[]);
    for round in 0..30 {
        let parent = scratch.store.create_session(&NewSession::default().with_id(format!("p{round}"))).unwrap();
        let (mut other, child) = (scratch.store.try_clone().unwrap(), NewSession::default().with_parent_id(&parent));
        let creating = std::thread::spawn(move || other.create_session(&child));
        scratch.store.delete_session(&parent, false).unwrap();
        assert!(creating.join().unwrap().err().is_none_or(|error| error.kind() == ErrorKind::NotFound));
    }
    assert_eq!(maintain::check_store(&scratch.store, &()).unwrap().findings, []);
}

#[test]
fn it_can_be_used_and_dropped_inside_async_code() {
    let scratch = Scratch::with(&history());
    let url = scratch.engine.url();
    let read = async { Store::connect(&url).unwrap().messages(SESSION).unwrap() };
    assert_eq!(tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(read), history());
}

#[test]
fn what_only_a_file_has_is_refused_before_anything_is_done() {
    let mut scratch = Scratch::with(&history());
    let folder = tempfile::tempdir().unwrap();
    let errors =
        [scratch.store.backup(folder.path(), false, &()).err(), scratch.store.delete_session(SESSION, true).err()];
    assert_eq!(errors.map(|error| error.unwrap().kind()), [ErrorKind::Unsupported; 2]);
    assert_eq!(scratch.rows(), 17);
}

#[test]
fn a_check_finds_what_was_changed_behind_our_back() {
    let scratch = Scratch::with(&[Message::new("user", "one"), Message::new("user", "two")]);
    scratch.engine.begin().commit_with(
        "UPDATE messages SET content = 'other' WHERE id = 1; UPDATE messages SET session_id = 'gone' WHERE id = 2",
    );
    let kinds = maintain::check_store(&scratch.store, &()).unwrap().findings.into_iter().map(|finding| finding.kind);
    use maintain::FindingKind::{Counters, Orphans, SearchIndex};
    assert_eq!(Vec::from_iter(kinds), [SearchIndex, Counters, Orphans]);
}
