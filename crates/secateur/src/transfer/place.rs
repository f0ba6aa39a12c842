//! Putting a session's rows into a store exactly as they were, and the notes that keep its links meanwhile.

use rusqlite::{Connection, params_from_iter};

use super::tables::{Record, Table};
use crate::error::Result;
use crate::store::cell::Cell;
use crate::store::schema::{quoted, quoted_list};
use crate::store::{ReadOnlyStore, meta, set_meta};

/// Before a child's id, in `state_meta`: its parent, while that is not in the store and the column must be NULL.
const PARENT_KEY: &str = "secateur.parent.";
/// Before a session's id: only some of its rows are in the store, and the cold file has them all.
const PARTIAL_KEY: &str = "secateur.partial.";
const MAX_TITLE_CHARS: usize = 100;
/// In one statement of SQLite.
const MAX_VARIABLES: usize = 32_766;

fn note(store: &ReadOnlyStore, prefix: &str, id: &str) -> Result<Option<String>> {
    if store.schema()?.has_table("state_meta") { meta(&store.conn, &format!("{prefix}{id}")) } else { Ok(None) }
}

fn set_note(conn: &Connection, prefix: &str, id: &str, value: Option<&str>) -> Result<()> {
    let key = format!("{prefix}{id}");
    match value {
        Some(value) => set_meta(conn, &key, value),
        None => Ok(conn.prepare_cached("DELETE FROM state_meta WHERE key = ?1")?.execute([key]).map(drop)?),
    }
}

pub(super) fn absent_parent(store: &ReadOnlyStore, id: &str) -> Result<Option<String>> {
    note(store, PARENT_KEY, id)
}

pub(super) fn is_partial(store: &ReadOnlyStore, id: &str) -> Result<bool> {
    Ok(note(store, PARTIAL_KEY, id)?.is_some())
}

pub(super) fn set_partial(conn: &Connection, id: &str, partial: bool) -> Result<()> {
    set_note(conn, PARTIAL_KEY, id, partial.then_some("1"))
}

/// Whether the store has this session with all its rows.
pub(super) fn has_whole(store: &ReadOnlyStore, id: &str) -> Result<bool> {
    Ok(store.find_session(id)?.is_some() && !is_partial(store, id)?)
}

/// A session's own row, with its parent filled in also while that is away.
pub(super) fn session_row(store: &ReadOnlyStore, sessions: &Table, id: &Cell) -> Result<Option<Record>> {
    let Some(mut row) = sessions.rows(store, id)?.pop() else { return Ok(None) };
    if row.get("parent_session_id").is_null() {
        row.set("parent_session_id", absent_parent(store, &id.text().unwrap_or_default())?);
    }
    Ok(Some(row))
}

/// Turns the links to a session that is leaving into notes, and drops the notes about it.
pub(super) fn detach(conn: &Connection, id: &str) -> Result<()> {
    let mut remember = conn.prepare_cached(
        "INSERT OR REPLACE INTO state_meta (key, value) SELECT ?1 || id, ?2 FROM sessions WHERE parent_session_id = ?2",
    )?;
    remember.execute([PARENT_KEY, id])?;
    conn.prepare_cached("UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?1")?.execute([id])?;
    [PARENT_KEY, PARTIAL_KEY].into_iter().try_for_each(|prefix| set_note(conn, prefix, id, None))
}

/// Inserts a session's own row and links it to its parent and children. Returns its new title if its own is taken.
pub(super) fn insert_session(store: &ReadOnlyStore, sessions: &Table, mut row: Record) -> Result<Option<String>> {
    let (id, parent) = (row.text("id").unwrap_or_default(), row.text("parent_session_id"));
    let is_away = |parent: &str| Ok::<_, crate::Error>(parent != id && store.find_session(parent)?.is_none());
    let waits = parent.as_deref().map(is_away).transpose()? == Some(true);
    if waits {
        row.take("parent_session_id");
    }
    set_note(&store.conn, PARENT_KEY, &id, parent.as_deref().filter(|_| waits))?;
    set_partial(&store.conn, &id, false)?;
    let new_title = other_title(&store.conn, row.get("title"))?;
    if new_title.is_some() {
        row.set("title", new_title.clone());
    }
    sessions.insert(&store.conn, &row)?;
    adopt_children(store, &id)?;
    Ok(new_title)
}

