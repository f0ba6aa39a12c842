//! Copying a store's schema and rows into the draft (the new copy), including objects that Secateur does not know.
//!
//! Every definition is copied verbatim.

use std::sync::Arc;

use rusqlite::Connection;
use rusqlite::types::Value;

use super::omit::{KEPT_MESSAGE, Omit, define_filters};
use super::search_indexes::{self, SearchIndex, Treatment};
use super::work_dir::{WorkDir, attach_source};
use crate::engine::sqlite::cjk::{detach_cjk_index, warn_cjk_detached};
use crate::engine::sqlite::db::{Db, Tx};
use crate::engine::sqlite::schema::{columns_of, quoted, quoted_list};
use crate::engine::sqlite::trigram::{self, AtNul};
use crate::engine::sqlite::{index_state, indexes};
use crate::error::{Error, ErrorKind, Result};
use crate::remedy::Remedy;

/// A row of `sqlite_schema`.
#[derive(Debug, Clone)]
pub(super) struct Object {
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) table: String,
    pub(super) sql: String,
    /// False for views, triggers and virtual tables.
    pub(super) has_pages: bool,
}

/// What the draft will contain.
pub(super) struct Blueprint {
    objects: Vec<Object>,
    pub(super) indexes: Vec<SearchIndex>,
    pub(super) at_nul: AtNul,
    treatment: Treatment,
}

impl Blueprint {
    pub(super) fn read(store: &Db, treatment: Treatment) -> Result<Self> {
        let mut listing = store.conn.prepare(
            "SELECT type, name, tbl_name, sql, ifnull(rootpage, 0) > 0 FROM sqlite_schema WHERE sql NOTNULL ORDER BY rowid",
        )?;
        let object = |row: &rusqlite::Row<'_>| {
            Ok(Object {
                kind: row.get(0)?,
                name: row.get(1)?,
                table: row.get(2)?,
                sql: row.get(3)?,
                has_pages: row.get(4)?,
            })
        };
        let mut objects: Vec<Object> = listing.query_map([], object)?.collect::<Result<_, _>>()?;
        match treatment {
            Treatment::Merge => {}
            Treatment::Refill => require_removable_rows(store, &objects)?,
            Treatment::Replace => objects.retain(|object| !index_state::is_part(&object.name)),
        }
        let indexes = SearchIndex::all(store, treatment)?;
        let at_nul = if treatment == Treatment::Replace { store.settle_new_trigram() } else { store.settle_trigram() }?;
        Ok(Self { objects, indexes, at_nul, treatment })
    }

    /// The tables whose rows are copied. The search indexes are built separately.
    pub(super) fn copied_tables(&self) -> impl Iterator<Item = &str> {
        let tables = self.objects.iter().filter(|object| object.is_stored_table()).map(|table| table.name.as_str());
        // Inserts raise the AUTOINCREMENT counters, so `sqlite_sequence` is copied last.
        let (counters, others): (Vec<_>, Vec<_>) = tables.partition(|&table| table == "sqlite_sequence");
        others.into_iter().chain(counters).filter(|table| !self.indexes.iter().any(|index| index.builds(table)))
    }
}

impl Object {
    fn is_stored_table(&self) -> bool {
        self.kind == "table" && self.has_pages
    }
}

/// Refuses a store in which an unknown table refers to messages, or an unknown virtual table is filled by a trigger on
/// them. Leaving a row out of a copy fires no trigger or cascade, so those tables would go stale.
fn require_removable_rows(store: &Db, objects: &[Object]) -> Result<()> {
    store.schema()?.require_no_message_referrers()?;
    let on_messages = |object: &&Object| object.kind == "trigger" && object.table.eq_ignore_ascii_case("messages");
    let is_fed = |table: &&Object| objects.iter().filter(on_messages).any(|trigger| trigger.sql.contains(&table.name));
    let is_unknown_index =
        |it: &&Object| it.kind == "table" && !it.has_pages && !it.name.starts_with(indexes::WORD_INDEX);
    let Some(index) = objects.iter().filter(is_unknown_index).find(is_fed) else { return Ok(()) };
    let message =
        format!("the unknown index {:?} follows the messages, and a copy would leave it out of step", index.name);
    Err(Error::new(ErrorKind::Unsupported, message).with_remedy(Remedy::WorkOnline))
}

