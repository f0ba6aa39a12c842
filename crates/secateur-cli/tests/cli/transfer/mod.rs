//! Tests of freeze, thaw, export, import and backup.

mod backup;
mod branches;
mod cold_record;
mod erase;
mod export;
mod find;
mod formats;
mod freeze;
mod frozen;
mod growth;
mod import;
mod import_limits;
mod import_values;
mod logs;
mod namesakes;
mod originals;
mod owners;
mod sharing;
mod thaw;

use std::path::Path;

use rusqlite::Connection;
use secateur::{Message, NewSession};
use serde_json::{Value, json};

use crate::support::{Home, tool_rounds};

/// Every row of every table but the indexes and our notes, with each value's type and bytes.
fn dump_without(db: &Path, skipped: &[&str]) -> Vec<String> {
    let conn = Connection::open(db).unwrap();
    let list = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'messages_fts*'
                AND name NOT IN ('state_meta', 'sqlite_sequence') ORDER BY name";
    let tables: Vec<String> = conn.prepare(list).unwrap().query_map([], |row| row.get(0)).unwrap().flatten().collect();
    let mut lines = Vec::new();
    for table in tables {
        let order = if table == "messages" { "session_id, id" } else { "1, 2" };
        let order = if table == "schema_version" { "1" } else { order };
        let mut select = conn.prepare(&format!("SELECT * FROM {table} ORDER BY {order}")).unwrap();
        let names: Vec<_> = select.column_names().map(|name| format!("{table}.{name}")).collect();
        let mut rows = select.query([]).unwrap();
        while let Some(row) = rows.next().unwrap() {
            let kept = names.iter().enumerate().filter(|(_, name)| !skipped.contains(&name.as_str()));
            let mut cells: Vec<_> =
                kept.map(|(at, name)| format!("{name}={}", spelled(row.get_ref(at).unwrap()))).collect();
            cells.sort();
            lines.push(cells.join(" "));
        }
    }
    lines
}

fn spelled(value: rusqlite::types::ValueRef<'_>) -> String {
    value
        .as_bytes()
        .map_or_else(|_| format!("{value:?}"), |bytes| format!("{}'{}'", value.data_type(), bytes.escape_ascii()))
}

/// The columns that an import does not bring back.
const PLACEMENT: [&str; 3] = ["messages.id", "messages.display_identity", "messages.display_order"];

impl Home {
    fn dump(&self) -> Vec<String> {
        dump_without(&self.db(), &[])
    }

    fn alter(&self, statements: &str) {
        self.sql().execute_batch(&format!("PRAGMA foreign_keys = OFF; {statements}")).unwrap();
    }

    fn add_ended(&self, id: &str, messages: &[Message]) {
        self.add_session(id, messages);
        self.store().end_session(id, "done").unwrap();
    }

    /// `one` and `two`, a chain of `first` and `second`, with `branch` still open on `first`.
    fn with_family() -> Self {
        let home = Self::new();
        ["one", "two", "first", "second"].iter().for_each(|id| home.add_ended(id, &tool_rounds(3, 5000)));
        home.add_session("branch", &[Message::new("user", "another way")]);
        home.alter(
            r#"UPDATE sessions SET end_reason = 'compression' WHERE id = 'first';
               UPDATE sessions SET parent_session_id = 'first' WHERE id IN ('second', 'branch');
               UPDATE sessions SET model_config = '{"_branched_from": "first"}' WHERE id = 'branch'"#,
        );
        home
    }

