//! The schema objects that can be rebuilt from the rows: search indexes, their views and triggers, and ordinary
//! indexes. This module gives their definitions, and finds the missing and duplicated ones.

use std::collections::BTreeSet;

use rusqlite::Connection;

use super::db::{Db, Tx};
use super::indexes::{self, BUFFER_BYTES, TRIGRAM_INDEX, WORD_INDEX};
use crate::error::Result;

/// The suffixes of the shadow tables that FTS5 creates for every index.
pub(crate) const INDEX_TABLES: [&str; 4] = ["data", "idx", "docsize", "config"];
const EVENTS: [&str; 3] = ["insert", "delete", "update"];

/// The ordinary indexes that every release has, and that Hermes's queries name.
const TABLE_INDEXES: [(&str, &str); 4] = [
    ("idx_messages_session", "messages (session_id, timestamp)"),
    ("idx_messages_session_active", "messages (session_id, active, timestamp)"),
    ("idx_sessions_parent", "sessions (parent_session_id)"),
    ("idx_sessions_started", "sessions (started_at DESC)"),
];

/// The layout of a store's search indexes, inferred from the parts that still exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Design {
    /// Layout 0: each index stores its own copy of the text.
    Inline,
    /// Layouts 1 and 2. A repair replaces these indexes instead of fixing them.
    Interim,
    /// Layout 3.
    Current,
}

impl Design {
    pub(crate) fn of(store: &Db) -> Result<Self> {
        let schema = store.schema()?;
        let [word, trigram] = [WORD_INDEX, TRIGRAM_INDEX].map(|index| schema.tables.get(index));
        let is_interim = word.is_some_and(|sql| !sql.contains("messages_fts_src"))
            || trigram.is_some_and(|sql| sql.contains("tool_calls"));
        let keeps_text =
            schema.has_inline_indexes() || word.or(trigram).is_some_and(|sql| !sql.contains("content_rowid"));
        Ok(match (keeps_text, is_interim) {
            (true, _) => Self::Inline,
            (false, true) => Self::Interim,
            (false, false) => Self::Current,
        })
    }

    /// The name and CREATE statement of an index's view, virtual table and triggers. FTS5's shadow tables are left out.
    pub(crate) fn definitions(self, index: &str) -> Vec<(String, String)> {
        let script = match self {
            Self::Inline => inline_script(index),
            _ => indexes::create_all(),
        };
        let statements: Vec<_> = script.split("CREATE ").skip(1).collect();
        let names =
            [format!("{index}_src"), index.to_owned()].into_iter().chain(EVENTS.map(|on| format!("{index}_{on}")));
        let define = |name: String| {
            let statement = statements.iter().find(|sql| sql.split(' ').take(3).any(|word| word == name))?;
            Some((name, format!("CREATE {statement}")))
        };
        names.filter_map(define).collect()
    }

    pub(crate) fn tables(self, index: &str) -> impl Iterator<Item = String> {
        let tables = INDEX_TABLES.into_iter().chain((self == Self::Inline).then_some("content"));
        tables.map(move |table| format!("{index}_{table}"))
    }
}

/// The SQL expression for the text that an index of layout 0 stores for a row.
pub(crate) fn inline_text(row: &str, content: &str) -> String {
    format!("ifnull({content}, '') || ' ' || ifnull({row}.tool_name, '') || ' ' || ifnull({row}.tool_calls, '')")
}

fn inline_script(index: &str) -> String {
    let tokenizer = if index == TRIGRAM_INDEX { ", tokenize='trigram'" } else { "" };
    let add = format!("INSERT INTO {index} (rowid, content) SELECT new.id, {};", inline_text("new", "new.content"));
    let remove = format!("DELETE FROM {index} WHERE rowid = old.id;");
    format!(
        "CREATE VIRTUAL TABLE {index} USING fts5(content{tokenizer});
         CREATE TRIGGER {index}_insert AFTER INSERT ON messages BEGIN {add} END;
         CREATE TRIGGER {index}_delete AFTER DELETE ON messages BEGIN {remove} END;
         CREATE TRIGGER {index}_update AFTER UPDATE OF content, tool_name, tool_calls ON messages
         BEGIN {remove} {add} END;"
    )
}

