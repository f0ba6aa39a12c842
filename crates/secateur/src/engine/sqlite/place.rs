//! Reads and inserts whole sessions with their values unchanged, for export, import, freeze and thaw.

use rusqlite::{Connection, params_from_iter};

use super::db::Db;
use super::ledger;
use super::notes::Note;
use super::schema::{quoted, quoted_list};
use super::tables::Table;
use crate::engine::query::{Arrival, Inserted};
use crate::engine::sqlite::db::Tx;
use crate::engine::sqlite::tables::{MESSAGES, SESSIONS, has_prompt_table, layout};
use crate::engine::sqlite::{rows, sessions};
use crate::error::Result;
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::record::{PROMPTS, Record, SessionRecord};
use crate::hermes::title::free_title;
use crate::hermes::usual_columns::{MESSAGE_COLUMNS, SESSION_COLUMNS, kind_of};

/// SQLite's limit on the bound parameters of one statement.
const MAX_VARIABLES: usize = 32_766;

/// How a session that enters the store is linked to its parent.
#[derive(Debug, Clone)]
pub(crate) enum Parent {
    None,
    InStore(String),
    /// The link is made when the session with this id is thawed or imported.
    Awaited(String),
}

/// A session's own row. If its parent is frozen or not imported yet, the row still names it.
pub(crate) fn session_row(store: &Db, sessions: &Table, id: CellRef<'_>) -> Result<Option<Record>> {
    let Some(mut row) = sessions.rows(store, &id)?.pop() else { return Ok(None) };
    if row.get("parent_session_id").is_null() {
        row.set("parent_session_id", Note::Parent.get(store, &id.text().unwrap_or_default())?);
    }
    Ok(Some(row))
}

/// Reads everything about a session except its messages. If the id has messages but no row in `sessions`, the record's
/// `row` is empty.
pub(crate) fn session_record(store: &Db, id: CellRef<'_>) -> Result<Option<SessionRecord>> {
    let tables = layout(store)?;
    let row = session_row(store, &tables[SESSIONS], id)?;
    if row.is_none() && !rows::exist(store, id)? {
        return Ok(None);
    }
    let mut record = SessionRecord { row: row.unwrap_or_default(), ..SessionRecord::default() };
    for table in &tables[MESSAGES + 1..] {
        record.dependants.extend(table.rows(store, &id)?.into_iter().map(|row| (table.name.clone(), row)));
    }
    for (table, usual) in [(&tables[SESSIONS], SESSION_COLUMNS), (&tables[MESSAGES], MESSAGE_COLUMNS)] {
        for column in &table.columns {
            if kind_of(usual, &column.name).is_none() {
                record.extra_columns.entry(table.name.clone()).or_default().push(column.into());
            }
        }
    }
    Ok(Some(record))
}

pub(crate) fn insert_session(tx: &Tx<'_>, session: &SessionRecord, arrival: Arrival) -> Result<Inserted> {
    adopt_extra_columns(tx, session)?;
    let sessions = Table::read(&tx.conn, "sessions", "id")?;
    let row = row_with_prompt_placed(tx, session)?;
    let id = row.text("id").unwrap_or_default();
    let mut inserted = Inserted::default();
    note_skipped_values(&mut inserted, &sessions, &row);
    if arrival == Arrival::New {
        // Hermes may have deleted an earlier session with this id, and left our notes about it.
        [Note::Parent, Note::Partial].iter().try_for_each(|note| note.clear(&tx.conn, &id))?;
        ledger::clear_marker(&tx.conn, &id)?;
        return sessions.insert(&tx.conn, &row).map(|()| inserted);
    }
    let parent = match row.text("parent_session_id") {
        Some(parent) if parent == id || sessions::exists(tx, &parent)? => Parent::InStore(parent),
        parent => parent.map_or(Parent::None, Parent::Awaited),
    };
    inserted.new_title = insert_linked(tx, &sessions, row, &parent)?;
    // If a frozen session has the same id, the children that are waiting for this parent id belong to that session.
    if Note::Frozen.get(tx, &id)?.is_none() {
        adopt_children(tx, &id, &id)?;
    }
    insert_dependants(tx, &id, session, &mut inserted)?;
    Ok(inserted)
}

/// Adds the session's extra columns to the store's tables, but only if the store has no sessions yet.
fn adopt_extra_columns(tx: &Tx<'_>, session: &SessionRecord) -> Result<()> {
    if session.extra_columns.is_empty() || tx.conn.prepare_cached("SELECT 1 FROM sessions")?.exists([])? {
        return Ok(());
    }
    for name in ["sessions", "messages"] {
        let mut table = Table::read(&tx.conn, name, "")?;
        for column in session.extra_columns.get(name).into_iter().flatten() {
            if !table.has(&column.name) {
                table.add_column(&tx.conn, &column.into())?;
            }
        }
    }
    Ok(())
}

pub(super) fn set_system_prompt(tx: &Tx<'_>, session_id: &str, prompt: &str) -> Result<()> {
    let mut record = SessionRecord::default();
    record.set_system_prompt(prompt);
    let mut row = row_with_prompt_placed(tx, &record)?;
    sessions::update(tx, session_id, &["system_prompt", "system_prompt_hash"].map(|name| (name, row.take(name))).into())
}

