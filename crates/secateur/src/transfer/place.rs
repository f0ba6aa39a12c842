//! Putting a session's rows into a store exactly as they were.

use rusqlite::{Connection, params_from_iter};

use super::ledger;
use super::notes::Note;
use super::tables::{Record, Table};
use crate::error::Result;
use crate::store::ReadOnlyStore;
use crate::store::cell::Cell;
use crate::store::schema::{quoted, quoted_list};

const MAX_TITLE_CHARS: usize = 100;
/// In one statement of SQLite.
const MAX_VARIABLES: usize = 32_766;

/// How a session that enters the store is linked to its parent.
#[derive(Debug, Clone)]
pub(super) enum Parent {
    None,
    InStore(String),
    /// The link is made when the session with this id is thawed or imported.
    Awaited(String),
}

/// A session's own row, with its parent filled in also while that is away.
pub(super) fn session_row(store: &ReadOnlyStore, sessions: &Table, id: &Cell) -> Result<Option<Record>> {
    let Some(mut row) = sessions.rows(store, id)?.pop() else { return Ok(None) };
    if row.get("parent_session_id").is_null() {
        row.set("parent_session_id", Note::Parent.get(store, &id.text().unwrap_or_default())?);
    }
    Ok(Some(row))
}

/// Inserts an imported session's own row and links it to its parent and children. Returns its new title if its own
/// is taken.
pub(super) fn insert_session(store: &ReadOnlyStore, sessions: &Table, row: Record) -> Result<Option<String>> {
    let id = row.text("id").unwrap_or_default();
    let parent = match row.text("parent_session_id") {
        Some(parent) if parent == id || store.find_session(&parent)?.is_some() => Parent::InStore(parent),
        parent => parent.map_or(Parent::None, Parent::Awaited),
    };
    let new_title = insert_linked(store, sessions, row, &parent)?;
    // If a frozen session has this id too, the children are its own.
    if Note::Frozen.get(store, &id)?.is_none() {
        adopt_children(store, &id, &id)?;
    }
    Ok(new_title)
}

pub(super) fn insert_linked(
    store: &ReadOnlyStore,
    sessions: &Table,
    mut row: Record,
    parent: &Parent,
) -> Result<Option<String>> {
    let id = row.text("id").unwrap_or_default();
    [Note::Parent, Note::Partial].iter().try_for_each(|note| note.clear(&store.conn, &id))?;
    ledger::clear_marker(&store.conn, &id)?;
    match parent {
        Parent::InStore(parent) if row.text("parent_session_id").as_ref() == Some(parent) => {}
        Parent::InStore(parent) => row.set("parent_session_id", parent.clone()),
        Parent::None | Parent::Awaited(_) => _ = row.take("parent_session_id"),
    }
    if let Parent::Awaited(parent) = parent {
        Note::Parent.set(&store.conn, &id, parent)?;
    }
    let new_title = other_title(&store.conn, row.get("title"))?;
    if new_title.is_some() {
        row.set("title", new_title.clone());
    }
    sessions.insert(&store.conn, &row).map(|()| new_title)
}

fn other_title(conn: &Connection, title: &Cell) -> Result<Option<String>> {
    let mut lookup = conn.prepare_cached("SELECT 1 FROM sessions WHERE title = ?1")?;
    if !lookup.exists([title])? {
        return Ok(None);
    }
    let stem = title.text().unwrap_or_default();
    let mut number = 2;
    while lookup.exists([numbered(&stem, number)])? {
        number += 1;
    }
    Ok(Some(numbered(&stem, number)))
}

/// Hermes reads `#2` as a later segment of the same conversation, so the number goes in brackets.
fn numbered(title: &str, number: u64) -> String {
    let suffix = format!(" ({number})");
    title.chars().take(MAX_TITLE_CHARS - suffix.len()).collect::<String>() + &suffix
}

/// Whether a stored title is this one, or what it became because another session had it.
pub(super) fn is_title_for(stored: &str, title: &str) -> bool {
    let number = stored.strip_suffix(')').and_then(|rest| rest.rsplit_once('(')?.1.parse().ok());
    stored == title || number.is_some_and(|number| numbered(title, number) == stored)
}

/// Links the sessions that wait for a parent with the id `awaited` to the session `id`.
pub(super) fn adopt_children(store: &ReadOnlyStore, awaited: &str, id: &str) -> Result<()> {
    let children = Note::Parent.with_value(&store.conn, awaited)?;
    let ancestors = if children.is_empty() { Vec::new() } else { store.ancestry(id)? };
    for child in children {
        if ancestors.iter().all(|ancestor| ancestor.id != child) {
            let link = "UPDATE sessions SET parent_session_id = ?2 WHERE id = ?1 AND parent_session_id IS NULL";
            store.conn.prepare_cached(link)?.execute((&child, id))?;
        }
        Note::Parent.clear(&store.conn, &child)?;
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
