//! Detects a cold file that is missing, out of date or from another store.
//!
//! The store and its cold file hold the same token, and a generation number that increases with each change to the
//! file. The store also records each session that it froze, so it can tell which are missing.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::{ColdFile, ColdWriter, Stamp};
use crate::engine::query::FrozenFaults;
use crate::engine::sqlite::cold::path_for;
use crate::engine::sqlite::cold::record::damaged;
use crate::engine::sqlite::db::{Db, DbWriter};
use crate::engine::sqlite::meta::{meta, set_meta};
use crate::engine::sqlite::notes::Note;
use crate::engine::sqlite::removal::forget_frozen;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::ids::random_hex;
use crate::remedy::Remedy;

const RECORD_KEY: &str = "secateur.cold_file";
/// Hermes's token for a store's file, which its backups have too.
const HERMES_TOKEN_KEY: &str = "db_file_generation";
const NAMED: usize = 5;

#[derive(Debug, Serialize, Deserialize)]
struct Recorded {
    store: String,
    generation: u64,
}

fn recorded(conn: &Connection) -> Result<Option<Recorded>> {
    Ok(meta(conn, RECORD_KEY)?.and_then(|json| serde_json::from_str(&json).ok()))
}

/// What tells this store from others. Its backups have the same.
pub(crate) fn token(conn: &Connection) -> Result<Option<String>> {
    Ok(recorded(conn)?.map(|record| record.store).or(meta(conn, HERMES_TOKEN_KEY)?))
}

/// How a cold file, or its absence, differs from what the store recorded.
#[derive(Debug, Default)]
pub(crate) struct Mismatch {
    /// The sessions that were frozen and that the file lacks, or has only in an earlier version.
    pub(crate) missing: Vec<String>,
    pub(crate) is_foreign: bool,
    pub(crate) is_older: bool,
}

impl Mismatch {
    pub(crate) fn between(store: &Db, cold: Option<&ColdFile>) -> Result<Self> {
        let mut mismatch = Self::default();
        let entries = cold.map(ColdFile::all_entries).transpose()?;
        for (id, frozen_at) in Note::Frozen.all(&store.conn)? {
            let frozen_at = frozen_at.parse().unwrap_or(0.0);
            if entries.and_then(|entries| entries.get(&id)).is_none_or(|entry| entry.session.frozen_at < frozen_at) {
                mismatch.missing.push(id);
            }
        }
        if let Some(stamp) = cold.and_then(ColdFile::stamp) {
            mismatch.is_foreign = stamp.store.as_ref().zip(token(&store.conn)?).is_some_and(|(its, ours)| *its != ours);
            mismatch.is_older = recorded(&store.conn)?.is_some_and(|record| stamp.generation < record.generation);
        }
        Ok(mismatch)
    }
}

/// What is wrong with a cold file, or with its absence, as far as can be told without reading its sessions.
pub(crate) fn faults(store: &Db, cold: Option<&ColdFile>) -> Result<FrozenFaults> {
    let mismatch = Mismatch::between(store, cold)?;
    let fault = match mismatch {
        Mismatch { is_foreign: true, .. } => Some("is that of another store"),
        Mismatch { is_older: true, .. } => {
            Some("is older than the store, so it may hold sessions that were thawed or deleted since")
        }
        _ => None,
    };
    let has_none_of_its_own = mismatch.is_foreign && mismatch.missing.is_empty();
    let remedy = if has_none_of_its_own { Remedy::RemoveOrAcceptColdFile } else { Remedy::ReplaceOrAcceptColdFile };
    let describe = |fault| {
        let message = format!("the cold file {} {fault}", path_for(store.path()).display());
        Error::new(ErrorKind::Damaged, message).with_remedy(remedy)
    };
    Ok(FrozenFaults {
        damage: cold.and_then(ColdFile::damage).map(damaged),
        missing: (!mismatch.missing.is_empty()).then(|| missing_sessions(store, &mismatch.missing)),
        missing_ids: mismatch.missing,
        mismatch: fault.map(describe),
    })
}

fn missing_sessions(store: &Db, ids: &[String]) -> Error {
    let path = path_for(store.path());
    let fault = if path.exists() { "lacks" } else { "is missing, and with it" };
    let more = if ids.len() > NAMED { ", ..." } else { "" };
    let named = ids.iter().take(NAMED).map(|id| format!("{id:?}")).collect::<Vec<_>>().join(", ");
    let message =
        format!("the cold file {} {fault} {} of the frozen sessions: {named}{more}", path.display(), ids.len());
    Error::new(ErrorKind::Damaged, message).with_remedy(Remedy::ReplaceOrAcceptColdFile)
}

/// The stamp for the next change of this store's cold file.
pub(crate) fn next_stamp(store: &Db, cold: &ColdFile) -> Result<Stamp> {
    let current = cold.stamp().cloned().unwrap_or_default();
    let recorded_generation = recorded(&store.conn)?.map_or(0, |record| record.generation);
    // Keep the token of another store's file, so that it is still detected while its sessions are thawed one by one.
    let token = current.store.or(token(&store.conn)?).unwrap_or_else(random_hex);
    Ok(Stamp { store: Some(token), generation: current.generation.max(recorded_generation).saturating_add(1) })
}

