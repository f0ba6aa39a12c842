//! A scratch store with one session, and transcripts to put in it.

use rusqlite::types::FromSql;
pub(crate) use rusqlite::types::Value as Stored;
use secateur::{
    ConfigPatch, Error, ErrorKind, Hit, Message, NewSession, Policy, PruneReport, ReadOnlyStore, Result, Search, Store,
    Transcript, plan,
};
use serde_json::{Value, json};

pub(crate) const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/coding-session.jsonl.gz");
pub(crate) const SESSION: &str = "s";
pub(crate) const MARK: &str = "_proactive_prune_rearm_tokens";

/// A place for one store, with the means to look at it and change it behind the library's back.
///
/// The SQL is SQLite's, on Hermes's tables.
pub(crate) trait TestEngine: Sized {
    fn create() -> (Self, Store);

    fn open(&self) -> Store;

    fn open_to_read(&self) -> ReadOnlyStore;

    #[track_caller]
    fn execute(&self, sql: &str);

    /// Takes the write lock and runs the SQL. Calling the result commits it.
    fn execute_uncommitted(&self, sql: &str) -> Box<dyn FnOnce() + Send>;

    /// Makes every insert of a message fail.
    fn refuse_inserts(&self);

    /// The ids of the rows that the word index has under this word.
    fn indexed_under(&self, word: &str) -> Vec<i64>;

    #[track_caller]
    fn select(&self, query: &str) -> Vec<Vec<Stored>>;

    #[track_caller]
    fn assert_indexes_match_rows(&self);
}

#[track_caller]
pub(crate) fn select_on(connection: &rusqlite::Connection, query: &str) -> Vec<Vec<Stored>> {
    let mut all = connection.prepare(query).unwrap();
    let width = all.column_count();
    all.query_map([], |row| (0..width).map(|at| row.get(at)).collect()).unwrap().map(|row| row.unwrap()).collect()
}

pub(crate) struct ScratchOn<E> {
    pub(crate) store: Store,
    pub(crate) engine: E,
}

impl<E: TestEngine> ScratchOn<E> {
    pub(crate) fn with(messages: &[Message]) -> Self {
        let (engine, store) = E::create();
        let mut scratch = Self { store, engine };
        scratch.add_session(SESSION, None, messages);
        scratch
    }

    pub(crate) fn add_session(&mut self, id: &str, parent: Option<&str>, messages: &[Message]) {
        let mut session = NewSession::default();
        (session.id, session.parent_id) = (Some(id.into()), parent.map(Into::into));
        self.store.create_session(&session).unwrap();
        self.store.append_batch(id, messages).unwrap();
    }

    /// Another connection, as after a restart or in another process.
    pub(crate) fn other(&self) -> Store {
        self.engine.open()
    }

    #[track_caller]
    pub(crate) fn execute(&self, sql: &str) {
        self.engine.execute(sql);
    }

    #[track_caller]
    pub(crate) fn column<T: FromSql>(&self, query: &str) -> Vec<T> {
        self.engine.select(query).iter().map(|row| T::column_result((&row[0]).into()).unwrap()).collect()
    }

    pub(crate) fn rows(&self) -> usize {
        self.column("SELECT count(*) FROM messages")[0]
    }

    /// Every column of every message and session.
    pub(crate) fn dump(&self) -> Vec<Vec<Stored>> {
        ["messages", "sessions"].map(|table| self.engine.select(&format!("SELECT * FROM {table} ORDER BY id"))).concat()
    }

    pub(crate) fn live(&self) -> Vec<Message> {
        self.store.messages(SESSION).unwrap()
    }

    pub(crate) fn held(&self) -> Transcript {
        self.live().into_iter().collect()
    }

    pub(crate) fn config(&self) -> Value {
        self.store.session_info(SESSION).unwrap().model_config.into()
    }

    pub(crate) fn prune(&mut self) -> PruneReport {
        self.store.session(SESSION).unwrap().prune(&mut self.store, &eager(), None).unwrap()
    }

    pub(crate) fn prune_held(&mut self, held: &mut Transcript) -> Result<PruneReport> {
        self.store.prune(SESSION, held, &eager(), None)
    }

    /// Requires that the prune fails, leaving the store and the transcript as they were.
    #[track_caller]
    pub(crate) fn prune_fails(&mut self, held: &mut Transcript, kind: ErrorKind) -> Error {
        let before = (self.dump(), held.messages().to_vec(), held.rearm_tokens());
        let error = self.prune_held(held).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(before == (self.dump(), held.messages().to_vec(), held.rearm_tokens()), "something was changed");
        error
    }

    pub(crate) fn search(&self, query: &str) -> Vec<Hit> {
        self.store.search(&Search::new(query)).unwrap()
    }

    /// The indexes agree with the rows, and so does the counter.
    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        self.engine.assert_indexes_match_rows();
        let live_rows =
            self.column::<u64>(&format!("SELECT count(*) FROM messages WHERE active AND session_id = '{SESSION}'"));
        assert_eq!([self.store.session_info(SESSION).unwrap().message_count], *live_rows);
    }
}

/// Prunes results of over 8,000 characters outside the last four messages, at any size of transcript.
pub(crate) fn eager() -> Policy {
    let mut policy = Policy::default();
    (policy.prune_tokens, policy.min_reclaim_tokens, policy.protect_first_n, policy.protect_last_n) = (1, 0, 0, 4);
    policy
}

/// About so many characters in which one word stands out.
pub(crate) fn body(word: &str, chars: usize) -> String {
    format!("{word}\n{}", "and more\n".repeat(chars / 9))
}

pub(crate) fn round(call_id: &str, result: impl Into<Value>) -> [Message; 2] {
    [Message::tool_call(call_id, "terminal", r#"{"command": "make"}"#), Message::tool_result(call_id, result)]
}

/// A round for each number, whose result says `outputN`.
pub(crate) fn rounds(numbers: std::ops::Range<usize>, chars: usize) -> Vec<Message> {
    numbers.flat_map(|number| round(&format!("call_{number}"), body(&format!("output{number}"), chars))).collect()
}

/// 17 messages, of which [`eager`] prunes those at 2, 4 and 6.
pub(crate) fn history() -> Vec<Message> {
    [vec![Message::new("user", "start")], rounds(0..3, 9000), rounds(3..8, 50)].concat()
}

/// Short turns that push what precedes them out of the tail.
pub(crate) fn chatter() -> Vec<Message> {
    ["assistant", "user"].repeat(6).into_iter().map(|role| Message::new(role, "continue")).collect()
}

/// The messages as a host holds them that knows they are stored, but not where.
pub(crate) fn without_ids(messages: &[Message]) -> Vec<Message> {
    let forget = |message: &Message| Message::from_value(json!(message.clone().with("_db_persisted", true))).unwrap();
    messages.iter().map(forget).collect()
}

pub(crate) fn pruned(messages: &[Message], policy: &Policy) -> Vec<Message> {
    let mut transcript: Transcript = messages.iter().cloned().collect();
    transcript.apply(plan(&transcript, policy, None));
    transcript.messages().to_vec()
}

pub(crate) fn stub_positions(messages: &[Message]) -> Vec<usize> {
    (0..messages.len()).filter(|&at| messages[at].handle().is_some()).collect()
}

pub(crate) fn image() -> Value {
    json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}})
}

pub(crate) fn patch(keys: Value) -> ConfigPatch {
    serde_json::from_value(keys).unwrap()
}