    /// One ended session, `odd`, with every kind of value that JSON or a `String` cannot hold.
    fn with_odd_values() -> Self {
        let (home, mut session) = (Self::new(), NewSession::default());
        (session.id, session.title) = (Some("odd".into()), Some("数据库 odd".into()));
        session.system_prompt = Some("Be brief. ".repeat(500));
        home.store().create_session(&session).unwrap();
        let image = json!([{"type": "text", "text": "é"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]);
        let mut messages = vec![Message::new("user", image), Message::new("user", "\0json:plain")];
        messages.extend(tool_rounds(5, 4500));
        home.store().append_batch("odd", &messages).unwrap();
        home.alter(
            r#"ALTER TABLE messages ADD COLUMN later_blob BLOB;
               ALTER TABLE sessions ADD COLUMN later_revision INTEGER NOT NULL DEFAULT 0;
               UPDATE sessions SET ended_at = started_at + 1, later_revision = 7, model_config = '{broken',
                   cwd = CAST(x'2f746d70ff' AS TEXT), actual_cost_usd = 9e999, tool_names = 'tools', message_count = 99;
               INSERT INTO system_prompts VALUES ('tools', '["terminal"]');
               INSERT INTO session_model_usage (session_id, model, input_tokens) VALUES ('odd', 'm', 5);
               UPDATE messages SET content = CAST(x'6f6b20e29c' AS TEXT), timestamp = 5.49e246 WHERE id = 3;
               UPDATE messages SET tool_calls = '[{"id":"é","n":NaN,"s":"\ud800"}]', timestamp = 'soon' WHERE id = 4;
               UPDATE messages SET content = x'00ff10', later_blob = x'00', active = 0, compacted = 1 WHERE id = 5;
               UPDATE messages SET tool_calls = 'not json', observed = NULL, message_uid = NULL, active = 0 WHERE id = 6;
               UPDATE messages SET content = 'a' || char(0) || 'b', display_metadata = '{"a":1}' WHERE id = 7;
               UPDATE messages SET content = char(0) || 'json:{bad', _compressed_summary = 1, token_count = 1.5 WHERE id = 9;
               UPDATE messages SET content = '', display_identity = x'0102', display_order = 3 WHERE id = 11;"#,
        );
        home
    }

    fn cold(&self) -> std::path::PathBuf {
        self.path().join("state.db.cold")
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// The names in the folder, but for the store and SQLite's own side files.
    fn other_files(&self) -> Vec<String> {
        let names =
            std::fs::read_dir(self.path()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name != "state.db" && !name.starts_with("state.db-")).collect();
        names.sort();
        names
    }

    fn ids(&self) -> String {
        self.scalar("SELECT ifnull(group_concat(id, ' ' ORDER BY id), '') FROM sessions")
    }

    /// The texts of a session's rows. An archived one is in round brackets, and a withdrawn one in square brackets.
    fn rows_of(&self, session: &str) -> String {
        self.scalar(&format!(
            "SELECT group_concat(format(iif(active, '%s', compacted, '(%s)', '[%s]'), ifnull(content, 'call')), ' ' ORDER BY id)
             FROM messages WHERE session_id = '{session}'"
        ))
    }

    fn import(&self, name: &str, records: &[Value]) -> Value {
        self.write(name, lines(records));
        self.json(&["sessions", "import", name])
    }

    fn frozen_ids(&self) -> String {
        Vec::from_iter(self.store().frozen_sessions().unwrap().into_iter().map(|session| session.id)).join(" ")
    }

    #[track_caller]
    fn assert_sound(&self) {
        assert_eq!(self.scalar::<u64>("SELECT count(*) FROM pragma_foreign_key_check"), 0);
        for index in ["messages_fts", "messages_fts_trigram"] {
            self.alter(&format!("INSERT INTO {index} ({index}, rank) VALUES ('integrity-check', 1)"));
        }
    }

    /// The result of a command that fails in part.
    #[track_caller]
    fn failing_json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.exits(1, &[&["--json", "--yes"], arguments].concat()).stdout).unwrap()
    }
}

fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

/// A record of Claude Code's, written in the second that is its number. A parent of 0 is none.
fn claude(number: u32, parent: u32, role: &str, content: impl Into<Value>) -> Value {
    let message =
        json!({"role": role, "content": content.into(), "id": (role == "assistant").then(|| format!("m{number}"))});
    json!({"parentUuid": (parent > 0).then(|| format!("u{parent}")), "type": role, "uuid": format!("u{number}"),
           "sessionId": "cc", "timestamp": format!("2026-01-01T00:{:02}:{:02}Z", number / 60, number % 60), "message": message})
}

/// A log in which the user and the assistant take turns to say their record's number.
fn claude_chat(count: u32) -> Vec<Value> {
    (1..=count).map(|n| claude(n, n - 1, ["assistant", "user"][n as usize % 2], format!("w{n}"))).collect()
}

/// Text that does not compress below half its length.
fn noise(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length).map(|at| if at % 40 == 39 { ' ' } else { random.alphanumeric() }).collect()
}

fn mode_of(path: &Path) -> u32 {
    std::os::unix::fs::MetadataExt::mode(&std::fs::metadata(path).unwrap()) & 0o777
}
