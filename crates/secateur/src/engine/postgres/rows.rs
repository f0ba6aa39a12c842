//! Reading and writing rows of `messages`.

use tokio_postgres::Row;

use super::link::{Statement, Transaction, column};
use super::packed::{self, Cells, Packer};
use super::words;
use crate::engine::query::{Flow, Ids, MORE, Order, RowQuery, Select, VisitRow};
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::hermes::record::{Record, RowRef};
use crate::hermes::row::Changes;
use crate::hermes::searchable::SEARCHED_COLUMNS;
use crate::hermes::usual_columns::MESSAGE_COLUMNS;
use crate::message::MessageId;

/// A page leaves out the values of a larger row. They are read when that row's turn comes.
const LARGE_ROW_BYTES: usize = 32 << 10;
/// Most readers want one row or all, so pages start small and grow fast.
const FIRST_PAGE: i64 = 4;
const LARGEST_PAGE: i64 = 1024;
/// The server takes 65,535 parameters in a statement.
const ROWS_PER_INSERT: usize = 250;

/// What [`cells_of`] expects, with these expressions for the two columns that can be large.
fn select_list(content: &str, cells: &str) -> String {
    format!("session_id, id, active, compacted, \"timestamp\", role, {content}, {cells}")
}

/// What to select for a page of rows, each of which must then go through [`with_values`].
pub(super) fn page_list(select: Select<'_>) -> String {
    let size = match select {
        Select::These(["id"]) => return select_list("NULL::bytea", "''::bytea"),
        Select::These(names) if !names.contains(&"content") => None,
        _ => Some("coalesce(octet_length(content), 0)"),
    };
    let if_small =
        |name| format!("CASE WHEN {} + octet_length(cells) <= {LARGE_ROW_BYTES} THEN {name} END", size.unwrap_or("0"));
    select_list(&size.map_or("NULL::bytea".into(), |_| if_small("content")), &if_small("cells"))
}

/// Calls `read` with the row, after reading it again if its page left out its values.
pub(super) fn with_values(tx: &Transaction<'_>, row: &Row, read: impl FnOnce(&Row) -> Flow) -> Flow {
    if column::<Option<&[u8]>>(row, 7)?.is_some() {
        return read(row);
    }
    let select =
        format!("SELECT {} FROM secateur.messages WHERE session_id = $1 AND id = $2", select_list("content", "cells"));
    let whole = tx.query(Statement::new(select).with(column::<Vec<u8>>(row, 0)?).with(column::<i64>(row, 1)?))?;
    whole.first().map_or(MORE, read)
}

pub(super) fn cells_of(row: &Row) -> Result<Cells<'_>> {
    let text = |at| column::<Option<&[u8]>>(row, at).map(|text| text.map_or(CellRef::Null, CellRef::Text));
    let mut cells = packed::unpack(column(row, 7)?)?;
    // A value that does not fit the type of its column is among the packed cells, and the first match wins.
    cells.extend([
        ("session_id", text(0)?),
        ("id", CellRef::Integer(column(row, 1)?)),
        ("active", CellRef::Integer(column(row, 2)?)),
        ("compacted", CellRef::Integer(column(row, 3)?)),
        ("timestamp", column::<Option<f64>>(row, 4)?.map_or(CellRef::Null, CellRef::Real)),
        ("role", text(5)?),
        ("content", text(6)?),
    ]);
    Ok(cells)
}

pub(super) fn visit_row(row: &Row, select: Select<'_>, visit: impl FnOnce(RowRef<'_>) -> Flow) -> Flow {
    let cells = cells_of(row)?;
    let names = match select {
        Select::All => &packed::all_names(&cells, MESSAGE_COLUMNS),
        Select::These(names) => names,
    };
    visit(RowRef {
        names,
        cells: &Vec::from_iter(names.iter().map(|name| packed::value_of(&cells, MESSAGE_COLUMNS, name))),
    })
}

pub(super) fn each(
    tx: &Transaction<'_>,
    query: &RowQuery<'_>,
    select: Select<'_>,
    visit: &mut VisitRow<'_>,
) -> Result<()> {
    each_result(tx, query, &page_list(select), |row| with_values(tx, row, |row| visit_row(row, select, &mut *visit)))
}

