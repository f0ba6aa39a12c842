//! Removes a session's rows from the store, for a delete or a freeze.

use rusqlite::{Connection, ErrorCode};

use super::ledger::{self, Ledger};
use super::notes::{Note, clear_receipts};
use super::schema::quoted;
use super::tables::{MESSAGES, SESSIONS, Table, layout};
use crate::engine::sqlite::db::Tx;
use crate::engine::sqlite::meta::delete_meta;
use crate::engine::sqlite::{rows, sessions};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::ledger::Marker;
use crate::hermes::record::PROMPTS;

/// The prefixes of the `state_meta` keys for a session's standing goal and its loop. Both values contain user text.
const HERMES_NOTES: [&str; 2] = ["goal:", "loop:"];

/// Why a session is being removed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Cause {
    Deleted(Marker),
    /// It was written to the cold file at this time.
    Frozen(f64),
}

/// Removes sessions inside the caller's transaction. Choosing them and checking their leases is the caller's job.
pub(crate) struct Removal<'a> {
    store: &'a Tx<'a>,
    tables: Vec<Table>,
    ledger: Option<&'a Ledger>,
}

impl<'a> Removal<'a> {
    pub(crate) fn new(store: &'a Tx<'a>, ledger: Option<&'a Ledger>) -> Result<Self> {
        store.schema()?.require_no_message_referrers()?;
        Ok(Self { store, tables: layout(store)?, ledger })
    }

    /// The hashes of the prompts that a session uses.
    pub(crate) fn prompts_of(&self, id: &str) -> Result<Vec<Cell>> {
        let table = self.tables.iter().find(|table| table.name == PROMPTS);
        let rows = table.map(|table| table.rows(self.store, &id)).transpose()?.unwrap_or_default();
        Ok(rows.into_iter().map(|mut row| row.take("hash")).collect())
    }

    /// Removes whatever the store still has of a session, and returns the number of its messages.
    ///
    /// Fails with [`ErrorKind::Unsupported`] if an unknown trigger or foreign key prevents the delete.
    pub(crate) fn remove(&self, id: &str, prompts: &[Cell], fate: Cause) -> Result<u64> {
        let conn = &self.store.conn;
        let run = |sql: &str| conn.prepare_cached(sql)?.execute([id]).map_err(|error| vetoed(error, id));
        match (self.ledger, fate) {
            (Some(ledger), Cause::Deleted(marker)) => {
                ledger::queue_files(conn, conn, id)?;
                ledger.retire(conn, id, marker)?;
            }
            (Some(ledger), Cause::Frozen(_)) => ledger.retire(conn, id, Marker::Permanent)?,
            (None, _) => {}
        }
        self.update_notes(id, fate)?;
        // Delete the messages first, because the trigram index's trigger reads their session's row. Deleting them in id
        // order causes the fewest writes to the search indexes.
        let rows = match rows::exist(self.store, id)? {
            true => run("DELETE FROM messages WHERE id IN (SELECT id FROM messages WHERE session_id = ?1)")?,
            false => 0,
        };
        run("UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?1")?;
        run("DELETE FROM sessions WHERE id = ?1")?;
        if sessions::exists(self.store, id)? {
            return Err(forbidden(id, "a trigger keeps it"));
        }
        // Do not rely on ON DELETE CASCADE: foreign keys are off while a store is being rewritten.
        for table in self.tables[MESSAGES + 1..].iter().filter(|table| table.name != PROMPTS) {
            run(&format!("DELETE FROM {} WHERE {} = ?1", quoted(&table.name), quoted(&table.key)))?;
        }
        self.remove_unused(prompts)?;
        Ok(rows as u64)
    }

    fn update_notes(&self, id: &str, fate: Cause) -> Result<()> {
        let conn = &self.store.conn;
        Note::Parent.clear(conn, id)?;
        Note::Partial.clear(conn, id)?;
        clear_receipts(conn, id)?;
        let Cause::Frozen(frozen_at) = fate else { return clear_hermes_notes(conn, id) };
        let mut children = conn.prepare_cached("SELECT id FROM sessions WHERE parent_session_id = ?1")?;
        for child in children.query_map([id], |row| row.get::<_, Cell>(0))? {
            Note::Parent.set(conn, &child?.text().unwrap_or_default(), id)?;
        }
        Note::Frozen.set(conn, id, &frozen_at.to_string())
    }

    pub(crate) fn remove_unused(&self, prompts: &[Cell]) -> Result<()> {
        let tools = if self.tables[SESSIONS].has("tool_names") { "OR tool_names = ?1" } else { "" };
        let users = format!("SELECT 1 FROM sessions WHERE system_prompt_hash = ?1 {tools}");
        for hash in prompts {
            let delete = format!("DELETE FROM {PROMPTS} WHERE hash = ?1 AND NOT EXISTS ({users})");
            self.store.conn.prepare_cached(&delete)?.execute([hash])?;
        }
        Ok(())
    }
}

/// Deletes the `state_meta` entries of a frozen session that no longer exists, so that a later session with the same id
/// does not inherit them.
pub(crate) fn forget_frozen(conn: &Connection, id: &str) -> Result<()> {
    Note::Frozen.clear(conn, id)?;
    Note::Parent.with_value(conn, id)?.iter().try_for_each(|child| Note::Parent.clear(conn, child))?;
    if conn.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1")?.exists([id])? {
        return Ok(());
    }
    Note::Partial.clear(conn, id)?;
    clear_hermes_notes(conn, id)
}

/// Drops the gateway's routes to these sessions.
pub(crate) fn remove_routes<'a>(tx: &Tx<'_>, session_ids: impl Iterator<Item = &'a str>) -> Result<()> {
    if tx.schema()?.has_table("gateway_routing") {
        let delete = "DELETE FROM gateway_routing WHERE json_valid(entry_json)
                      AND entry_json ->> 'session_id' IN (SELECT value FROM json_each(?1))";
        tx.conn.execute(delete, [serde_json::Value::from_iter(session_ids).to_string()])?;
    }
    Ok(())
}

fn clear_hermes_notes(conn: &Connection, id: &str) -> Result<()> {
    HERMES_NOTES.iter().try_for_each(|prefix| delete_meta(conn, &format!("{prefix}{id}")))
}

pub(crate) fn vetoed(error: rusqlite::Error, id: &str) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation) => forbidden(id, &error.to_string()),
        _ => error.into(),
    }
}

fn forbidden(id: &str, why: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("a rule of the store forbids deleting session {id:?} ({why})"))
        .with_hint("delete it with the Hermes that wrote the store")
}
