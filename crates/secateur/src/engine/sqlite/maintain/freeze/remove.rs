//! Removing frozen sessions from the store, either by rewriting it or in short transactions while Hermes runs.

use std::path::Path;

use super::plan::{Conversation, Segment, Staying};
use super::proof::{Proof, rows_in_store};
use super::{CHANGED, Run};
use crate::engine::sqlite::cold::directory::Overlap;
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::db::{Db, DbWriter, Tx};
use crate::engine::sqlite::display_trigger::{DISPLAY_TRIGGER, without_display_trigger};
use crate::engine::sqlite::ledger::{DELETE_GUARD, Ledger};
use crate::engine::sqlite::maintain::put_back::{PutBack, Thawed};
use crate::engine::sqlite::notes::Note;
use crate::engine::sqlite::place;
use crate::engine::sqlite::removal::{Removal, vetoed};
use crate::engine::sqlite::tables::SESSIONS;
use crate::engine::sqlite::work::rebuild::{Omit, Rebuild};
use crate::engine::sqlite::work::soundness::require_sound_message_indexes;
use crate::engine::sqlite::work::space;
use crate::engine::sqlite::work::steps::Steps;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::record::BATCH_ROWS;
use crate::hermes::session::no_such_session;
use crate::progress::step;
use crate::remedy::Remedy;

/// Whether `sessions` or `messages` has a delete trigger that we do not know. A rewrite fires no triggers, so such a
/// store needs ordinary deletes.
pub(super) fn has_unknown_delete_triggers(store: &Db) -> Result<bool> {
    let mut unknown = store.conn.prepare(
        "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND lower(tbl_name) IN ('sessions', 'messages')
         AND substr(sql, 1, instr(upper(sql), 'BEGIN')) LIKE '%DELETE%' AND name NOT GLOB 'messages_fts*' AND name NOT IN (?1, ?2)",
    )?;
    let guard = store.schema()?.has_ledger().then_some(DELETE_GUARD);
    Ok(unknown.exists([DISPLAY_TRIGGER, guard.unwrap_or(DISPLAY_TRIGGER)])?)
}

