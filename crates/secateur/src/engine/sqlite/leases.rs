//! Reading Hermes's turn leases, compaction locks and unsettled requests.

use rustix::process::{Pid, test_kill_process};

use crate::engine::sqlite::db::Db;
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::leases::{Lease, LeaseKind, Leases};
use crate::platform;
use crate::time::now;

/// Each kind of lease that has a holder, with its table and the column that names the session.
const HELD: [(LeaseKind, &str, &str); 2] = [
    (LeaseKind::Turn, "session_turn_leases", "conversation_id"),
    (LeaseKind::Compaction, "compression_locks", "session_id"),
];
/// The ledger's rows for work that has not ended, with the column that names the session.
const UNSETTLED: [(&str, &str); 2] = [
    ("session_admissions WHERE status IN ('queued', 'started', 'unknown')", "target_session_id"),
    ("worker_executions WHERE status IN ('registered', 'running', 'unknown')", "session_id"),
];

/// The leases that name one of these sessions, or all leases.
pub(super) fn read(store: &Db, session_ids: Option<&[&str]>) -> Result<Leases> {
    let schema = store.schema()?;
    let ids = session_ids.map(|ids| serde_json::json!(ids).to_string());
    let names_one = |column: &str| match ids {
        Some(_) => format!("{column} IN (SELECT value FROM json_each(?1))"),
        None => "?1 IS NULL".to_owned(),
    };
    let text = |cell: Cell| cell.text().unwrap_or_default().into_owned();
    let mut leases = Vec::new();
    for (kind, table, column) in HELD.into_iter().filter(|(_, table, _)| schema.has_table(table)) {
        let select = format!("SELECT {column}, holder FROM {table} WHERE {} AND expires_at > ?2", names_one(column));
        for row in store.conn.prepare_cached(&select)?.query_map((&ids, now()), |row| <(Cell, Cell)>::try_from(row))? {
            let [session_id, holder] = <[Cell; 2]>::from(row?).map(text);
            if !is_gone(&holder) {
                leases.push(Lease { kind, session_id, holder: Some(holder) });
            }
        }
    }
    for (rows, column) in UNSETTLED.into_iter().filter(|_| schema.has_ledger()) {
        let select = format!("SELECT DISTINCT {column} FROM {rows} AND {}", names_one(column));
        for session_id in store.conn.prepare_cached(&select)?.query_map([&ids], |row| row.get(0))? {
            leases.push(Lease { kind: LeaseKind::TurnInFlight, session_id: text(session_id?), holder: None });
        }
    }
    Ok(Leases(leases))
}

/// Whether the lease holder's process no longer exists. False if its pid is from another pid namespace, since we cannot
/// check it.
fn is_gone(holder: &str) -> bool {
    let field = |name: &str| holder.split(':').find_map(|field| field.strip_prefix(name)?.parse::<u64>().ok());
    let comparable = platform::shares_pids_with(field("pidns="));
    let pid = field("pid=").and_then(|pid| Pid::from_raw(i32::try_from(pid).ok()?));
    comparable && pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}
