//! Reads the messages for text that no search index covers, on several cores.
//!
//! The ids are cut into stretches, which are taken from the newest back. Each stretch is read forwards, since that is
//! the direction in which the system reads ahead.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{panic, thread};

use rusqlite::{Connection, Params};

use super::db::Db;
use super::open::{Access, connect};
use super::work::pool::Pool;
use crate::engine::query::{CandidateQuery, Flow};
use crate::error::Result;
use crate::hermes::cell::bytes_of;
use crate::hermes::searchable::SEARCHED_COLUMNS;
use crate::terms::Terms;

/// `?1` is a JSON list of roles, or NULL for all.
pub(super) const OF_ROLES: &str = "(?1 IS NULL OR role IN (SELECT value FROM json_each(?1)))";

const LEAST_STRETCH_IDS: u64 = 2048;
const MOST_STRETCHES: u64 = 1024;

/// Passes the ids of the rows that may contain the terms to `offer`, newest first.
pub(super) fn newest_first(
    store: &Db,
    query: &CandidateQuery<'_>,
    roles: Option<&str>,
    offer: &mut dyn FnMut(i64) -> Flow,
) -> Result<()> {
    let mut offer_all =
        |ids: Vec<i64>| ids.into_iter().rev().map(&mut *offer).find(|it| !matches!(it, Ok(go) if go.is_continue()));
    let terms = query.terms;
    let few_sessions = query.wanted_sessions.filter(|wanted| wanted.len() <= LEAST_STRETCH_IDS as usize);
    let sessions =
        query.session_id.map(|id| serde_json::json!([id])).or(few_sessions.map(|ids| serde_json::json!(ids)));
    if let Some(sessions) = sessions {
        let of_sessions = "id IN (SELECT id FROM messages WHERE session_id IN (SELECT value FROM json_each(?2)))";
        return offer_all(matching(&store.conn, of_sessions, (roles, sessions.to_string()), terms)?)
            .transpose()
            .map(drop);
    }
    let Some(ids) = id_range(&store.conn)? else { return Ok(()) };
    let stretches = stretches_of(&ids);
    let read = |conn: &Connection, ids: &RangeInclusive<i64>| {
        matching(conn, "id BETWEEN ?2 AND ?3", (roles, ids.start(), ids.end()), terms)
    };
    let mut helpers = Vec::new();
    let mut done = 0;
    // Each round is as long as all before it, so a search that is soon satisfied reads little more than it needs.
    while let round @ [_, ..] = &stretches[done..stretches.len().min(2 * done + 1)] {
        if done == 1 {
            helpers = (1..Pool::threads()).filter_map(|_| helper(store, &ids)).collect();
        }
        if let Some(stop) = share_out(round, &store.conn, &mut helpers, &read)?.into_iter().find_map(&mut offer_all) {
            return stop.map(drop);
        }
        done += round.len();
    }
    Ok(())
}

/// The ids of the rows that meet the condition and may contain the terms, in rising order.
fn matching(conn: &Connection, condition: &str, values: impl Params, terms: &Terms) -> Result<Vec<i64>> {
    let columns = SEARCHED_COLUMNS.join(", ");
    let mut scan = conn
        .prepare_cached(&format!("SELECT id, {columns} FROM messages WHERE {OF_ROLES} AND {condition} ORDER BY id"))?;
    let mut rows = scan.query(values)?;
    let mut ids = Vec::new();
    while let Some(row) = rows.next()? {
        let bytes = |at: usize| row.get_ref(at).map(|value| bytes_of(value).unwrap_or_default());
        if terms.may_fit(&[bytes(1)?, bytes(2)?, bytes(3)?]) {
            ids.push(row.get(0)?);
        }
    }
    Ok(ids)
}

fn id_range(conn: &Connection) -> Result<Option<RangeInclusive<i64>>> {
    let ends = "SELECT (SELECT min(id) FROM messages), (SELECT max(id) FROM messages)";
    let (first, last): (Option<i64>, Option<i64>) = conn.prepare_cached(ends)?.query_row([], |row| row.try_into())?;
    Ok(first.zip(last).map(|(first, last)| first..=last))
}

/// The newest first.
fn stretches_of(ids: &RangeInclusive<i64>) -> Vec<RangeInclusive<i64>> {
    let length = LEAST_STRETCH_IDS.max(ids.end().abs_diff(*ids.start()) / MOST_STRETCHES);
    let ends = std::iter::successors(Some(*ids.end()), |end| end.checked_sub_unsigned(length));
    ends.take_while(|end| end >= ids.start()).map(|end| end.saturating_sub_unsigned(length - 1)..=end).collect()
}

/// Another connection that sees the same text as ours, if one can be had without waiting.
///
/// An edit adds a twin, so equal ranges of ids mean that no row has been edited between the two snapshots.
fn helper(store: &Db, ids: &RangeInclusive<i64>) -> Option<Connection> {
    let conn = connect(Path::new(store.conn.path().filter(|path| !path.is_empty())?), Access::Read).ok()?;
    conn.busy_timeout(Duration::ZERO).ok()?;
    conn.execute_batch("BEGIN").ok()?;
    (id_range(&conn).ok()?.as_ref() == Some(ids)).then_some(conn)
}

/// Reads each stretch on whichever connection is free, and returns the results in the order of the stretches.
fn share_out(
    stretches: &[RangeInclusive<i64>],
    own: &Connection,
    helpers: &mut [Connection],
    read: &(impl Fn(&Connection, &RangeInclusive<i64>) -> Result<Vec<i64>> + Sync),
) -> Result<Vec<Vec<i64>>> {
    let next = AtomicUsize::new(0);
    let work = |conn: &Connection| {
        let taken =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&at| at < stretches.len());
        taken.map(|at| (at, read(conn, &stretches[at]))).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        let threads: Vec<_> = helpers.iter_mut().map(|conn| scope.spawn(move || work(conn))).collect();
        let mut results = work(own);
        results
            .extend(threads.into_iter().flat_map(|it| it.join().unwrap_or_else(|cause| panic::resume_unwind(cause))));
        results
    });
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, ids)| ids).collect()
}
