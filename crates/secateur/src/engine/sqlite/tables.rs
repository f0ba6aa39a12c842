//! Generic access to the tables that hold a session's rows, with whatever columns the file has.

use rusqlite::types::ToSql;
use rusqlite::{Connection, OptionalExtension, params_from_iter};
use serde::{Deserialize, Serialize};

use super::db::Db;
use super::schema::{quoted, quoted_list};
use crate::engine::sqlite::schema::Schema;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::record::{ExtraColumn, PROMPTS, Record};

/// Positions in the result of [`layout`].
pub(crate) const SESSIONS: usize = 0;
pub(crate) const MESSAGES: usize = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) name: String,
    /// The column that holds the session's id; for the prompts, their hash.
    pub(crate) key: String,
    pub(crate) columns: Vec<Column>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    #[serde(rename = "type")]
    declared: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    default: Option<i64>,
    #[serde(skip)]
    pub(crate) not_null: bool,
    /// The default as an SQL expression. It only ever comes from the store's schema, never from a cold file or export.
    #[serde(skip)]
    pub(crate) default_sql: String,
}

impl Column {
    fn untyped(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            declared: String::new(),
            default: None,
            not_null: false,
            default_sql: "NULL".into(),
        }
    }

    /// A column definition with the same affinity and integer default. The declared type may come from an untrusted
    /// file, so it is never copied into the SQL.
    pub(crate) fn definition(&self) -> String {
        let declared = self.declared.to_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        let affinity = match () {
            () if has(&["INT"]) => "INTEGER",
            () if has(&["CHAR", "CLOB", "TEXT"]) => "TEXT",
            () if has(&["BLOB", "ANY"]) || declared.is_empty() => "BLOB",
            () if has(&["REAL", "FLOA", "DOUB"]) => "REAL",
            () => "NUMERIC",
        };
        let default = self.default.map(|number| format!(" DEFAULT {number}")).unwrap_or_default();
        format!("{} {affinity}{default}", quoted(&self.name))
    }
}

impl From<&ExtraColumn> for Column {
    fn from(extra: &ExtraColumn) -> Self {
        Self { declared: extra.declared_type.clone(), default: extra.default, ..Self::untyped(&extra.name) }
    }
}

impl From<&Column> for ExtraColumn {
    fn from(column: &Column) -> Self {
        Self { name: column.name.clone(), declared_type: column.declared.clone(), default: column.default }
    }
}

impl Table {
    pub(crate) fn read(conn: &Connection, name: &str, key: &str) -> Result<Self> {
        let mut info = conn.prepare_cached(
            "SELECT name, type, dflt_value, \"notnull\" FROM pragma_table_info(?1, 'main') ORDER BY cid",
        )?;
        let columns = info.query_map([name], |row| {
            let default_sql = row.get::<_, Option<String>>(2)?.unwrap_or_else(|| "NULL".into());
            let default = default_sql.parse().ok();
            Ok(Column { name: row.get(0)?, declared: row.get(1)?, default, not_null: row.get(3)?, default_sql })
        })?;
        Ok(Self { name: name.to_owned(), key: key.to_owned(), columns: columns.collect::<Result<_, _>>()? })
    }

    /// Describes a table with untyped columns that exists only in the cold file.
    pub(crate) fn of_blobs(name: &str, columns: &[&str]) -> Self {
        Self {
            name: name.to_owned(),
            key: String::new(),
            columns: columns.iter().map(|name| Column::untyped(name)).collect(),
        }
    }

    /// Adds the record's unknown, non-NULL columns to this description. The database is not changed.
    pub(crate) fn widen_in_memory(&mut self, record: &Record) {
        let missing: Vec<_> = self.lacks(record).map(Column::untyped).collect();
        self.columns.extend(missing);
    }

    pub(crate) fn cells_of(&self, record: &Record) -> Vec<Cell> {
        self.columns.iter().map(|column| record.get(&column.name).clone()).collect()
    }