/// Reads in pages, so that memory stays bounded and `visit` may run queries of its own. `list` must have `id` second.
pub(super) fn each_result(
    tx: &Transaction<'_>,
    query: &RowQuery<'_>,
    list: &str,
    mut visit: impl FnMut(&Row) -> Flow,
) -> Result<()> {
    let mut page = if query.must_be_complete { LARGEST_PAGE } else { FIRST_PAGE };
    let (mut last_id, mut seen) = (None, 0);
    loop {
        let statement = matching(query, list);
        let statement = match query.order {
            Order::ByTimestamp => statement.then(" ORDER BY \"timestamp\", id OFFSET $?", seen),
            Order::NewestFirst => statement.then(" AND id < $? ORDER BY id DESC", last_id.unwrap_or(i64::MAX)),
            Order::OldestFirst | Order::Any => statement.then(" AND id > $? ORDER BY id", last_id.unwrap_or(0)),
        };
        let rows = tx.query(statement.then(" LIMIT $?", page))?;
        for row in &rows {
            if visit(row)?.is_break() {
                return Ok(());
            }
        }
        let Some(last) = rows.last().filter(|_| rows.len() as i64 == page) else { return Ok(()) };
        last_id = Some(column(last, 1)?);
        seen += page;
        page = LARGEST_PAGE.min(page * 16);
    }
}

fn matching(query: &RowQuery<'_>, list: &str) -> Statement {
    let statement = Statement::new(format!("SELECT {list} FROM secateur.messages WHERE session_id = $1"));
    let mut statement = statement.with(query.session_id.bytes().map(Vec::from));
    if let Some(is_live) = query.is_live {
        statement = statement.then_sql(if is_live { " AND active <> 0" } else { " AND active = 0" });
    }
    statement = match query.timestamp.map(CellRef::number) {
        Some(Some(time)) => statement.then(" AND \"timestamp\" = $?", time),
        Some(None) => statement.then_sql(" AND \"timestamp\" IS NULL"),
        None => statement,
    };
    for (test, text) in [(" AND role = $?", query.role), (" AND position($? IN content) > 0", query.body_contains)] {
        if let Some(text) = text {
            statement = statement.then(test, text.as_bytes().to_vec());
        }
    }
    match query.ids {
        Ids::Any => statement,
        Ids::Only(id) => statement.then(" AND id = $?", id.0),
        Ids::From(id) => statement.then(" AND id >= $?", id.0),
    }
}

/// These rows with all their columns, in id order.
pub(super) fn records(tx: &Transaction<'_>, session_id: &str, ids: &[MessageId]) -> Result<Vec<Record>> {
    let list = select_list("content", "cells");
    let select = format!("SELECT {list} FROM secateur.messages WHERE session_id = $1 AND id = ANY($2) ORDER BY id");
    let mut records = Vec::new();
    for row in tx.query(Statement::new(select).with_bytes(session_id).with(numbers(ids)))? {
        _ = visit_row(&row, Select::All, |row| {
            records.push(row.to_record());
            MORE
        })?;
    }
    Ok(records)
}

/// A row as its table holds it.
pub(super) struct Encoded {
    active: i64,
    compacted: i64,
    timestamp: Option<f64>,
    role: Option<Vec<u8>>,
    content: Option<Vec<u8>>,
    cells: Packer,
    words: Vec<i32>,
}

