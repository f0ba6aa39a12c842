//! The runtime ledger of current Hermes (schema 33): what its gateway keeps about a session besides the messages.
//!
//! The gateway records each request as an *admission*, and each background job as a *worker* with *receipts* for its
//! operations. These rows block deleting the session. To delete it, Hermes replaces them with tombstones in
//! `state_meta`, so that a repeated request does not run twice, and marks the session's id as retired. We do the same.

mod retire;

use std::collections::{BTreeSet, HashMap};

pub(crate) use retire::queue_files;
use rusqlite::Connection;
use serde_json::{Value, json};

use super::db::Db;
use super::tables::Table;
use crate::engine::sqlite::meta::{delete_meta, meta_under};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::ledger::Ties;
use crate::hermes::record::Record;
use crate::json;

pub(crate) const ADMISSIONS: &str = "session_admissions";
const WORKERS: &str = "worker_executions";
const RECEIPTS: &str = "worker_receipts";
const ROUTES: &str = "gateway_routing";
const META: &str = "state_meta";
/// The tables with rows of a session, each with the column that names the session if there is one.
const TABLES: [(&str, &str); 5] =
    [(ADMISSIONS, "target_session_id"), (WORKERS, "session_id"), (RECEIPTS, ""), (ROUTES, ""), (META, "")];
/// The trigger that refuses to delete a session with ledger rows.
pub(crate) const DELETE_GUARD: &str = "sessions_runtime_ledger_delete_guard";

const RETIRED: &str = "gateway.retired_session.v1.";
pub(crate) const RESULT: &str = "gateway.admission.result.v1.";
const ADMISSION_TOMBSTONE: &str = "gateway.terminal_admission.v1.";
const REQUEST_TOMBSTONE: &str = "gateway.terminal_identity.v1.";
const WORKER_TOMBSTONE: &str = "gateway.terminal_worker.v1.";
/// The prefixes of the `state_meta` keys that a deleted session leaves.
pub(crate) const TOMBSTONES: [&str; 4] = [RETIRED, ADMISSION_TOMBSTONE, REQUEST_TOMBSTONE, WORKER_TOMBSTONE];
const MUTATION: &str = "gateway.mutation.v1.";
const POLICY: &str = "gateway.local_policy.v1:";
const DECLARED_CONVERSATION: &str = "gateway.api.conversation.v1.";
/// The prefixes of the `state_meta` keys that end in a session's id.
const BY_SESSION_ID: [&str; 3] = ["gateway.api.settings.v1.", "gateway.api.binding.v1.", "gateway.viewer_close.v1:"];

/// An index, by session, of the ledger entries that have the session's id in their value rather than their key. It is
/// built once, to avoid a scan for each session.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub(crate) ties: Ties,
    /// The `state_meta` keys that are deleted with the session.
    owned_keys: HashMap<String, Vec<String>>,
    /// The `state_meta` keys of the receipts for edits to the session. A delete keeps these but clears their text.
    mutation_keys: HashMap<String, Vec<String>>,
    /// The scope and key of each route to the session.
    routes: HashMap<String, Vec<[String; 2]>>,
}

impl Ledger {
    /// `None` for a store of an earlier Hermes.
    pub(crate) fn read(store: &Db) -> Result<Option<Self>> {
        if !store.schema()?.has_ledger() {
            return Ok(None);
        }
        let mut ledger = Self { ties: Ties::of_ledger(), ..Self::default() };
        ledger.read_policies(&store.conn)?;
        let mut with_requests = store.conn.prepare(
            "SELECT target_session_id FROM session_admissions UNION SELECT session_id FROM worker_executions",
        )?;
        for session_id in with_requests.query_map([], |row| row.get::<_, Cell>(0))? {
            ledger.ties.with_requests.extend(session_id?.text().map(String::from));
        }
        for (rest, session_id) in meta_under(&store.conn, DECLARED_CONVERSATION)? {
            ledger.owned_keys.entry(session_id).or_default().push(format!("{DECLARED_CONVERSATION}{rest}"));
        }
        for (rest, receipt) in meta_under(&store.conn, MUTATION)? {
            let receipt = json::parse(&receipt).unwrap_or_default();
            let paths = ["session_id", "target_message/session_id", "target_session_id", "previous_target_session_id"];
            let named = paths.iter().filter_map(|path| receipt.pointer(&format!("/result/{path}"))?.as_str());
            for session_id in named.collect::<BTreeSet<_>>() {
                ledger.mutation_keys.entry(session_id.to_owned()).or_default().push(format!("{MUTATION}{rest}"));
            }
        }
        if store.schema()?.has_table(ROUTES) {
            let mut routes = store.conn.prepare("SELECT scope, session_key, entry_json FROM gateway_routing")?;
            for route in routes.query_map([], |row| <(Cell, Cell, Cell)>::try_from(row))? {
                let [scope, key, entry] =
                    <[Cell; 3]>::from(route?).map(|cell| cell.text().unwrap_or_default().into_owned());
                if let Some(session_id) = json::parse(&entry).unwrap_or_default()["session_id"].as_str() {
                    ledger.routes.entry(session_id.to_owned()).or_default().push([scope, key]);
                }
            }
        }
        Ok(Some(ledger))
    }

