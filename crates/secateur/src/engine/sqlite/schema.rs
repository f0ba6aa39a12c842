//! A store's tables, columns and triggers. Features are detected from these, never from the schema version number.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use rusqlite::Connection;

use super::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::columns::Columns;

/// SQL conditions on a row of `messages`. Hermes reads a NULL `active` as live.
pub(crate) const LIVE: &str = "active IS NOT 0";
pub(crate) const VISIBLE: &str = "(active IS NOT 0 OR compacted = 1)";

#[derive(Debug)]
pub(crate) struct Schema {
    pub(crate) cookie: i64,
    pub(crate) columns: Arc<Columns>,
    /// Each table's definition, by name.
    pub(crate) tables: BTreeMap<String, String>,
    pub(crate) triggers: BTreeSet<String>,
    /// The indexes on `messages` that start with `session_id` and cover every row.
    pub(crate) session_indexes: Vec<String>,
    id_is_the_key: bool,
    has_ledger: bool,
}

impl Schema {
    pub(crate) fn read(conn: &Connection, cookie: i64) -> Result<Self> {
        let names = |sql: &str| -> Result<Vec<String>> {
            Ok(conn.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        };
        let mut tables = conn.prepare("SELECT name, ifnull(sql, '') FROM sqlite_schema WHERE type = 'table'")?;
        Ok(Self {
            cookie,
            columns: Arc::new(Columns {
                messages: columns_of(conn, "messages")?,
                sessions: columns_of(conn, "sessions")?,
                takes_any: false,
                message_referrers: names(
                    "SELECT DISTINCT t.name FROM sqlite_schema AS t, pragma_foreign_key_list(t.name) AS link
                 WHERE t.type = 'table' AND link.\"table\" = 'messages' COLLATE NOCASE",
                )?,
            }),
            tables: tables.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?,
            triggers: names("SELECT name FROM sqlite_schema WHERE type = 'trigger'")?.into_iter().collect(),
            session_indexes: names(
                "SELECT list.name FROM pragma_index_list('messages') AS list, pragma_index_xinfo(list.name) AS part
                 WHERE NOT list.partial AND part.seqno = 0 AND part.name = 'session_id' AND part.coll = 'BINARY'",
            )?,
            id_is_the_key: names("SELECT name || ' ' || upper(type) FROM pragma_table_info('messages') WHERE pk")?
                == ["id INTEGER"],
            has_ledger: columns_of(conn, "session_admissions")?.iter().any(|column| column == "target_session_id")
                && !columns_of(conn, "worker_executions")?.is_empty()
                && !columns_of(conn, "worker_receipts")?.is_empty(),
        })
    }

    pub(crate) fn has_table(&self, name: &str) -> bool {
        self.tables.contains_key(name)
    }

    /// Whether the store has the tables in which current Hermes records requests and the work on them.
    pub(crate) fn has_ledger(&self) -> bool {
        self.has_ledger
    }

    /// The column for a SELECT list, or NULL in a store that lacks it.
    pub(crate) fn message_column_or_null<'a>(&self, name: &'a str) -> &'a str {
        if self.has_message_column(name) { name } else { "NULL" }
    }

    /// Whether this search index exists and all three of its triggers feed it.
    pub(crate) fn index_is_attached(&self, index: &str) -> bool {
        self.has_table(index)
            && ["insert", "delete", "update"].iter().all(|event| self.triggers.contains(&format!("{index}_{event}")))
    }

    /// Whether the search indexes keep their own copy of the text, as in layout 0.
    pub(crate) fn has_inline_indexes(&self) -> bool {
        [WORD_INDEX, TRIGRAM_INDEX].iter().any(|index| self.has_table(&format!("{index}_content")))
    }

    pub(crate) fn cjk_triggers(&self) -> impl Iterator<Item = &String> {
        self.triggers.iter().filter(|name| name.starts_with("messages_fts_cjk_"))
    }

    pub(crate) fn require_hermes(&self) -> Result<()> {
        let in_messages =
            ["id", "session_id", "role", "content", "tool_call_id", "tool_calls", "tool_name", "timestamp"];
        let in_sessions = ["id", "source", "started_at", "ended_at", "model_config", "parent_session_id"];
        if !in_messages.iter().all(|name| self.has_message_column(name))
            || !in_sessions.iter().all(|name| self.has_session_column(name))
        {
            let tables: Vec<_> = self.tables.keys().take(5).map(String::as_str).collect();
            return Err(not_a_store(&match tables.as_slice() {
                [] => "it is empty".to_owned(),
                _ => format!("it is another program's SQLite database, with the tables {}", tables.join(", ")),
            }));
        }
        if !self.has_message_column("active") || !self.has_message_column("compacted") || !self.has_table("state_meta")
        {
            return Err(Error::new(ErrorKind::Unsupported, "this store was last opened by a Hermes older than 0.18")
                .with_hint("open it once with Hermes 0.19 or later, which upgrades it"));
        }
        Ok(())
    }

    pub(crate) fn require_writable(&self) -> Result<()> {
        if self.id_is_the_key {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Unsupported,
            "messages.id is not an integer primary key, so rows cannot be named safely",
        )
        .with_hint("export the sessions and import them into a new store"))
    }
}

impl Deref for Schema {
    type Target = Columns;

    fn deref(&self) -> &Columns {
        &self.columns
    }
}

pub(crate) fn not_a_store(why: &str) -> Error {
    Error::new(ErrorKind::NotAStore, format!("not a Hermes store: {why}; it was left untouched"))
        .with_hint("name a Hermes state.db, usually ~/.hermes/state.db")
}

/// The columns that can be written, in the file's order. Empty if there is no such table.
pub(crate) fn columns_of(conn: &Connection, table: &str) -> Result<Vec<String>> {
    let mut names = conn.prepare_cached("SELECT name FROM pragma_table_info(?1, 'main') ORDER BY cid")?;
    Ok(names.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// A SELECT list of these columns, with NULL for each that the table lacks.
pub(crate) fn select_list(wanted: &[&str], present: &[String]) -> String {
    let or_null = |&name: &&str| if present.iter().any(|column| column == name) { quoted(name) } else { "NULL".into() };
    wanted.iter().map(or_null).collect::<Vec<_>>().join(", ")
}

/// A table or column name, safe to put in SQL.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Names as a quoted list for SQL.
pub(crate) fn quoted_list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", ")
}
