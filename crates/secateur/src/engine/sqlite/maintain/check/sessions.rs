//! Checking each session's counters, display order, parent and stubs' originals, and finding orphaned messages.

use std::collections::{BTreeSet, HashMap};

use super::{CheckReport, Finding, FindingKind};
use crate::engine::lookups::Lookups;
use crate::engine::query::{RowQuery, more_if};
use crate::engine::sqlite::cold::directory::Directory;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::reader::SqliteReader;
use crate::engine::sqlite::schema::VISIBLE;
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::message::Message;
use crate::message::handle::Handle;
use crate::progress::{Progress, step};

pub(super) fn check(store: &Db, report: &mut CheckReport, progress: &dyn Progress) -> Result<()> {
    if report.findings.iter().any(|finding| finding.kind == FindingKind::TableIndex) {
        report.notes.push("the sessions were not checked, as a wrong index would give them the wrong rows".into());
        return Ok(());
    }
    let reader = SqliteReader::of(store);
    let family = reader.family()?;
    progress.stage("Checking the sessions", Some(family.sessions.len() as u64));
    for (at, session) in family.sessions.iter().enumerate() {
        let mut found = |kind, fault: String| {
            let finding = Finding::new(kind, format!("session {}: {fault}", session.id)).in_session(&session.id);
            report.findings.push(finding.repairable(matches!(kind, FindingKind::Counters | FindingKind::Display)));
        };
        if let Some(fault) = miscounted(&reader, &session.id)? {
            found(FindingKind::Counters, fault);
        }
        if let Some(row) = misplaced_row(store, &session.id)? {
            found(FindingKind::Display, format!("the display order is wrong, first at message {row}"));
        }
        for handle in lost_originals(store, &session.id)? {
            found(FindingKind::LostOriginal, format!("the original behind the stub {handle} is not in the store"));
        }
        if let Some(parent) = session.parent_id.as_ref().filter(|_| family.parent(at).is_none()) {
            found(FindingKind::Orphans, format!("its parent {parent} does not exist"));
        }
        step(progress, 1)?;
    }
    orphans(store, report)
}

/// The handles of a session's live stubs whose original is in neither the session nor its ancestors.
fn lost_originals(store: &Db, session_id: &str) -> Result<BTreeSet<Handle>> {
    let stored = SqliteReader::of(store);
    let stubs = stored.messages(&RowQuery::of(session_id).live().likely_stubs())?;
    let mut wanted: BTreeSet<_> = stubs.iter().filter_map(Message::handle).collect();
    let mut look_through = |reader: &SqliteReader<'_>| {
        if wanted.is_empty() {
            return Ok(());
        }
        reader.each_result_in_line(session_id, |_, result| {
            wanted.remove(&Handle::of(result.bytes("content")));
            more_if(!wanted.is_empty())
        })
    };
    look_through(&stored)?;
    // Ignore errors here: damage to the cold file is reported separately.
    _ = look_through(&SqliteReader::with_frozen(store, Directory::of(store)));
    Ok(wanted)
}

fn miscounted(reader: &SqliteReader<'_>, session_id: &str) -> Result<Option<String>> {
    let info = reader.session_info(session_id)?;
    let (messages, calls) = reader.count_live(session_id)?;
    let counters = [("message_count", info.message_count, messages), ("tool_call_count", info.tool_call_count, calls)];
    let wrong = counters.iter().filter(|(_, stored, right)| stored != right);
    let faults: Vec<_> =
        wrong.map(|(name, stored, right)| format!("{name} is {stored} and should be {right}")).collect();
    Ok((!faults.is_empty()).then(|| faults.join(", ")))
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
        let session = session.text().unwrap_or_default();
        let message = format!("session {session} does not exist, but rows name it: {rows}");
        report.findings.push(Finding::new(FindingKind::Orphans, message).in_session(&session));
    }
    Ok(())
}
