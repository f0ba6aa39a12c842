//! Taking frozen sessions out of the store: by rewriting it, or in short transactions beside a running Hermes.

use std::path::Path;

use rusqlite::{Connection, ErrorCode};

use super::plan::Staying;
use super::proof::{Proof, rows_in_store};
use super::{CHANGED, Run};
use crate::error::{Error, ErrorKind, Result};
use crate::progress::step;
use crate::store::delete::{DISPLAY_TRIGGER, without_display_trigger};
use crate::store::sessions::no_such_session;
use crate::store::{ReadOnlyStore, Store, Tx};
use crate::transfer::place;
use crate::transfer::steps::{BATCH_ROWS, Steps};
use crate::transfer::tables::{SESSIONS, layout};
use crate::transfer::thaw::restore::Restore;
use crate::work::rebuild::{Omit, Rebuild};
use crate::work::soundness::require_sound_message_indexes;
use crate::work::space;

/// A rewrite fires no triggers, so it is for stores whose delete triggers are all known to need no firing.
pub(super) fn has_unknown_delete_triggers(store: &ReadOnlyStore) -> Result<bool> {
    let mut unknown = store.conn.prepare(
        "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND lower(tbl_name) IN ('sessions', 'messages')
         AND substr(sql, 1, instr(upper(sql), 'BEGIN')) LIKE '%DELETE%' AND name NOT GLOB 'messages_fts*' AND name != ?1",
    )?;
    Ok(unknown.exists([DISPLAY_TRIGGER])?)
}

impl Run<'_> {
    fn proof(&self, id: &str) -> Result<Proof> {
        self.cold.with(self.cold.get(id).ok_or_else(|| no_such_session(id))?, Proof::read_back)
    }

    pub(super) fn remove_by_rewrite(&mut self, chains: &[Vec<String>], work_dir: Option<&Path>) -> Result<()> {
        let rebuild =
            Rebuild::lock(self.path, work_dir, "run the command again; it will work beside it", self.progress)?;
        let (store, mut leaving, mut leftovers) = (rebuild.store(), Vec::new(), Vec::new());
        require_sound_message_indexes(store)?;
        self.progress.stage("Reading the sessions back", Some(chains.len() as u64));
        for chain in chains {
            let proofs = chain.iter().map(|id| self.proof(id)).collect::<Result<Vec<_>>>()?;
            if proofs.iter().try_fold(true, |so_far, proof| Ok::<_, Error>(so_far && proof.matches(store)?))? {
                leftovers.extend(proofs.iter().map(Proof::leftovers));
                leaving.extend(chain.iter().cloned());
            } else {
                self.staying.extend(Staying::all(chain, CHANGED));
            }
            step(self.progress, 1)?;
        }
        if leaving.is_empty() {
            return Ok(());
        }
        let (compact_bytes, tables) = (self.bytes_staying(store, &leaving)?, layout(store)?);
        let omit = Omit { sessions: leaving.iter().map(|id| id.clone().into_bytes()).collect(), ..Omit::default() };
        let draft =
            rebuild.copy(omit, compact_bytes, |copy| leftovers.iter().try_for_each(|it| it.clear(&copy.conn, &tables)));
        draft.and_then(|draft| draft.write_back(|| Ok(()))).map_err(|error| match error.kind() {
            ErrorKind::DiskFull => error.with_hint("free some space, or add --online or --work-dir, which need less"),
            _ => error,
        })?;
        self.moved = leaving;
        Ok(())
    }

    /// The store less the leaving text would still count that text's share of the indexes, so their share of the rows
    /// caps the estimate. If that proves too low, the rewrite fails before it touches the store.
    fn bytes_staying(&self, store: &ReadOnlyStore, leaving: &[String]) -> Result<u64> {
        let sessions = leaving.iter().filter_map(|id| self.cold.get(id)).map(|entry| &entry.session);
        let (rows, bytes) =
            sessions.fold((0, 0), |(rows, bytes), session| (rows + session.rows, bytes + session.bytes));
        let all_rows: u64 = store.conn.query_row("SELECT count(*) FROM messages", [], |row| row.get(0))?;
        let in_use = space::bytes_in_use(store)?;
        Ok(in_use.saturating_sub(bytes).min(in_use / all_rows.max(1) * all_rows.saturating_sub(rows) * 3 / 2))
    }

    pub(super) fn remove_in_steps(&mut self, chains: &[Vec<String>]) -> Result<()> {
        let (mut store, mut steps) = (Store::open(self.path)?, Steps::new(self.progress));
        self.progress.stage("Removing the sessions from the store", Some(chains.len() as u64));
        for chain in chains {
            match chain.iter().try_for_each(|id| remove_session(&mut store, &mut steps, &self.proof(id)?)) {
                Ok(()) => self.moved.extend(chain.iter().cloned()),
                Err(error) if error.kind() == ErrorKind::Stale => {
                    for id in chain {
                        self.put_back(&mut store, &mut steps, id)?;
                    }
                    self.staying.extend(Staying::all(chain, &error.to_string()));
                }
                Err(error) => return Err(error),
            }
            step(self.progress, 1)?;
        }
        Ok(())
    }

    /// Makes whole a session that has left the store in part or in full.
    fn put_back(&self, store: &mut Store, steps: &mut Steps<'_>, id: &str) -> Result<()> {
        match self.cold.get(id) {
            Some(entry) if !place::has_whole(store, id)? => {
                self.cold.with(entry, |frozen| Restore::prepare(store, frozen, false)?.run(store, steps).map(drop))
            }
            _ => Ok(()),
        }
    }
}