/// Returns the row to insert into `sessions`. The system prompt is written to the prompt table if this store has one,
/// and is otherwise put in that row.
fn row_with_prompt_placed(tx: &Tx<'_>, session: &SessionRecord) -> Result<Record> {
    let mut row = session.row.clone();
    let hash = row.take("system_prompt_hash");
    if !has_prompt_table(&*tx.schema()?) {
        row.set("system_prompt", session.system_prompt().clone());
        return Ok(row);
    }
    for (_, prompt) in session.dependants.iter().filter(|(table, _)| table == PROMPTS) {
        Table::read(&tx.conn, PROMPTS, "hash")?.insert_unless_present(&tx.conn, prompt)?;
    }
    if tx.conn.prepare_cached("SELECT 1 FROM system_prompts WHERE hash = ?1")?.exists([&hash])? {
        row.set("system_prompt_hash", hash);
    }
    Ok(row)
}

/// Inserts the session's rows of other tables. An imported file can name any table, so only the known per-session
/// tables are written.
fn insert_dependants(tx: &Tx<'_>, id: &str, session: &SessionRecord, inserted: &mut Inserted) -> Result<()> {
    let tables = layout(tx)?;
    for (name, row) in session.dependants.iter().filter(|(table, _)| table != PROMPTS) {
        let Some(table) = tables[MESSAGES + 1..].iter().find(|table| table.name == *name) else {
            inserted.skipped_rows.push(name.clone());
            continue;
        };
        let mut row = row.clone();
        row.set(&table.key, id.to_owned());
        note_skipped_values(inserted, table, &row);
        table.insert_under_free_key(&tx.conn, row)?;
    }
    Ok(())
}

fn note_skipped_values(inserted: &mut Inserted, table: &Table, row: &Record) {
    let skipped = table.lacks(row).map(|column| (table.name.clone(), column.to_owned(), row.get(column).clone()));
    inserted.skipped_values.extend(skipped);
}

/// Inserts a session's row and links it to its parent. If its title is taken, it gets a new one, which is returned.
pub(crate) fn insert_linked(
    store: &Tx<'_>,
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
    let is_taken =
        |title: &str| Ok(store.conn.prepare_cached("SELECT 1 FROM sessions WHERE title = ?1")?.exists([title])?);
    let new_title = free_title(&mut row, is_taken)?;
    sessions.insert(&store.conn, &row).map(|()| new_title)
}

/// Links the sessions that wait for a parent with the id `awaited` to the session `id`.
pub(crate) fn adopt_children(store: &Tx<'_>, awaited: &str, id: &str) -> Result<()> {
    let children = Note::Parent.with_value(&store.conn, awaited)?;
    for child in children {
        // Two imported sessions can each name the other as their parent. Skip a link that would create a cycle.
        let mut is_ancestor = store.conn.prepare_cached(
            "WITH RECURSIVE line (id) AS (SELECT ?2 UNION SELECT parent_session_id FROM sessions JOIN line USING (id))
             SELECT 1 FROM line WHERE id = ?1",
        )?;
        if !is_ancestor.exists((&child, id))? {
            let link = "UPDATE sessions SET parent_session_id = ?2 WHERE id = ?1 AND parent_session_id IS NULL";
            store.conn.prepare_cached(link)?.execute((&child, id))?;
        }
        Note::Parent.clear(&store.conn, &child)?;
    }
    Ok(())
}

/// Adds message rows to a session without changing its row in `sessions`. If the rows have ids, these must ascend.
pub(crate) fn add_messages(tx: &Tx<'_>, session_id: &str, rows: &[Record]) -> Result<()> {
    if rows.iter().any(|row| !row.get("display_metadata").is_null()) {
        tx.ensure_display_metadata()?;
    }
    let messages = Table::read(&tx.conn, "messages", "session_id")?;
    let sessions = Table::read(&tx.conn, "sessions", "id")?;
    keeping_session_row(tx, &sessions, session_id, || insert_messages(&tx.conn, &messages, rows))
}

/// Inserts many rows per statement, because each statement adds an FTS5 segment to the search indexes.
///
/// Hermes's triggers would fill in a NULL display position, which is slow in a long session, and a NULL uid, which
/// would change the row. So both are inserted as 0 and set to NULL afterwards.
fn insert_messages(conn: &Connection, messages: &Table, rows: &[Record]) -> Result<()> {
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

/// Runs work on a session's messages, then undoes any change that triggers have made to the session's own row.
pub(crate) fn keeping_session_row<T>(
    store: &Tx<'_>,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hermes::usual_columns::Kind;

    #[test]
    fn the_usual_columns_are_those_of_a_new_file() {
        let conn = Connection::open_in_memory().unwrap();
        conn.execute_batch(include_str!("sql/tables.sql")).unwrap();
        for (table, usual) in [("sessions", SESSION_COLUMNS), ("messages", MESSAGE_COLUMNS)] {
            let mut select =
                conn.prepare("SELECT name, type, \"notnull\", dflt_value FROM pragma_table_info(?1)").unwrap();
            let columns =
                select.query_map([table], |row| <(String, String, bool, Option<String>)>::try_from(row)).unwrap();
            let described = columns.map(Result::unwrap).map(|(name, declared, is_required, default)| match default {
                Some(default) if is_required => format!("{name} {:?}", Kind::Required(default.parse().unwrap())),
                Some(default) if default == "0" => format!("{name} Counter"),
                _ => format!("{name} {}{}", &declared[..1], declared[1..].to_lowercase()),
            });
            assert_eq!(
                Vec::from_iter(described),
                Vec::from_iter(usual.iter().map(|(name, kind)| format!("{name} {kind:?}")))
            );
        }
    }
}