    pub(crate) fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|known| known.name == column)
    }

    pub(crate) fn has(&self, column: &str) -> bool {
        self.position(column).is_some()
    }

    pub(crate) fn get<'a>(&self, cells: &'a [Cell], column: &str) -> &'a Cell {
        self.position(column).and_then(|at| cells.get(at)).unwrap_or(&Cell::Null)
    }

    pub(crate) fn record(&self, cells: Vec<Cell>) -> Record {
        Record(self.columns.iter().map(|column| column.name.clone()).zip(cells).collect())
    }

    pub(crate) fn add_column(&mut self, conn: &Connection, column: &Column) -> Result<()> {
        conn.execute(&format!("ALTER TABLE {} ADD COLUMN {}", quoted(&self.name), column.definition()), [])?;
        *self = Self::read(conn, &self.name, &self.key)?;
        Ok(())
    }

    /// Visits the session's rows one at a time; messages come in the order of their ids.
    pub(crate) fn each_row(
        &self,
        store: &Db,
        session_id: &dyn ToSql,
        visit: impl FnMut(Vec<Cell>) -> Result<()>,
    ) -> Result<()> {
        let condition = match self.name.as_str() {
            "messages" => "rowid IN (SELECT rowid FROM messages WHERE session_id = ?1) ORDER BY rowid".to_owned(),
            PROMPTS => {
                let tools = if store.schema()?.has_session_column("tool_names") { "tool_names" } else { "NULL" };
                let named = |column| format!("(SELECT {column} FROM sessions WHERE id = ?1)");
                format!("hash IN ({}, {})", named("system_prompt_hash"), named(tools))
            }
            _ => format!("{} = ?1", quoted(&self.key)),
        };
        self.each_row_where(&store.conn, &condition, session_id, visit)
    }

    pub(crate) fn each_row_where(
        &self,
        conn: &Connection,
        condition: &str,
        parameter: &dyn ToSql,
        mut visit: impl FnMut(Vec<Cell>) -> Result<()>,
    ) -> Result<()> {
        let names = quoted_list(self.columns.iter().map(|column| &column.name));
        let mut select =
            conn.prepare_cached(&format!("SELECT {names} FROM {} WHERE {condition}", quoted(&self.name)))?;
        let mut rows = select.query([parameter])?;
        while let Some(row) = rows.next()? {
            visit((0..self.columns.len()).map(|at| row.get(at)).collect::<Result<_, _>>()?)?;
        }
        Ok(())
    }

    pub(crate) fn rows(&self, store: &Db, session_id: &dyn ToSql) -> Result<Vec<Record>> {
        let mut rows = Vec::new();
        self.each_row(store, session_id, |cells| {
            rows.push(self.record(cells));
            Ok(())
        })?;
        Ok(rows)
    }

    /// The record's columns and values that can be inserted. A NULL for a NOT NULL column is left out, so that the
    /// default applies.
    fn accepted<'a>(&self, record: &'a Record) -> (Vec<&'a String>, Vec<&'a Cell>) {
        let takes = |(name, cell): &&(String, Cell)| {
            self.position(name).is_some_and(|at| !(cell.is_null() && self.columns[at].not_null))
        };
        record.0.iter().filter(takes).map(|(name, cell)| (name, cell)).unzip()
    }

    /// The record's non-NULL columns that this table lacks.
    pub(crate) fn lacks<'a>(&self, record: &'a Record) -> impl Iterator<Item = &'a str> {
        record.columns_without_place(|name| self.has(name))
    }

    pub(crate) fn insert(&self, conn: &Connection, record: &Record) -> Result<()> {
        if self.insert_with("INSERT", conn, record)? { Ok(()) } else { Err(self.discards_rows()) }
    }

    pub(crate) fn discards_rows(&self) -> Error {
        Error::new(ErrorKind::Unsupported, format!("a trigger on {:?} discards rows", self.name))
            .with_hint("remove the trigger with the program that made it")
    }

    /// Inserts a row. If its integer primary key is already taken, SQLite assigns a new one.
    pub(crate) fn insert_under_free_key(&self, conn: &Connection, mut record: Record) -> Result<()> {
        if self.insert_with("INSERT OR IGNORE", conn, &record)? {
            return Ok(());
        }
        let numbered =
            "SELECT max(name) FROM pragma_table_info(?1) WHERE pk HAVING count(*) = 1 AND max(type) LIKE 'INTEGER'";
        if let Some(key) = conn.query_row(numbered, [&self.name], |row| row.get::<_, String>(0)).optional()? {
            record.take(&key);
        }
        self.insert(conn, &record)
    }

    /// Inserts a row unless one with its key is there.
    pub(crate) fn insert_unless_present(&self, conn: &Connection, record: &Record) -> Result<()> {
        self.insert_with("INSERT OR IGNORE", conn, record).map(drop)
    }

    fn insert_with(&self, verb: &str, conn: &Connection, record: &Record) -> Result<bool> {
        let (names, cells) = self.accepted(record);
        let (names, marks) = (quoted_list(names), vec!["?"; cells.len()].join(", "));
        let sql = format!("{verb} INTO {} ({names}) VALUES ({marks})", quoted(&self.name));
        Ok(conn.prepare_cached(&sql)?.execute(params_from_iter(cells))? > 0)
    }
}

pub(crate) fn has_prompt_table(schema: &Schema) -> bool {
    schema.has_table(PROMPTS) && schema.has_session_column("system_prompt_hash")
}

/// The tables that hold a session's rows: `sessions`, `messages`, the prompt table if there is one, and then every
/// table that a cascade or a trigger deletes from along with a session.
pub(crate) fn layout(store: &Db) -> Result<Vec<Table>> {
    let mut keys = vec![("sessions".to_owned(), "id".to_owned()), ("messages".into(), "session_id".into())];
    let schema = store.schema()?;
    if has_prompt_table(&schema) {
        keys.push((PROMPTS.into(), "hash".into()));
    }
    let mut dependants = store.conn.prepare_cached(
        "SELECT owner.name, link.\"from\" FROM sqlite_schema AS owner, pragma_foreign_key_list(owner.name) AS link
         WHERE owner.type = 'table' AND link.\"table\" LIKE 'sessions' AND link.on_delete = 'CASCADE'
           AND owner.name NOT IN ('sessions', 'messages')
         UNION
         SELECT owner.name, 'session_id' FROM sqlite_schema AS owner, sqlite_schema AS hook
         WHERE owner.type = 'table' AND owner.sql LIKE 'CREATE TABLE%' AND owner.name NOT IN ('sessions', 'messages')
           AND hook.type = 'trigger' AND hook.tbl_name IN ('sessions', 'messages')
           AND replace(hook.sql, '\"', '') LIKE '%DELETE FROM ' || owner.name || '%'
           AND 'session_id' IN (SELECT name FROM pragma_table_info(owner.name))",
    )?;
    for key in dependants.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))? {
        keys.push(key?);
    }
    // Hermes gives this table a foreign key, but a store that was repaired may have lost it.
    if schema.has_table("session_model_usage") && keys.iter().all(|(name, _)| name != "session_model_usage") {
        keys.push(("session_model_usage".into(), "session_id".into()));
    }
    keys.iter().map(|(name, key)| Table::read(&store.conn, name, key)).collect()
}
