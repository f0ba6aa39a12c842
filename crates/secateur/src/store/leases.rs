//! Hermes's turn leases and compaction locks, which a foreign writer must honour.

use std::os::unix::fs::MetadataExt;

use rusqlite::OptionalExtension;
use rustix::process::{Pid, test_kill_process};

use super::cell::Cell;
use super::sessions::no_such_session;
use super::{ReadOnlyStore, Tx, now};
use crate::error::{Error, ErrorKind, Result};

/// Stands among the holders for a request or a worker that current Hermes's ledger has not settled.
const TURN_IN_FLIGHT: &str = "a turn in flight";
const UNSETTLED: [(&str, &str); 2] = [
    ("session_admissions WHERE status IN ('queued', 'started', 'unknown')", "target_session_id"),
    ("worker_executions WHERE status IN ('registered', 'running', 'unknown')", "session_id"),
];

impl ReadOnlyStore {
    /// Who is working on this session: the holders of its turn lease and compaction lock, and any turn in flight.
    pub(crate) fn lease_holders(&self, session_id: &str) -> Result<Vec<String>> {
        self.lease_holders_under(&self.chain_root(session_id)?, session_id)
    }

    /// As [`ReadOnlyStore::lease_holders`], for a caller that knows the first session of the chain.
    pub(crate) fn lease_holders_under(&self, chain_root: &str, session_id: &str) -> Result<Vec<String>> {
        let turn = self.live_holder("session_turn_leases", "conversation_id", chain_root)?;
        let mut holders: Vec<_> = turn.into_iter().chain(self.compaction_lock_holder(session_id)?).collect();
        if self.schema()?.has_ledger() {
            for (rows, column) in UNSETTLED {
                let mut select = self.conn.prepare_cached(&format!("SELECT 1 FROM {rows} AND {column} IN (?1, ?2)"))?;
                if select.exists([chain_root, session_id])? {
                    holders.push(TURN_IN_FLIGHT.to_owned());
                    break;
                }
            }
        }
        Ok(holders)
    }

    /// Whether an agent may be working on any session. It is nearly always false, which saves asking for each.
    pub(crate) fn has_any_lease(&self) -> Result<bool> {
        let schema = self.schema()?;
        let locks = ["compression_locks", "session_turn_leases"].into_iter().filter(|table| schema.has_table(table));
        let locks = locks.map(|table| format!("{table} WHERE expires_at > {}", now()));
        let turns = UNSETTLED.iter().filter(|_| schema.has_ledger()).map(|(rows, _)| (*rows).to_owned());
        for rows in locks.chain(turns) {
            if self.conn.prepare(&format!("SELECT 1 FROM {rows}"))?.exists([])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn compaction_lock_holder(&self, session_id: &str) -> Result<Option<String>> {
        self.live_holder("compression_locks", "session_id", session_id)
    }

    fn live_holder(&self, table: &str, key_column: &str, key: &str) -> Result<Option<String>> {
        if !self.schema()?.has_table(table) {
            return Ok(None);
        }
        let sql = format!("SELECT holder FROM {table} WHERE {key_column} = ?1 AND expires_at > ?2");
        let holder = self.conn.prepare_cached(&sql)?.query_row((key, now()), |row| row.get::<_, Cell>(0)).optional()?;
        Ok(holder.map(|holder| holder.text().unwrap_or_default().into_owned()).filter(|holder| !is_gone(holder)))
    }
}

impl Tx<'_> {
    /// Guards an append: the session exists, and its conversation has not moved on to a continuation.
    pub(crate) fn require_open(&self, session_id: &str) -> Result<()> {
        let sql = "SELECT ended_at IS NOT NULL AND end_reason IS 'compression' FROM sessions WHERE id = ?1";
        match self.conn.prepare_cached(sql)?.query_row([session_id], |row| row.get(0)).optional()? {
            None => Err(no_such_session(session_id)),
            Some(false) => Ok(()),
            Some(true) => {
                let message = format!("session {session_id:?} ended in a compaction and continues under another id");
                Err(Error::new(ErrorKind::SessionClosed, message).with_hint("write to its continuation instead"))
            }
        }
    }

    /// Guards editing, withdrawing and deleting rows: nobody but the caller is working on the session.
    pub(crate) fn require_unleased(&self, session_id: &str, also_ours: Option<&str>) -> Result<()> {
        let is_ours = |holder: &str| {
            let mut names = self.store.lease_holder.as_deref().into_iter().chain(also_ours);
            names.any(|name| holder.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(':')))
        };
        let holders = self.lease_holders(session_id)?;
        // Whoever holds the lease is the one who runs the turn.
        let is_our_turn = holders.iter().any(|holder| is_ours(holder));
        match holders.into_iter().find(|holder| !(is_ours(holder) || is_our_turn && holder == TURN_IN_FLIGHT)) {
            None => Ok(()),
            Some(holder) => {
                let message = format!("an agent is working on session {session_id:?} ({holder}); nothing was written");
                Err(Error::new(ErrorKind::Leased, message).with_hint("try again when its turn has ended"))
            }
        }
    }
}

/// Whether a holder names a process that no longer exists. A pid means nothing outside its own namespace.
fn is_gone(holder: &str) -> bool {
    let field = |name: &str| holder.split(':').find_map(|field| field.strip_prefix(name)?.parse::<u64>().ok());
    let our_namespace = std::fs::metadata("/proc/self/ns/pid").map(|namespace| namespace.ino()).ok();
    let comparable = !cfg!(target_os = "linux") || our_namespace.is_some() && field("pidns=") == our_namespace;
    let pid = field("pid=").and_then(|pid| Pid::from_raw(i32::try_from(pid).ok()?));
    comparable && pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}