/// Creates the draft with all rows and b-tree indexes. The triggers come last, so that none fires.
pub(super) fn tables(
    work_dir: &WorkDir,
    blueprint: &Blueprint,
    omit: &Arc<Omit>,
    shrinks_in_steps: bool,
) -> Result<()> {
    let draft = work_dir.write(&work_dir.draft_path())?;
    let conn = &draft.conn;
    copy_header(&work_dir.read_store()?.conn, conn, shrinks_in_steps)?;
    attach_source(conn, work_dir.store_path())?;
    define_filters(conn, omit, Some(work_dir))?;
    conn.execute_batch("BEGIN; PRAGMA writable_schema = ON")?;
    for table in blueprint.objects.iter().filter(|object| object.is_stored_table()) {
        // `sqlite_sequence` may exist already: SQLite creates it with the first AUTOINCREMENT table.
        if !conn.table_exists(Some("main"), table.name.as_str())? {
            conn.execute_batch(&table.sql)?;
        }
    }
    for table in blueprint.copied_tables() {
        let (name, columns) = (quoted(table), column_list(conn, table)?);
        conn.execute_batch(&format!(
            "DELETE FROM main.{name}; INSERT INTO main.{name} ({columns}) {}",
            select_kept(table, &columns, "source")
        ))?;
    }
    for index in blueprint.objects.iter().filter(|object| object.kind == "index") {
        conn.execute_batch(&index.sql)?;
    }
    // Insert these definitions directly, as VACUUM does, so that objects which need an extension we lack survive.
    let mut define = conn.prepare("INSERT INTO main.sqlite_schema VALUES (?1, ?2, ?3, 0, ?4)")?;
    for object in blueprint.objects.iter().filter(|object| !object.has_pages) {
        define.execute([&object.kind, &object.name, &object.table, &object.sql])?;
    }
    conn.execute_batch("COMMIT; PRAGMA writable_schema = RESET; DETACH source")?;
    if blueprint.treatment == Treatment::Replace {
        conn.execute_batch(&indexes::create_all())?;
    }
    Ok(())
}

/// Runs `adjust` on the draft, then vacuums the draft if more than 1% of its pages are free.
pub(super) fn finish(
    work_dir: &WorkDir,
    blueprint: &Blueprint,
    adjust: impl FnOnce(&Tx<'_>) -> Result<()>,
) -> Result<()> {
    let draft = work_dir.write(&work_dir.draft_path())?;
    let (conn, schema) = (&draft.conn, draft.schema()?);
    conn.execute_batch("BEGIN")?;
    adjust(&Tx::on_private_copy(&draft))?;
    if blueprint.treatment == Treatment::Refill && schema.cjk_triggers().next().is_some() {
        detach_cjk_index(conn, &schema)?;
        warn_cjk_detached();
    }
    if schema.has_table("state_meta") {
        trigram::remember_way(conn, blueprint.at_nul)?;
    }
    conn.execute_batch("COMMIT")?;
    let is_loose = "SELECT freelist_count * 100 > page_count FROM pragma_freelist_count, pragma_page_count";
    if conn.query_row(is_loose, [], |row| row.get(0))? {
        let tight = work_dir.folder().join("tight.db");
        conn.execute("VACUUM INTO ?1", [rusqlite::types::ValueRef::Text(tight.as_os_str().as_encoded_bytes())])?;
        drop(draft);
        std::fs::rename(tight, work_dir.draft_path())?;
    }
    Ok(())
}

fn copy_header(store: &Connection, draft: &Connection, shrinks_in_steps: bool) -> Result<()> {
    for setting in ["page_size", "encoding", "auto_vacuum", "application_id", "user_version"] {
        let mut value: Value = store.pragma_query_value(None, setting, |row| row.get(0))?;
        if shrinks_in_steps && setting == "auto_vacuum" && value == Value::Integer(0) {
            value = Value::Text("INCREMENTAL".into());
        }
        draft.pragma_update(None, setting, value)?;
    }
    Ok(())
}

/// The table's columns, preceded by `_rowid_` if no column is an alias for it. Other programs may rely on rowids.
pub(super) fn column_list(conn: &Connection, table: &str) -> Result<String> {
    let has_hidden_rowid = conn.query_row(
        "SELECT NOT wr AND (SELECT group_concat(upper(type)) FROM pragma_table_info(?1, 'main') WHERE pk) IS NOT 'INTEGER'
         FROM pragma_table_list(?1) WHERE schema = 'main'",
        [table],
        |row| row.get(0),
    )?;
    Ok(format!("{}{}", if has_hidden_rowid { "_rowid_, " } else { "" }, quoted_list(columns_of(conn, table)?)))
}

/// Selects the rows that the copy keeps, in the table's own order. Needs [`define_filters`].
pub(super) fn select_kept(table: &str, columns: &str, database: &str) -> String {
    let condition = match table {
        "messages" => KEPT_MESSAGE.to_owned(),
        "sessions" => "keeps_session(id)".to_owned(),
        _ if search_indexes::holds_inline_text(table) => {
            format!("id IN (SELECT id FROM {database}.messages WHERE {KEPT_MESSAGE})")
        }
        _ => "true".to_owned(),
    };
    format!("SELECT {columns} FROM {database}.{} NOT INDEXED WHERE {condition}", quoted(table))
}
