//! Listing sessions, and reading what is attached to one.

use std::collections::{BTreeMap, HashSet};

use tokio_postgres::Row;

use super::link::{Statement, Transaction, column};
use super::packed::{self, Packer};
use crate::engine::query::{SessionQuery, Sources, Visit};
use crate::error::Result;
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::limits::TIMESTAMPS;
use crate::hermes::record::SessionRecord;
use crate::hermes::session_entry::SessionEntry;
use crate::hermes::usual_columns::SESSION_COLUMNS;

const FIRST_PAGE: i64 = 32;
const LARGEST_PAGE: i64 = 2048;

pub(super) fn each_entry(
    tx: &Transaction<'_>,
    query: SessionQuery<'_>,
    visit: &mut Visit<'_, SessionEntry>,
) -> Result<()> {
    let bytes = |text: &str| text.as_bytes().to_vec();
    let (mut after, mut page): (Option<(f64, Vec<u8>)>, _) = (None, FIRST_PAGE);
    loop {
        let select = select_entries();
        let select = match query {
            SessionQuery::RelatedTo(ids) => return visit_all(related(tx, ids)?, visit).map(drop),
            SessionQuery::All | SessionQuery::NewestFirst(Sources::Any) => select.then_sql("true"),
            SessionQuery::Named(id) => select.then("id = $?", bytes(id)),
            SessionQuery::StartingWith(start) => select.then("id >= $? AND id < $? || '\\xff'::bytea", bytes(start)),
            SessionQuery::ChildrenOf(id) => select.then("parent_id = $?", bytes(id)),
            SessionQuery::NewestFirst(Sources::Only(source)) => select.then("source = $?", bytes(source)),
            SessionQuery::NewestFirst(Sources::Except(source)) => {
                select.then("source IS DISTINCT FROM $?", bytes(source))
            }
            SessionQuery::OwnedBy(owner) => select.then("owner = $?", bytes(owner)),
            SessionQuery::Titled(title) => select.then("has_unique_title AND title = $?", bytes(title)),
        };
        let select = match (query, after.take()) {
            (SessionQuery::StartingWith(_), after) => {
                select.then(" AND id > $? ORDER BY id", after.unwrap_or_default().1)
            }
            (_, None) => select.then_sql(" ORDER BY started_at DESC, id DESC"),
            (_, Some((time, id))) => {
                select.then(" AND (started_at, id) < ($?", time).then(", $?) ORDER BY started_at DESC, id DESC", id)
            }
        };
        let rows = tx.query(select.then(" LIMIT $?", page))?;
        let wants_more = visit_all(rows.iter().map(entry).collect::<Result<_>>()?, visit)?;
        let Some(last) = rows.last().filter(|_| wants_more && rows.len() as i64 == page) else { return Ok(()) };
        after = Some((column(last, 3)?, column(last, 4)?));
        page = LARGEST_PAGE.min(page * 8);
    }
}

/// Returns whether `visit` wants more.
fn visit_all(entries: Vec<SessionEntry>, visit: &mut Visit<'_, SessionEntry>) -> Result<bool> {
    for entry in entries {
        if visit(entry)?.is_break() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A query for [`entry`] that lacks only its condition.
fn select_entries() -> Statement {
    let (earliest, latest) = TIMESTAMPS.into_inner();
    Statement::new(
        "SELECT cells,
            (SELECT max(\"timestamp\") FROM secateur.messages
             WHERE session_id = sessions.id AND \"timestamp\" BETWEEN $1 AND $2),
            (SELECT min(id) FROM secateur.messages WHERE session_id = sessions.id) IS NOT NULL, started_at, id
         FROM secateur.sessions WHERE ",
    )
    .with(earliest)
    .with(latest)
}

fn entry(row: &Row) -> Result<SessionEntry> {
    let cells = packed::unpack(column(row, 0)?)?;
    Ok(SessionEntry::read(|name| packed::value_of(&cells, SESSION_COLUMNS, name), column(row, 1)?, column(row, 2)?))
}

/// Follows the links to parents and subagents in both directions, one step a query.
pub(super) fn related(tx: &Transaction<'_>, ids: &[&str]) -> Result<Vec<SessionEntry>> {
    let mut found = BTreeMap::new();
    let mut asked: HashSet<_> = ids.iter().map(|&id| id.to_owned()).collect();
    let mut next = Vec::from_iter(asked.iter().cloned());
    while !next.is_empty() {
        let select = select_entries().then_sql("id = ANY($3) OR parent_id = ANY($3) OR delegate_from = ANY($3)");
        for row in tx.query(select.with_list(next.drain(..)))? {
            let entry = entry(&row)?;
            let linked = [Some(&entry.id), entry.parent_id.as_ref(), entry.details.delegate_from.as_ref()];
            next.extend(linked.into_iter().flatten().filter(|&id| asked.insert(id.clone())).cloned());
            found.insert(entry.id.clone(), entry);
        }
    }
    Ok(found.into_values().collect())
}

/// The value of the column `attachments`.
pub(super) fn pack_attachments(session: &SessionRecord) -> Vec<u8> {
    let mut dependants = Packer::default();
    for (table, row) in &session.dependants {
        dependants.add(table, CellRef::Blob(&packed::pack(row)));
    }
    packed::pack(
        &[
            ("system_prompt", session.row.get("system_prompt").clone()),
            ("dependants", Cell::Blob(dependants.0)),
            ("extra_columns", serde_json::json!(session.extra_columns).to_string().into()),
        ]
        .into(),
    )
}

pub(super) fn record(tx: &Transaction<'_>, session_id: &[u8]) -> Result<Option<SessionRecord>> {
    let select = "SELECT cells, attachments, awaited_parent FROM secateur.sessions WHERE id = $1";
    let Some(row) = tx.query(Statement::new(select).with_bytes(session_id))?.pop() else { return Ok(None) };
    let attachments = packed::unpack(column(&row, 1)?)?;
    let attached = |name| packed::value_of(&attachments, &[], name);
    let mut cells = vec![("system_prompt", attached("system_prompt"))];
    cells.extend(column::<Option<&[u8]>>(&row, 2)?.map(|parent| ("parent_session_id", CellRef::Text(parent))));
    cells.extend(packed::unpack(column(&row, 0)?)?);
    let names = packed::all_names(&cells, SESSION_COLUMNS).into_iter();
    let dependant = |(table, row): (&str, CellRef<'_>)| {
        Ok((table.to_owned(), packed::to_record(&packed::unpack(row.bytes().unwrap_or_default())?)))
    };
    let dependants = packed::unpack(attached("dependants").bytes().unwrap_or_default())?;
    Ok(Some(SessionRecord {
        row: packed::to_record(&Vec::from_iter(names.map(|it| (it, packed::value_of(&cells, SESSION_COLUMNS, it))))),
        dependants: dependants.into_iter().map(dependant).collect::<Result<_>>()?,
        extra_columns: serde_json::from_slice(attached("extra_columns").bytes().unwrap_or_default())
            .unwrap_or_default(),
    }))
}
