//! Reading and changing rows of `messages`.

use rusqlite::params_from_iter;
use serde_json::json;

use crate::engine::query::{Ids, Order, RowQuery, Select, VisitRow};
use crate::engine::sqlite::db::{Db, Tx};
use crate::engine::sqlite::driver::cells_of;
use crate::engine::sqlite::schema::{LIVE, quoted, select_list};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::columns::DISPLAY_COLUMNS;
use crate::hermes::record::{BATCH_ROWS, RowRef};
use crate::hermes::row::{Changes, Row, RowState, StoredRow};
use crate::hermes::usual_columns::{MESSAGE_COLUMNS, kind_of};
use crate::message::MessageId;
use crate::remedy::Remedy;

const INDEX_IN_ID_ORDER: &str = "idx_messages_session_id";

pub(super) fn each(store: &Db, query: &RowQuery<'_>, select: Select<'_>, visit: &mut VisitRow<'_>) -> Result<()> {
    if query.must_be_complete {
        require_agreeing_indexes(store, query.session_id)?;
    }
    let schema = store.schema()?;
    let names = match select {
        Select::All => schema.messages.iter().map(String::as_str).collect(),
        Select::These(names) => names.to_vec(),
    };
    let (clauses, values) = clauses_for(query, schema.session_indexes.iter().any(|index| index == INDEX_IN_ID_ORDER));
    let sql = format!("SELECT {} FROM messages {clauses}", select_list(&names, &schema.messages));
    let mut statement = store.conn.prepare_cached(&sql)?;
    let mut results = statement.query(params_from_iter(values))?;
    while let Some(result) = results.next()? {
        if visit(RowRef { names: &names, cells: &cells_of(result, names.len())? })?.is_break() {
            break;
        }
    }
    Ok(())
}

/// The WHERE and ORDER BY clauses, and their parameters. A `+` keeps SQLite from choosing that column's index.
fn clauses_for<'a>(query: &RowQuery<'a>, has_index_in_id_order: bool) -> (String, Vec<CellRef<'a>>) {
    let mut values = vec![query.session_id];
    let mut indexed = String::from("session_id = ?");
    match query.is_live {
        Some(true) => indexed += &format!(" AND {LIVE}"),
        Some(false) => indexed += " AND active = 0",
        None => {}
    }
    if let Some(timestamp) = query.timestamp {
        indexed += " AND timestamp = ?";
        values.push(timestamp);
    }
    if let Ids::From(_) = query.ids {
        let is_by_id_alone = query.is_live.is_none() && query.timestamp.is_none();
        indexed += if is_by_id_alone { " AND id >= ?" } else { " AND +id >= ?" };
    }
    // Callers who want the newest rows mostly stop early, and then should not pay for the others' ids.
    let walks_index = has_index_in_id_order && matches!((query.ids, query.order), (Ids::Any, Order::NewestFirst));
    let mut condition = match (query.ids, query.order) {
        (Ids::Only(_), _) => format!("+{indexed} AND id = ?"),
        _ if walks_index => indexed,
        // The subquery gets the ids from an index, in order. SQLite then needs no sort, and reads only the visited
        // rows.
        (_, Order::OldestFirst | Order::NewestFirst) => format!("id IN (SELECT id FROM messages WHERE {indexed})"),
        (_, Order::ByTimestamp | Order::Any) => indexed,
    };
    if let Ids::Only(id) | Ids::From(id) = query.ids {
        values.push(CellRef::Integer(id.0));
    }
    for (test, text) in [(" AND role = ?", query.role), (" AND instr(content, ?)", query.body_contains)] {
        if let Some(text) = text {
            condition += test;
            values.push(text.into());
        }
    }
    let order = match query.order {
        Order::OldestFirst => "ORDER BY id",
        Order::NewestFirst => "ORDER BY id DESC",
        Order::ByTimestamp => "ORDER BY timestamp, id",
        Order::Any => "",
    };
    let index = if walks_index { format!("INDEXED BY {INDEX_IN_ID_ORDER}") } else { String::new() };
    (format!("{index} WHERE {condition} {order}"), values)
}