impl Encoded {
    pub(super) fn of<'a>(cells: impl Iterator<Item = (&'a str, CellRef<'a>)>) -> Self {
        let cells = Vec::from_iter(cells);
        let words = words_of(&cells);
        let mut row = Self {
            active: 1,
            compacted: 0,
            timestamp: None,
            role: None,
            content: None,
            cells: Packer::default(),
            words,
        };
        for (name, given) in cells {
            let converted = packed::converted(MESSAGE_COLUMNS, name, given);
            match (name, converted.as_ref().map_or(given, CellRef::from)) {
                ("id" | "session_id", _) => {}
                ("active", CellRef::Integer(flag)) => row.active = flag,
                ("compacted", CellRef::Integer(flag)) => row.compacted = flag,
                ("timestamp", CellRef::Real(time)) => row.timestamp = Some(time),
                ("role", CellRef::Text(role)) => row.role = Some(role.to_vec()),
                ("content", CellRef::Text(content)) => row.content = Some(content.to_vec()),
                (name, value) => row.cells.add_column(MESSAGE_COLUMNS, name, value),
            }
        }
        row
    }

    pub(super) fn of_record(record: &Record) -> Self {
        Self::of(record.0.iter().map(|(name, cell)| (name.as_str(), cell.as_ref())))
    }

    /// Adds the values of [`WRITTEN_COLUMNS`] to a statement.
    fn add_to(self, statement: Statement) -> Statement {
        let word_count = self.words.len() as i32;
        let statement = statement.then("$?", self.active).then(", $?", self.compacted).then(", $?", self.timestamp);
        let statement = statement.then(", $?", self.role).then(", $?", self.content).then(", $?", self.cells.0);
        statement.then(", $?", word_count).then(", $?", self.words)
    }
}

const WRITTEN_COLUMNS: &str = "active, compacted, \"timestamp\", role, content, cells, word_count, words";

pub(super) fn words_of(cells: &[(&str, CellRef<'_>)]) -> Vec<i32> {
    words::of_row(
        SEARCHED_COLUMNS.map(|name| packed::value_of(cells, MESSAGE_COLUMNS, name).bytes().unwrap_or_default()),
    )
}

/// The rows get rising ids, from `first` on.
pub(super) fn insert(tx: &Transaction<'_>, session_id: &str, first: MessageId, rows: Vec<Encoded>) -> Result<()> {
    let mut rows = (first.0..).zip(rows).peekable();
    while rows.peek().is_some() {
        let insert = format!("INSERT INTO secateur.messages (session_id, id, {WRITTEN_COLUMNS}) VALUES");
        let mut statement = Statement::new(insert).with_bytes(session_id);
        for (at, (id, row)) in rows.by_ref().take(ROWS_PER_INSERT).enumerate() {
            statement =
                row.add_to(statement.then(if at == 0 { " ($1, $?, " } else { ", ($1, $?, " }, id)).then_sql(")");
        }
        tx.queue(statement)?;
    }
    Ok(())
}

pub(super) fn update(tx: &Transaction<'_>, session_id: &str, edits: &[(MessageId, &Changes)]) -> Result<()> {
    for run in edits.chunk_by(|(_, one), (_, next)| flags_in(one) == flags_in(next)) {
        let ids = Vec::from_iter(run.iter().map(|&(id, _)| id));
        // A change of state needs no read.
        if let Some([active, compacted]) = flags_in(run[0].1) {
            let update =
                "UPDATE secateur.messages SET active = $3, compacted = $4 WHERE session_id = $1 AND id = ANY($2)";
            tx.queue(Statement::new(update).with_bytes(session_id).with(numbers(&ids)).with(active).with(compacted))?;
            continue;
        }
        let mut records = records(tx, session_id, &ids)?;
        for &(id, changes) in run {
            let Ok(at) = records.binary_search_by_key(&Some(id.0), |row| row.get("id").as_ref().integer()) else {
                continue;
            };
            changes.iter().for_each(|(name, cell)| records[at].set(name, cell.clone()));
            let update = Statement::new(format!("UPDATE secateur.messages SET ({WRITTEN_COLUMNS}) = ("));
            let update = Encoded::of_record(&records[at]).add_to(update);
            tx.queue(
                update.then(") WHERE session_id = $?", session_id.as_bytes().to_vec()).then(" AND id = $?", id.0),
            )?;
        }
    }
    Ok(())
}

fn flags_in(changes: &Changes) -> Option<[i64; 2]> {
    let [("active", active), ("compacted", compacted)] = changes.as_slice() else { return None };
    Some([active.as_ref().integer()?, compacted.as_ref().integer()?])
}

pub(super) fn delete(tx: &Transaction<'_>, session_id: &str, ids: &[MessageId]) -> Result<()> {
    let delete = "DELETE FROM secateur.messages WHERE session_id = $1 AND id = ANY($2)";
    tx.queue(Statement::new(delete).with_bytes(session_id).with(numbers(ids)))
}

fn numbers(ids: &[MessageId]) -> Vec<i64> {
    ids.iter().map(|id| id.0).collect()
}
