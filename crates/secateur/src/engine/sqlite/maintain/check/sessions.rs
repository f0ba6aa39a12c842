//! Checking each session's counters, display order, parent and stubs' originals, and finding orphaned messages.

use std::collections::HashMap;

use crate::engine::check::{self, CheckReport, FindingKind};
use crate::engine::sqlite::cold::directory::Directory;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::reader::SqliteReader;
use crate::engine::sqlite::schema::VISIBLE;
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::columns::HermesRelease;
use crate::progress::Progress;

pub(super) fn check(store: &Db, report: &mut CheckReport, progress: &dyn Progress) -> Result<()> {
    if report.findings.iter().any(|finding| finding.kind == FindingKind::TableIndex) {
        report.notes.push("the sessions were not checked, as a wrong index would give them the wrong rows".into());
        return Ok(());
    }
    let display_order = |session_id: &str| {
        let fault = |row| (FindingKind::Display, format!("the display order is wrong, first at message {row}"));
        Ok(misplaced_row(store, session_id)?.map(fault))
    };
    let with_frozen = SqliteReader::with_frozen(store, Directory::of(store));
    for finding in check::sessions(&SqliteReader::of(store), &with_frozen, &display_order, progress)? {
        let is_repairable = matches!(finding.kind, FindingKind::Counters | FindingKind::Display);
        report.findings.push(finding.repairable(is_repairable));
    }
    orphans(store, report)
}

/// The id of the first visible row with a wrong `display_order`. That must be the row's own id or the id of an earlier
/// row of the same message, and it must be equal for all copies.
pub(crate) fn misplaced_row(store: &Db, session_id: &str) -> Result<Option<i64>> {
    if !store.schema()?.has_message_column("display_order") {
        return Ok(None);
    }
    let mut visible = store.conn.prepare_cached(&format!(
        "SELECT id, display_identity, display_order, role, timestamp, tool_call_id FROM messages
             WHERE id IN (SELECT id FROM messages WHERE session_id = ?1) AND {VISIBLE} ORDER BY id"
    ))?;
    let (mut messages, mut places, mut misplaced) = (HashMap::new(), HashMap::new(), None);
    // A twin of current Hermes's keeps the place of its stub when that is withdrawn.
    if store.schema()?.release() == HermesRelease::Current {
        let mut withdrawn = store.conn.prepare_cached(&format!(
            "SELECT id, role, timestamp, tool_call_id FROM messages WHERE session_id = ?1 AND {VISIBLE} IS NOT 1"
        ))?;
        for row in
            withdrawn.query_map([session_id], |row| Ok((row.get(0)?, [row.get(1)?, row.get(2)?, row.get(3)?])))?
        {
            messages.extend([row?]);
        }
    }
    let mut rows = visible.query([session_id])?;
    while let Some(row) = rows.next()? {
        let (id, identity, order): (i64, Cell, Cell) = (row.get(0)?, row.get(1)?, row.get(2)?);
        if identity.is_null() || order.is_null() {
            // If any row lacks these columns, Hermes recomputes them for the whole session, so wrong values do no harm.
            return Ok(None);
        }
        let message: [Cell; 3] = [row.get(3)?, row.get(4)?, row.get(5)?];
        let is_placed = match order {
            Cell::Integer(place) if place == id => messages.insert(id, message).is_none(),
            Cell::Integer(place) => messages.get(&place) == Some(&message),
            _ => false,
        };
        let place_of_copies = places.entry(identity.bytes().unwrap_or_default().to_vec()).or_insert(order.clone());
        misplaced = misplaced.or((!is_placed || *place_of_copies != order).then_some(id));
    }
    Ok(misplaced)
}

fn orphans(store: &Db, report: &mut CheckReport) -> Result<()> {
    let mut groups = store.conn.prepare(
        "SELECT session_id, count(*) FROM messages GROUP BY session_id
         HAVING NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.id = session_id)",
    )?;
    for group in groups.query_map([], |row| <(Cell, u64)>::try_from(row))? {
        let (session, rows) = group?;
        report.findings.push(check::orphaned_rows(&session.text().unwrap_or_default(), rows));
    }
    Ok(())
}