fn object_names(conn: &Connection) -> Result<BTreeSet<String>> {
    Ok(conn.prepare("SELECT name FROM sqlite_schema")?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// The names of the schema objects that make up an index, split into those that exist and those that are missing.
pub(crate) fn present_and_missing(
    conn: &Connection,
    design: Design,
    index: &str,
) -> Result<(Vec<String>, Vec<String>)> {
    let objects = object_names(conn)?;
    let defined = design.definitions(index).into_iter().map(|(name, _)| name);
    let expected = defined.filter(|name| design != Design::Interim || !name.ends_with("_src"));
    Ok(expected.chain(design.tables(index)).partition(|name| objects.contains(name)))
}

/// The name and definition of each ordinary index that should be there and is not.
pub(crate) fn missing_table_indexes(conn: &Connection) -> Result<Vec<(&'static str, String)>> {
    let objects = object_names(conn)?;
    let missing = TABLE_INDEXES.into_iter().filter(|(name, _)| !objects.contains(*name));
    Ok(missing.map(|(name, columns)| (name, format!("CREATE INDEX {name} ON {columns}"))).collect())
}

/// An object with several entries in the schema.
pub(crate) struct Duplicate {
    pub(crate) kind: String,
    pub(crate) name: String,
    /// The row of `sqlite_schema` that SQLite reads first.
    pub(crate) first_entry: i64,
    /// Whether the extra entries can be dropped. False for two tables with different root pages, since either may hold
    /// the user's rows.
    pub(crate) is_mendable: bool,
}

pub(crate) fn duplicates(conn: &Connection) -> Result<Vec<Duplicate>> {
    let mut groups = conn.prepare(
        "SELECT type, name, min(rowid), type != 'table' OR name GLOB 'messages_fts*' OR min(rootpage) IS max(rootpage)
         FROM sqlite_schema GROUP BY type, name HAVING count(*) > 1",
    )?;
    let duplicate = |row: &rusqlite::Row<'_>| {
        Ok(Duplicate { kind: row.get(0)?, name: row.get(1)?, first_entry: row.get(2)?, is_mendable: row.get(3)? })
    };
    Ok(groups.query_map([], duplicate)?.collect::<Result<_, _>>()?)
}

/// Builds an index anew in the store's own layout. Each definition that the schema still has is kept word for word.
pub(crate) fn rebuild_search_index(tx: &Tx<'_>, design: Design, index: &str) -> Result<()> {
    let stored = tx.schema()?.tables.get(index).cloned();
    // `DROP TABLE` fails on an FTS5 index that is too damaged to open. Deleting its schema entry turns its shadow
    // tables into ordinary tables, which can be dropped.
    tx.conn.execute_batch(&format!(
        "PRAGMA writable_schema = ON; DELETE FROM sqlite_schema WHERE type = 'table' AND name = '{index}';
         PRAGMA writable_schema = RESET"
    ))?;
    for table in design.tables(index) {
        tx.conn.execute_batch(&format!("DROP TABLE IF EXISTS {table}"))?;
    }
    let (_, missing) = present_and_missing(&tx.conn, design, index)?;
    for (name, ours) in design.definitions(index).iter().filter(|(name, _)| missing.contains(name)) {
        tx.conn.execute_batch(stored.as_ref().filter(|_| name == index).unwrap_or(ours))?;
    }
    let text = inline_text("m", "m.content");
    // A large buffer makes few segments, and so little merging. The setting would otherwise stay in the file.
    tx.conn.execute_batch(&format!("INSERT INTO {index} ({index}, rank) VALUES ('hashsize', {BUFFER_BYTES})"))?;
    tx.conn.execute_batch(&match design {
        Design::Inline => {
            format!("INSERT INTO {index} (rowid, content) SELECT id, {text} FROM messages AS m ORDER BY id")
        }
        _ => format!("INSERT INTO {index} ({index}) VALUES ('rebuild')"),
    })?;
    Ok(tx.conn.execute_batch(&format!("DELETE FROM {index}_config WHERE k = 'hashsize'"))?)
}
