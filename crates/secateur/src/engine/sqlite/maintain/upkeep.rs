//! What `tidy` needs to know about a store, at a cost that follows what has changed since its last run.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::shrink::{free_pages, shrinks_in_steps};
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::db::{Db, Tx};
use crate::engine::sqlite::holders::is_held;
use crate::engine::sqlite::journal::JournalMode;
use crate::engine::sqlite::meta::{meta, set_meta};
use crate::engine::sqlite::notes::Note;
use crate::engine::sqlite::work::soundness::require_safe_to_fold_wal;
use crate::engine::sqlite::work::space;
use crate::error::{InFile, Result};
use crate::hermes::cell::Cell;

const MARK_KEY: &str = "secateur.tidy";

/// How far the last run got. It is in the store itself, so that it stays true when a backup is put back.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Mark {
    /// Sessions with no row above this id have had their copies removed, unless they are pending.
    pub(crate) deduped_through: i64,
    /// The sessions that were in use or have been thawed, and are left for the next run.
    pub(crate) pending: Vec<String>,
    /// The rows that were removed since the search indexes were last merged.
    pub(crate) unmerged_rows: u64,
}

impl Mark {
    fn read(store: &Db) -> Result<Option<Self>> {
        Ok(meta(&store.conn, MARK_KEY)?.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// Has the next run look at these sessions, although they have no row with a new id.
    pub(super) fn add_pending(tx: &Tx<'_>, session_ids: &[String]) -> Result<()> {
        let Some(mut mark) = Self::read(tx)? else { return Ok(()) };
        mark.pending.extend_from_slice(session_ids);
        set_meta(&tx.conn, MARK_KEY, &serde_json::json!(mark).to_string())
    }

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        let json = serde_json::json!(self).to_string();
        open_paired(path)?.write(|tx| set_meta(&tx.conn, MARK_KEY, &json)).in_file(path)
    }
}

#[derive(Debug)]
pub(crate) struct Condition {
    pub(crate) mark: Mark,
    pub(crate) newest_id: i64,
    pub(crate) is_held: bool,
    pub(crate) has_wal: bool,
    pub(crate) shrinks_in_steps: bool,
    pub(crate) free_bytes: u64,
    /// The sessions that a killed freeze or thaw has left in both files.
    pub(crate) half_frozen: Vec<String>,
}

impl Condition {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        let store = Db::open(path)?;
        let read = || {
            let newest_id = store.conn.query_row("SELECT ifnull(max(id), 0) FROM messages", [], |row| row.get(0))?;
            let has_free_pages = free_pages(&store)? > 0;
            Ok(Self {
                mark: Mark::read(&store)?.unwrap_or_default(),
                newest_id,
                is_held: false,
                has_wal: store.journal_mode()? == JournalMode::Wal,
                shrinks_in_steps: shrinks_in_steps(&store)?,
                free_bytes: if has_free_pages { store.size_bytes()? - space::bytes_in_use(&store)? } else { 0 },
                half_frozen: Note::Partial.all(&store.conn)?.into_iter().map(|(id, _)| id).collect(),
            })
        };
        Ok(Self { is_held: is_held(path), ..store.read(read).in_file(path)? })
    }

    /// A WAL that nobody holds is a killed writer's, and our first write would fold it in.
    pub(crate) fn require_safe_to_write(&self, path: &Path) -> Result<()> {
        if self.is_held { Ok(()) } else { require_safe_to_fold_wal(path) }
    }

    /// The sessions that may have new copies. `None` on a first run, when all may.
    pub(crate) fn changed_sessions(&self, path: &Path) -> Result<Option<Vec<Cell>>> {
        if self.mark.deduped_through == 0 {
            return Ok(None);
        }
        let store = Db::open(path)?;
        let mut grown = store.conn.prepare(
            "SELECT session_id FROM messages NOT INDEXED WHERE id > ?1 UNION SELECT value FROM json_each(?2)",
        )?;
        let parameters = (self.mark.deduped_through, serde_json::json!(self.mark.pending).to_string());
        grown.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>().map(Some).in_file(path)
    }
}

pub(crate) fn count_rows(path: &Path) -> Result<u64> {
    Db::open(path)?.conn.query_row("SELECT count(*) FROM messages", [], |row| row.get(0)).in_file(path)
}