    fn read_policies(&mut self, conn: &Connection) -> Result<()> {
        for (rest, policy) in meta_under(conn, POLICY)? {
            let policy = json::parse(&policy).unwrap_or_default();
            let current = &policy["entry"]["session_id"];
            if let Some(session_id) = current.as_str() {
                self.owned_keys.entry(session_id.to_owned()).or_default().push(format!("{POLICY}{rest}"));
            }
            let named = policy["lineage"].as_array().into_iter().flatten().chain([&policy["session_id"], current]);
            let members: BTreeSet<_> = named.filter_map(Value::as_str).map(str::to_owned).collect();
            let request = policy["request_id"].as_str().unwrap_or_default();
            let is_derived = request.starts_with("bot-chat:") || request.starts_with("a2a:");
            self.ties.add_conversation(members, is_derived);
        }
        Ok(())
    }

    /// The tables whose rows [`Ledger::each_row`] visits.
    pub(crate) fn tables(conn: &Connection) -> Result<Vec<Table>> {
        let mut tables = TABLES.iter().map(|(name, key)| Table::read(conn, name, key)).collect::<Result<Vec<_>>>()?;
        tables.retain(|table| !table.columns.is_empty());
        Ok(tables)
    }

    pub(crate) fn owns(table: &Table) -> bool {
        TABLES.iter().any(|(name, _)| *name == table.name)
    }

    /// Visits a session's rows in one of the ledger's tables.
    pub(crate) fn each_row(
        &self,
        conn: &Connection,
        table: &Table,
        session_id: &str,
        visit: impl FnMut(Vec<Cell>) -> Result<()>,
    ) -> Result<()> {
        let (condition, parameter) = match table.name.as_str() {
            ADMISSIONS => ("target_session_id = ?1", session_id.to_owned()),
            WORKERS => ("session_id = ?1", session_id.to_owned()),
            RECEIPTS => (
                "execution_id IN (SELECT execution_id FROM worker_executions WHERE session_id = ?1)",
                session_id.to_owned(),
            ),
            ROUTES => (
                "(scope, session_key) IN (SELECT value ->> 0, value ->> 1 FROM json_each(?1))",
                json!(self.routes.get(session_id).unwrap_or(&Vec::new())).to_string(),
            ),
            _ => {
                let mut keys = self.keys_that_go_with(session_id);
                keys.extend(self.mutation_keys.get(session_id).into_iter().flatten().cloned());
                let mut results = conn
                    .prepare_cached("SELECT ?2 || admission_id FROM session_admissions WHERE target_session_id = ?1")?;
                keys.extend(results.query_map([session_id, RESULT], |row| row.get(0))?.collect::<Result<Vec<_>, _>>()?);
                ("key IN (SELECT value FROM json_each(?1))", json!(keys).to_string())
            }
        };
        table.each_row_where(conn, condition, &parameter, visit)
    }

    fn keys_that_go_with(&self, session_id: &str) -> Vec<String> {
        let named = BY_SESSION_ID.iter().map(|prefix| format!("{prefix}{session_id}"));
        named.chain(self.owned_keys.get(session_id).into_iter().flatten().cloned()).collect()
    }
}

/// Removes the retired marker of a session that was thawed or imported. Hermes refuses turns while it is there.
pub(crate) fn clear_marker(conn: &Connection, session_id: &str) -> Result<()> {
    delete_meta(conn, &format!("{RETIRED}{session_id}"))
}

/// Restores a ledger row from the cold file and removes its tombstone. `name` is the session's id after the thaw.
pub(crate) fn put_back(conn: &Connection, table: &Table, mut row: Record, frozen_id: &str, name: &str) -> Result<()> {
    let key = row.text("key").unwrap_or_default();
    match table.name.as_str() {
        ADMISSIONS | WORKERS => {
            retire::remove_tombstones(conn, &row, frozen_id)?;
            let id_column = if table.name == ADMISSIONS { "admission_id" } else { "execution_id" };
            // The row may exist already, if an older version of the session was restored from a backup.
            if conn
                .prepare_cached(&format!("SELECT 1 FROM {} WHERE {id_column} = ?1", table.name))?
                .exists([row.get(id_column)])?
            {
                return Ok(());
            }
            row.set(&table.key, name.to_owned());
            table.insert_under_free_key(conn, row)
        }
        META if key.starts_with(RESULT) || key.starts_with(MUTATION) => {
            delete_meta(conn, &key)?;
            table.insert(conn, &row)
        }
        // These rows refer to the old id, which now belongs to another session.
        META | ROUTES if name != frozen_id => Ok(()),
        // A chat that has moved on to a newer session keeps its route.
        _ => table.insert_unless_present(conn, &row),
    }
}