/// Fails if the indexes on `session_id` disagree about a session's rows. A damaged one would silently hide rows.
fn require_agreeing_indexes(store: &Db, session_id: CellRef<'_>) -> Result<()> {
    let mut answers = Vec::new();
    for index in &store.schema()?.session_indexes {
        let sql =
            format!("SELECT count(*), total(id) FROM messages INDEXED BY {} WHERE session_id = ?1", quoted(index));
        answers.push(store.conn.prepare_cached(&sql)?.query_row([session_id], |row| <(i64, f64)>::try_from(row))?);
    }
    if answers.windows(2).all(|pair| pair[0] == pair[1]) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Damaged, "the store's indexes disagree on a session's rows").with_remedy(Remedy::Check))
}

pub(super) fn exist<'a>(store: &Db, session_id: impl Into<CellRef<'a>>) -> Result<bool> {
    Ok(store.conn.prepare_cached("SELECT 1 FROM messages WHERE session_id = ?1")?.exists([session_id.into()])?)
}

pub(super) fn newest_id(store: &Db) -> Result<i64> {
    Ok(store.conn.query_row("SELECT ifnull(max(id), 0) FROM messages", [], |row| row.get(0))?)
}

/// Without an `id`, the row gets the next one.
pub(super) fn insert(
    tx: &Tx<'_>,
    session_id: &str,
    id: Option<MessageId>,
    row: &Row,
    state: RowState,
) -> Result<MessageId> {
    if !row.get("display_metadata").is_null() {
        tx.ensure_display_metadata()?;
    }
    let mut flags = state.flags();
    flags.extend(id.map(|id| ("id", Cell::Integer(id.0))));
    let flags = flags.iter().map(|(name, cell)| (*name, cell));
    let (names, cells): (Vec<_>, Vec<_>) = row.cells().filter(|(_, cell)| !cell.is_null()).chain(flags).unzip();
    let sql =
        format!("INSERT INTO messages (session_id, {}) VALUES (?{})", names.join(", "), ", ?".repeat(names.len()));
    let values = [session_id.into()].into_iter().chain(cells.into_iter().map(Cell::as_ref));
    tx.conn.prepare_cached(&sql)?.execute(params_from_iter(values))?;
    Ok(MessageId(tx.conn.last_insert_rowid()))
}

/// Inserts many rows with one statement, because each statement adds an FTS5 segment to the search indexes.
pub(super) fn insert_live(tx: &Tx<'_>, rows: &[(&str, Row)]) -> Result<Vec<MessageId>> {
    if let [(session_id, row)] = rows {
        return Ok(vec![insert(tx, session_id, None, row, RowState::Live)?]);
    }
    let is_filled = |name: &&str| rows.iter().any(|(_, row)| !row.get(name).is_null());
    let names = Vec::from_iter(StoredRow::COLUMNS.into_iter().filter(is_filled));
    if names.contains(&"display_metadata") {
        tx.ensure_display_metadata()?;
    }
    let tuple = format!("(1, 0, ?{})", ", ?".repeat(names.len()));
    let mut ids = Vec::new();
    for rows in rows.chunks(BATCH_ROWS) {
        let sql = format!(
            "INSERT INTO messages (active, compacted, session_id, {}) VALUES {} RETURNING id",
            names.join(", "),
            vec![tuple.as_str(); rows.len()].join(", ")
        );
        let values = rows.iter().flat_map(|(session_id, row)| {
            let value = |&name: &&str| match (row.get(name), kind_of(MESSAGE_COLUMNS, name)) {
                (Cell::Null, Some(kind)) => kind.default_value(),
                (cell, _) => cell.as_ref(),
            };
            [CellRef::from(*session_id)].into_iter().chain(names.iter().map(value))
        });
        for id in tx.conn.prepare_cached(&sql)?.query_map(params_from_iter(values), |row| row.get(0))? {
            ids.push(MessageId(id?));
        }
    }
    if ids.len() != rows.len() {
        return Err(Error::new(ErrorKind::Unsupported, "a trigger of the store discards new messages"));
    }
    // RETURNING has no defined order, but the ids rise with the rows.
    ids.sort_unstable();
    Ok(ids)
}

