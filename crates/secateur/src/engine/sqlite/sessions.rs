//! Reading and changing rows of `sessions`.

use std::collections::BTreeSet;

use rusqlite::{OptionalExtension, params_from_iter};

use crate::engine::query::{Revision, SessionQuery, Sources, StrayIds, Visit};
use crate::engine::sqlite::db::{Db, Tx};
use crate::engine::sqlite::driver::cells_of;
use crate::engine::sqlite::meta::{meta, set_meta};
use crate::engine::sqlite::rows;
use crate::engine::sqlite::schema::select_list;
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::limits::TIMESTAMPS;
use crate::hermes::record::{Record, RowRef};
use crate::hermes::row::Changes;
use crate::hermes::session::SessionInfo;
use crate::hermes::session_entry::SessionEntry;
use crate::hermes::title::{SHARED_TITLE_KEY, title_in};
use crate::message::MessageId;

/// The key in `state_meta` of a counter of restores. A restore changes nothing else that is part of a `Revision`.
const RESTORES_KEY: &str = "secateur.restores";

/// A subagent whose `model_config` SQLite cannot parse counts as related to every session.
const RELATED: &str = "WHERE id IN (
    WITH RECURSIVE
        delegates AS MATERIALIZED (
            SELECT id, iif(json_valid(model_config), CAST(model_config ->> '_delegate_from' AS TEXT), '') AS served
            FROM sessions WHERE instr(model_config, '_delegate_from')),
        related (id) AS (
            SELECT value FROM json_each(?1) UNION SELECT id FROM delegates WHERE served = ''
            UNION SELECT parent_session_id FROM related JOIN sessions USING (id)
            UNION SELECT child.id FROM related JOIN sessions AS child ON child.parent_session_id = related.id
            UNION SELECT served FROM related JOIN delegates USING (id)
            UNION SELECT delegates.id FROM related JOIN delegates ON served = related.id)
    SELECT id FROM related)";

pub(super) fn each_entry(store: &Db, query: SessionQuery<'_>, visit: &mut Visit<'_, SessionEntry>) -> Result<()> {
    let listed;
    let (clauses, value) = match query {
        // `RELATED` does not follow the ledger's links, so with a ledger all sessions are read.
        SessionQuery::RelatedTo(ids) if !store.schema()?.has_ledger() => {
            listed = serde_json::json!(ids).to_string();
            (RELATED, Some(listed.as_str()))
        }
        SessionQuery::All | SessionQuery::RelatedTo(_) => ("", None),
        SessionQuery::OwnedBy(owner) => ("WHERE +user_id = ?1 ORDER BY started_at DESC", Some(owner)),
        SessionQuery::Titled(title) => ("WHERE title = ?1", Some(title)),
        SessionQuery::Named(id) => ("WHERE id = ?1", Some(id)),
        SessionQuery::StartingWith(start) => {
            ("WHERE id >= ?1 AND id < CAST(?1 || x'ff' AS TEXT) ORDER BY id", Some(start))
        }
        SessionQuery::ChildrenOf(id) => ("WHERE parent_session_id = ?1", Some(id)),
        // The `+` makes SQLite use the index on `started_at`, so it needs no sort and can stop early.
        SessionQuery::NewestFirst(Sources::Only(source)) => {
            ("WHERE +source = ?1 ORDER BY started_at DESC", Some(source))
        }
        SessionQuery::NewestFirst(Sources::Except(source)) => {
            ("WHERE source IS NOT ?1 ORDER BY started_at DESC", Some(source))
        }
        SessionQuery::NewestFirst(Sources::Any) => ("ORDER BY started_at DESC", None),
    };
    let names = &SessionEntry::COLUMNS;
    let (earliest, latest) = TIMESTAMPS.into_inner();
    let mut statement = store.conn.prepare_cached(&format!(
        "SELECT {},
            (SELECT max(timestamp) FROM messages
             WHERE session_id = sessions.id AND timestamp BETWEEN {earliest} AND {latest}),
            EXISTS (SELECT 1 FROM messages WHERE session_id = sessions.id)
         FROM sessions {clauses}",
        select_list(names, &store.schema()?.sessions)
    ))?;
    let mut results = statement.query(params_from_iter(value))?;
    while let Some(result) = results.next()? {
        let row = RowRef { names, cells: &cells_of(result, names.len())? };
        let newest_message = result.get::<_, Cell>(names.len())?.number();
        if visit(SessionEntry::read(|name| row.get(name), newest_message, result.get(names.len() + 1)?))?.is_break() {
            break;
        }
    }
    Ok(())
}