/// Saves the cold file's token and generation in the store, unless the file belongs to another store. Call it inside a
/// write transaction.
pub(crate) fn record(conn: &Connection, cold: &ColdFile) -> Result<()> {
    let stamp = cold.stamp().cloned().unwrap_or_default();
    let earlier = recorded(conn)?;
    let store = match token(conn)? {
        Some(ours) if stamp.store.as_ref().is_some_and(|its| *its != ours) => return Ok(()),
        ours => ours.or(stamp.store).unwrap_or_else(random_hex),
    };
    if earlier.is_none() {
        note_sessions(conn, cold)?;
    }
    let generation = stamp.generation.max(earlier.map_or(0, |record| record.generation));
    set_meta(conn, RECORD_KEY, &serde_json::json!(Recorded { store, generation }).to_string())
}

/// Records the cold file's sessions as frozen. One that is also in the store is skipped, because its frozen copy may be
/// a leftover that the next thaw drops.
fn note_sessions(conn: &Connection, cold: &ColdFile) -> Result<()> {
    let mut start = conn.prepare_cached("SELECT started_at FROM sessions WHERE id = ?1")?;
    for (id, entry) in cold.all_entries()? {
        let started_at = start.query_row([id], |row| row.get::<_, Cell>(0)).optional()?;
        if started_at.is_none_or(|time| !entry.session.started_like(time.number())) {
            Note::Frozen.set(conn, id, &entry.session.frozen_at.to_string())?;
        }
    }
    Ok(())
}

/// Whether `copy` is this store's cold file at the current or an earlier generation. If so it can be deleted, since
/// each of its sessions has been either kept or deleted on purpose.
pub(crate) fn supersedes(store: &Db, current: Option<&ColdFile>, copy: &ColdFile) -> Result<bool> {
    let ours = current.and_then(ColdFile::stamp).map(|stamp| (stamp.store.clone(), stamp.generation));
    let record = recorded(&store.conn)?.map(|record| (Some(record.store), record.generation));
    let is_later = |(token, generation): (Option<String>, u64)| {
        copy.stamp().is_some_and(|stamp| {
            token.is_some() && stamp.generation <= generation && (stamp.store.is_none() || stamp.store == token)
        })
    };
    Ok(ours.into_iter().chain(record).any(is_later))
}

/// Opens a store for writing. If it has a cold file but no record of it, the record is added.
///
/// The record is missing if the cold file has format version 1, or if the store was restored from an older backup.
pub(crate) fn open_paired(path: &Path) -> Result<DbWriter> {
    let mut store = DbWriter::open(path)?;
    record_if_unrecorded(&mut store);
    Ok(store)
}

/// Does not wait for a cold file that is locked, and leaves one that is unreadable for `check` to report.
fn record_if_unrecorded(store: &mut DbWriter) {
    let path = path_for(store.path());
    let mut attempt = || {
        if path.exists()
            && recorded(&store.conn)?.is_none()
            && let Some(cold) = ColdFile::open_if_free(&path)?
        {
            store.write(|tx| record(&tx.conn, &cold))?;
        }
        Result::<()>::Ok(())
    };
    attempt().unwrap_or_else(|error| tracing::info!("the cold file is not recorded yet: {error}"));
}

/// Commits any changes to the cold file, then records its new generation in the store.
pub(crate) fn commit(store: &mut DbWriter, cold: &mut ColdWriter) -> Result<()> {
    if cold.has_changes() {
        cold.commit(next_stamp(store, cold)?)?;
        store.write(|tx| record(&tx.conn, cold))?;
    }
    Ok(())
}

/// Updates the store's record to match the cold file as it is now, or its absence. Fails if a frozen session is missing
/// that is not listed in `given_up`.
pub(crate) fn accept(store: &mut DbWriter, given_up: &[String]) -> Result<()> {
    let mut cold = ColdWriter::open(store.path())?;
    let mismatch = Mismatch::between(store, cold.as_deref())?;
    if let Some(id) = mismatch.missing.iter().find(|id| !given_up.contains(id)) {
        let message = format!("the cold file also lacks the frozen session {id:?}; nothing was changed");
        return Err(Error::new(ErrorKind::Stale, message).with_hint("look again at which sessions are missing"));
    }
    if let Some(cold) = cold.as_mut().filter(|_| mismatch.is_older || mismatch.is_foreign) {
        let stamp = next_stamp(store, cold)?;
        cold.commit(Stamp { store: token(&store.conn)?.or(stamp.store), ..stamp })?;
    }
    store.write(|tx| {
        for id in &mismatch.missing {
            match cold.as_ref().and_then(|cold| cold.get(id)) {
                Some(_) => Note::Frozen.clear(&tx.conn, id)?,
                None => forget_frozen(&tx.conn, id)?,
            }
        }
        cold.iter().try_for_each(|cold| note_sessions(&tx.conn, cold).and_then(|()| record(&tx.conn, cold)))
    })
}