/// Copies the rows in one statement, because each statement adds an FTS5 segment to the search indexes.
pub(super) fn copy(tx: &Tx<'_>, ids: &[MessageId], changes: &Changes) -> Result<MessageId> {
    add_column_for(tx, changes)?;
    let schema = tx.schema()?;
    let is_copied = |name: &&String| *name != "id" && !DISPLAY_COLUMNS.contains(&name.as_str());
    let source = |name: &String| match changes.iter().position(|(changed, _)| changed == name) {
        Some(at) => format!("?{}", at + 2),
        None => quoted(name),
    };
    let (names, sources): (Vec<_>, Vec<_>) =
        schema.messages.iter().filter(is_copied).map(|name| (quoted(name), source(name))).unzip();
    let sql = format!(
        "INSERT INTO messages ({}) SELECT {} FROM messages WHERE id IN (SELECT value FROM json_each(?1)) ORDER BY id",
        names.join(", "),
        sources.join(", ")
    );
    run(tx, &sql, json!(ids).to_string().into(), changes)?;
    Ok(MessageId(tx.conn.last_insert_rowid()))
}

/// Applies the edits. Those that only set a plain text body share one statement, to add fewer FTS5 segments.
pub(super) fn update(tx: &Tx<'_>, edits: &[(MessageId, &Changes)]) -> Result<()> {
    let mut bodies = Vec::new();
    for &(id, changes) in edits {
        let only_body = if let [("content", body)] = changes.as_slice() { body.as_ref().valid_text() } else { None };
        match only_body.filter(|text| !text.contains('\0')) {
            Some(text) => bodies.push((id, text)),
            None => {
                add_column_for(tx, changes)?;
                run(
                    tx,
                    &format!("UPDATE messages SET {} WHERE id = ?1", assignments(changes)),
                    Cell::Integer(id.0),
                    changes,
                )?;
            }
        }
    }
    if bodies.is_empty() {
        return Ok(());
    }
    let sql = "UPDATE messages SET content = edit.value ->> 1 FROM json_each(?1) AS edit
               WHERE messages.id = edit.value ->> 0";
    run(tx, sql, json!(bodies).to_string().into(), &Changes::new())
}

pub(super) fn delete(tx: &Tx<'_>, ids: &[MessageId]) -> Result<()> {
    let sql = "DELETE FROM messages WHERE id IN (SELECT value FROM json_each(?1))";
    run(tx, sql, json!(ids).to_string().into(), &Changes::new())
}

/// Reserves `count` row ids above `floor`, for rows that are added to a frozen session. Returns the first.
pub(super) fn reserve_ids(tx: &Tx<'_>, count: i64, floor: i64) -> Result<i64> {
    let counter = "SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'messages'";
    let used = tx.conn.query_row(counter, [], |row| row.get::<_, i64>(0))?.max(newest_id(tx)?).max(floor);
    // A store that has never had a message has no counter yet.
    tx.conn.execute("DELETE FROM sqlite_sequence WHERE name = 'messages'", [])?;
    tx.conn.execute("INSERT INTO sqlite_sequence VALUES ('messages', ?1)", [used.saturating_add(count)])?;
    Ok(used.saturating_add(1))
}

/// The list for a SET clause, with the parameters that [`run`] binds.
pub(super) fn assignments(changes: &Changes) -> String {
    changes.iter().enumerate().map(|(at, (name, _))| format!("{name} = ?{}", at + 2)).collect::<Vec<_>>().join(", ")
}

/// Binds `target` as `?1`, and the changed values after it.
pub(super) fn run(tx: &Tx<'_>, sql: &str, target: Cell, changes: &Changes) -> Result<()> {
    let values = [&target].into_iter().chain(changes.iter().map(|(_, cell)| cell));
    Ok(tx.conn.prepare_cached(sql)?.execute(params_from_iter(values)).map(drop)?)
}

fn add_column_for(tx: &Tx<'_>, changes: &Changes) -> Result<()> {
    match changes.iter().any(|(name, _)| *name == "display_metadata") {
        true => tx.ensure_display_metadata(),
        false => Ok(()),
    }
}