pub(super) fn row(store: &Db, session_id: &str, names: &[&str]) -> Result<Option<Record>> {
    let sql = format!("SELECT {} FROM sessions WHERE id = ?1", select_list(names, &store.schema()?.sessions));
    let mut statement = store.conn.prepare_cached(&sql)?;
    let mut results = statement.query([session_id])?;
    let record = |result| Ok(RowRef { names, cells: &cells_of(result, names.len())? }.to_record());
    results.next()?.map(record).transpose()
}

pub(super) fn titles(store: &Db) -> Result<Vec<(String, String)>> {
    if !store.schema()?.has_session_column("title") {
        return Ok(Vec::new());
    }
    let mut select = store.conn.prepare_cached(
        "SELECT id, title, iif(title ISNULL, model_config, NULL) FROM sessions
         WHERE title NOTNULL OR instr(model_config, ?1) ORDER BY +started_at DESC",
    )?;
    let titled = |row: &rusqlite::Row<'_>| {
        let id = row.get::<_, Cell>(0)?.text().unwrap_or_default().into_owned();
        Ok(title_in(row.get_ref(1)?.into(), row.get_ref(2)?.into()).map(|title| (id, title)))
    };
    Ok(select.query_map([SHARED_TITLE_KEY], titled)?.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}

pub(super) fn exists(store: &Db, session_id: &str) -> Result<bool> {
    Ok(store.conn.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1")?.exists([session_id])?)
}

pub(super) fn info(store: &Db, session_id: &str) -> Result<Option<SessionInfo>> {
    Ok(row(store, session_id, &SessionInfo::COLUMNS)?.as_ref().map(SessionInfo::read))
}

/// Reads the table and its index of ids, each from both ends, until a damaged page stops it.
pub(super) fn readable_ids(store: &Db) -> Result<BTreeSet<String>> {
    let mut ids = BTreeSet::new();
    for order in ["id", "id DESC", "rowid", "rowid DESC"] {
        let mut select = store.conn.prepare(&format!("SELECT id FROM sessions ORDER BY {order}"))?;
        let readable = select.query_map([], |row| row.get::<_, Cell>(0))?.map_while(Result::ok);
        ids.extend(readable.filter_map(|id| id.as_ref().valid_text().map(String::from)));
    }
    Ok(ids)
}

pub(super) fn stray_ids(store: &Db) -> Result<StrayIds> {
    let ids = |select| -> Result<Vec<Cell>> {
        Ok(store.conn.prepare(select)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    };
    let mut unnameable = ids("SELECT id FROM sessions")?;
    unnameable.retain(|id| id.as_ref().valid_text().is_none());
    Ok(StrayIds {
        unnameable,
        orphaned: ids("SELECT DISTINCT session_id FROM messages EXCEPT SELECT id FROM sessions")?,
    })
}

pub(super) fn revision(store: &Db, session_id: &str) -> Result<Option<Revision>> {
    let mut lookup = store.conn.prepare_cached(
        "SELECT (SELECT max(id) FROM messages WHERE session_id = ?1), message_count, rewind_count, model_config,
                (SELECT value FROM state_meta WHERE key = ?2)
         FROM sessions WHERE id = ?1",
    )?;
    let revision = |row: &rusqlite::Row<'_>| {
        let integer = |at| row.get::<_, Cell>(at).map(|cell| cell.as_ref().integer().unwrap_or_default());
        let edits = (2..5).map(|at| row.get(at)).collect::<Result<_, _>>()?;
        Ok(Revision { last_id: MessageId(integer(0)?), live_rows: integer(1)?, edits })
    };
    Ok(lookup.query_row([session_id, RESTORES_KEY], revision).optional()?)
}

/// Changes the revision of every session. The counter is store-wide, because `sessions` has no column for it.
pub(super) fn raise_revisions(tx: &Tx<'_>) -> Result<()> {
    let earlier = meta(&tx.conn, RESTORES_KEY)?.and_then(|count| count.parse::<u64>().ok());
    set_meta(&tx.conn, RESTORES_KEY, &earlier.unwrap_or(0).wrapping_add(1).to_string())
}

pub(super) fn update(tx: &Tx<'_>, session_id: &str, changes: &Changes) -> Result<()> {
    let schema = tx.schema()?;
    let changes: Changes = changes.iter().filter(|(name, _)| schema.has_session_column(name)).cloned().collect();
    if changes.is_empty() {
        return Ok(());
    }
    let sql = format!("UPDATE sessions SET {} WHERE id = ?1", rows::assignments(&changes));
    rows::run(tx, &sql, session_id.to_owned().into(), &changes)
}