/// Fails with [`ErrorKind::Stale`] and the reason if the session must stay, maybe after some of its rows have gone.
fn remove_session(store: &mut Store, steps: &mut Steps<'_>, proof: &Proof) -> Result<()> {
    let changed = || Error::new(ErrorKind::Stale, CHANGED);
    if !store.read(|| proof.matches(store))? {
        return Err(changed());
    }
    let mut rest = proof.rows.as_slice();
    loop {
        let batch;
        (batch, rest) = rest.split_at(rest.len().min(BATCH_ROWS));
        steps.write(store, |tx| {
            if !proof.head_matches(tx)? || !proof.rows_match(&tx.conn, batch)? {
                return Err(changed());
            }
            place::keeping_session_row(tx, &proof.tables[SESSIONS], &proof.id, || {
                delete_rows(&tx.conn, &Vec::from_iter(batch.iter().map(|(id, _)| *id)))
            })?;
            match rest.is_empty() {
                false => place::set_partial(&tx.conn, &proof.id, true),
                true if rows_in_store(&tx.conn, &proof.id)? > 0 => Err(changed()),
                true => delete_session_row(tx, proof),
            }
        })?;
        if rest.is_empty() {
            return Ok(());
        }
    }
}

/// The rows that are left must stay as they were frozen, so Hermes's trigger may not renumber them.
fn delete_rows(conn: &Connection, ids: &[i64]) -> Result<()> {
    let delete = "DELETE FROM messages WHERE id IN (SELECT value FROM json_each(?1))";
    without_display_trigger(conn, || {
        conn.execute(delete, [serde_json::json!(ids).to_string()]).map(drop).map_err(vetoed)
    })
}

fn delete_session_row(tx: &Tx<'_>, proof: &Proof) -> Result<()> {
    place::detach(&tx.conn, &proof.id)?;
    tx.conn.execute("DELETE FROM sessions WHERE id = ?1", [&proof.id]).map_err(vetoed)?;
    if tx.find_session(&proof.id)?.is_some() {
        return Err(Error::new(ErrorKind::Stale, "a trigger of the store keeps it there"));
    }
    proof.leftovers().clear(&tx.conn, &proof.tables)
}

/// A later Hermes guards some sessions with a trigger or a foreign key of its own.
fn vetoed(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation) => {
            Error::new(ErrorKind::Stale, format!("a rule of the store forbids removing it ({error})"))
        }
        _ => error.into(),
    }
}