impl<'a> Run<'a> {
    fn proof(&self, segment: &Segment) -> Result<Proof<'a>> {
        let entry = self.cold.get(&segment.id).ok_or_else(|| no_such_session(&segment.id))?;
        self.cold.with(entry, |frozen| Proof::read_back(frozen, segment, self.ledger))
    }

    pub(super) fn remove_by_rewrite(&mut self, conversations: &[&Conversation], work_dir: Option<&Path>) -> Result<()> {
        let rebuild = Rebuild::lock(self.path, work_dir, self.progress)?;
        let store = rebuild.store();
        require_sound_message_indexes(store)?;
        self.progress.stage("Reading the sessions back", Some(conversations.len() as u64));
        let mut departures = Vec::new();
        for conversation in conversations {
            let proofs = conversation.segments.iter().map(|it| self.proof(it)).collect::<Result<Vec<_>>>()?;
            if proofs.iter().try_fold(true, |so_far, proof| Ok::<_, Error>(so_far && proof.matches(store)?))? {
                departures.extend(proofs.into_iter().map(|proof| proof.departure));
            } else {
                self.staying.extend(Staying::all(conversation.ids(), CHANGED));
            }
            step(self.progress, 1)?;
        }
        if departures.is_empty() {
            return Ok(());
        }
        let leaving: Vec<_> = departures.iter().map(|departure| departure.id.clone()).collect();
        let compact_bytes = self.bytes_staying(store, &leaving)?;
        let omit = Omit { sessions: leaving.iter().map(|id| id.clone().into_bytes()).collect(), ..Omit::default() };
        let draft = rebuild.copy(omit, compact_bytes, |copy| {
            let removal = Removal::new(copy, self.ledger)?;
            departures.iter().try_for_each(|departure| departure.finish(&removal))
        });
        draft.and_then(|draft| draft.write_back(|| Ok(()))).map_err(|error| match error.kind() {
            ErrorKind::DiskFull => error.with_remedy(Remedy::FreeSpaceOrWorkOnline),
            _ => error,
        })?;
        self.moved = leaving;
        Ok(())
    }

    /// Estimates the store's size without these sessions. Subtracting their text alone would leave their index entries
    /// counted, so the result is capped at 1.5 times the remaining rows' share of the store. If the estimate is too low
    /// and the disk fills, the rewrite fails without changing the store.
    fn bytes_staying(&self, store: &Db, leaving: &[String]) -> Result<u64> {
        let sessions = leaving.iter().filter_map(|id| self.cold.get(id)).map(|entry| &entry.session);
        let (rows, bytes) =
            sessions.fold((0, 0), |(rows, bytes), session| (rows + session.rows, bytes + session.bytes));
        let all_rows: u64 = store.conn.query_row("SELECT count(*) FROM messages", [], |row| row.get(0))?;
        let in_use = space::bytes_in_use(store)?;
        Ok(in_use.saturating_sub(bytes).min(in_use / all_rows.max(1) * all_rows.saturating_sub(rows) * 3 / 2))
    }

    pub(super) fn remove_in_steps(&mut self, conversations: &[&Conversation]) -> Result<()> {
        let mut store = open_paired(self.path)?;
        let mut steps = Steps::new(self.progress);
        self.progress.stage("Removing the sessions from the store", Some(conversations.len() as u64));
        for conversation in conversations {
            let remove = |segment| remove_session(&mut store, &mut steps, &self.proof(segment)?, self.ledger);
            match conversation.segments.iter().try_for_each(remove) {
                Ok(()) => self.moved.extend(conversation.ids().cloned()),
                Err(error) if matches!(error.kind(), ErrorKind::Stale | ErrorKind::Unsupported) => {
                    self.put_back(&mut store, &mut steps, conversation)?;
                    self.staying.extend(Staying::all(conversation.ids(), &error.to_string()));
                }
                Err(error) => return Err(error),
            }
            step(self.progress, 1)?;
        }
        Ok(())
    }

    /// Restores from the cold file every session of this conversation that has been partly or fully removed.
    fn put_back(&self, store: &mut DbWriter, steps: &mut Steps<'_>, conversation: &Conversation) -> Result<()> {
        let mut thawed = Thawed::new();
        for entry in conversation.ids().filter_map(|id| self.cold.get(id)) {
            let id = &entry.session.id;
            if Note::Frozen.get(store, id)?.is_some() {
                let restore = PutBack::prepare(store, &self.cold, entry, &thawed)?;
                if restore.identity.overlap != Overlap::Everything {
                    thawed.insert(id.clone(), restore.identity.name.clone());
                    restore.run(store, steps)?;
                }
            }
        }
        Ok(())
    }
}

/// Deletes a session in batches, checking each against the frozen copy. Fails with the reason if the session must stay.
/// Earlier batches may be gone by then, and the caller must put them back.
fn remove_session(
    store: &mut DbWriter,
    steps: &mut Steps<'_>,
    proof: &Proof<'_>,
    ledger: Option<&Ledger>,
) -> Result<()> {
    let changed = || Error::new(ErrorKind::Stale, CHANGED);
    if !store.read(|| proof.matches(store))? {
        return Err(changed());
    }
    let id = &proof.departure.id;
    let mut rest = proof.rows.as_slice();
    loop {
        let batch;
        (batch, rest) = rest.split_at(rest.len().min(BATCH_ROWS));
        steps.write(store, |tx| {
            if !proof.head_matches(tx)? || !proof.rows_match(&tx.conn, batch)? {
                return Err(changed());
            }
            place::keeping_session_row(tx, &proof.tables[SESSIONS], id, || {
                delete_rows(tx, id, batch.iter().map(|row| row.0))
            })?;
            if !rest.is_empty() {
                Note::Frozen.set(&tx.conn, id, &proof.departure.frozen_at.to_string())?;
                return Note::Partial.set(&tx.conn, id, "1");
            }
            match rows_in_store(&tx.conn, id)? {
                0 => proof.departure.finish(&Removal::new(tx, ledger)?),
                _ => Err(changed()),
            }
        })?;
        if rest.is_empty() {
            return Ok(());
        }
    }
}

/// Deletes with Hermes's display trigger off. It would renumber the remaining rows, which must match the frozen copy.
fn delete_rows(tx: &Tx<'_>, session_id: &str, ids: impl Iterator<Item = i64>) -> Result<()> {
    let ids = serde_json::json!(Vec::from_iter(ids)).to_string();
    let delete = "DELETE FROM messages WHERE id IN (SELECT value FROM json_each(?1))";
    without_display_trigger(&tx.conn, || {
        tx.conn.execute(delete, [ids]).map(drop).map_err(|error| vetoed(error, session_id))
    })
}