/// Hermes reads `#2` as a later segment of the same conversation, so the number goes in brackets.
fn other_title(conn: &Connection, title: &Cell) -> Result<Option<String>> {
    let mut lookup = conn.prepare_cached("SELECT 1 FROM sessions WHERE title = ?1")?;
    if !lookup.exists([title])? {
        return Ok(None);
    }
    let (stem, mut number) = (title.text().unwrap_or_default(), 2_u64);
    loop {
        let suffix = format!(" ({number})");
        let other = stem.chars().take(MAX_TITLE_CHARS - suffix.len()).collect::<String>() + &suffix;
        if !lookup.exists([&other])? {
            return Ok(Some(other));
        }
        number += 1;
    }
}

fn adopt_children(store: &ReadOnlyStore, id: &str) -> Result<()> {
    let mut waiting = store.conn.prepare_cached(
        "SELECT substr(key, length(?1) + 1) FROM state_meta WHERE key > ?1 AND key < ?1 || x'ff' AND value = ?2",
    )?;
    let children: Vec<Cell> = waiting.query_map([PARENT_KEY, id], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let ancestors = if children.is_empty() { Vec::new() } else { store.ancestry(id)? };
    for child in children {
        let name = child.text().unwrap_or_default();
        if ancestors.iter().all(|ancestor| ancestor.id != name) {
            let link = "UPDATE sessions SET parent_session_id = ?2 WHERE id = ?1 AND parent_session_id IS NULL";
            store.conn.prepare_cached(link)?.execute((&child, id))?;
        }
        set_note(&store.conn, PARENT_KEY, &name, None)?;
    }
    Ok(())
}

/// Inserts messages, whose ids rise if they have any. One statement takes many, as each makes an index segment.
///
/// Hermes's triggers would fill in a missing display position, at a cost that grows with the session, and a uid that
/// is given as NULL. Both get a stand-in that is then cleared.
pub(super) fn insert_messages(conn: &Connection, messages: &Table, rows: &[Record]) -> Result<()> {
    let stays_null = |row: &Record, name: &str| {
        (name == "display_order" || name == "message_uid" && row.has(name)) && row.get(name).is_null()
    };
    for rows in rows.chunks(MAX_VARIABLES / messages.columns.len().max(1)) {
        let (mut tuples, mut cells) = (Vec::new(), Vec::new());
        for row in rows {
            let values = messages.columns.iter().map(|column| match row.get(&column.name) {
                Cell::Null if stays_null(row, &column.name) => "0",
                Cell::Null if column.not_null || !row.has(&column.name) => &column.default_sql,
                Cell::Null => "NULL",
                cell => {
                    cells.push(cell);
                    "?"
                }
            });
            tuples.push(format!("({})", values.collect::<Vec<_>>().join(", ")));
        }
        let names = quoted_list(messages.columns.iter().map(|column| &column.name));
        let mut insert =
            conn.prepare(&format!("INSERT INTO messages ({names}) VALUES {} RETURNING id", tuples.join(", ")))?;
        let mut ids: Vec<i64> =
            insert.query_map(params_from_iter(cells), |row| row.get(0))?.collect::<Result<_, _>>()?;
        if ids.len() != rows.len() {
            return Err(messages.discards_rows());
        }
        ids.sort_unstable();
        for name in ["display_order", "message_uid"].into_iter().filter(|name| messages.has(name)) {
            let unset: Vec<_> =
                ids.iter().zip(rows).filter(|(_, row)| stays_null(row, name)).map(|(id, _)| id).collect();
            let clear = format!("UPDATE messages SET {name} = NULL WHERE id IN (SELECT value FROM json_each(?1))");
            conn.prepare_cached(&clear)?.execute([serde_json::json!(unset).to_string()])?;
        }
    }
    Ok(())
}

/// Runs work on a session's messages, then takes back whatever unknown triggers made of its own row.
pub(super) fn keeping_session_row<T>(
    store: &ReadOnlyStore,
    sessions: &Table,
    id: &str,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let before = sessions.rows(store, &id)?.pop().unwrap_or_default();
    let outcome = work()?;
    let after = sessions.rows(store, &id)?.pop().unwrap_or_default();
    for (name, cell) in before.0.iter().filter(|(name, cell)| after.get(name) != cell) {
        store.conn.execute(&format!("UPDATE sessions SET {} = ?2 WHERE id = ?1", quoted(name)), (id, cell))?;
    }
    Ok(outcome)
}
