//! Online dedupe: deleting copies in short transactions while Hermes runs. The store's triggers update the indexes.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::time::{Duration, Instant};

use super::plan::{DedupePlan, sessions_by_size};
use super::rule::Claim;
use super::session::{Removal, SessionPlan};
use super::text::PLACEMENT;
use super::{DedupeReport, Preparation, Run};
use crate::disk::folder_of;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::db::{Db, DbWriter, Tx};
use crate::engine::sqlite::maintain::dedupe::recorder::Recorder;
use crate::engine::sqlite::schema::{Schema, quoted};
use crate::engine::sqlite::work::pool::{Pool, unchanged_if_interrupted};
use crate::engine::sqlite::work::soundness::require_sound_pages;
use crate::engine::sqlite::work::space;
use crate::engine::sqlite::work::steps::Steps;
use crate::engine::sqlite::work::throttle::{Throttle, reads_block_writers};
use crate::engine::sqlite::writer::SqliteWriter;
use crate::error::{ErrorKind, InFile, Result};
use crate::hermes::cell::Cell;
use crate::hermes::row::RowState;
use crate::progress::Progress;

/// A transaction removes about this many bytes and at most this many rows, which takes a few hundredths of a second.
const BATCH_BYTES: u64 = 400_000;
const BATCH_ROWS: u64 = 250;
/// How many such batches share a transaction while no other process has the store open.
const BATCHES_WHEN_ALONE: usize = 10;
/// Checking a table's pages is one long read, which blocks Hermes's writes if the store has no WAL. Above this size
/// such a store is not checked, and only the damage that planning runs into is noticed.
const BLOCKING_CHECK_BYTES: u64 = 256 << 20;

/// How often to look whether a session's turn has ended.
const LEASE_POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Scope {
    /// `None` for all sessions. With only some, nothing else of the store is read.
    pub(super) sessions: Option<Vec<Cell>>,
    /// How long to wait, with nothing else to do, for sessions that an agent is working on.
    pub(super) lease_patience: Duration,
}

pub(super) fn dedupe(run: Run<'_>, path: &Path, scope: Scope, progress: &dyn Progress) -> Result<DedupeReport> {
    let mut store = open_paired(path)?;
    store.schema()?.require_no_message_referrers()?;
    let preparation = Preparation { run, undo: Recorder::begin(&store)? };
    let mut throttle = Throttle::new(progress);
    let is_whole_store = scope.sessions.is_none();
    if is_whole_store && (!reads_block_writers(&store)? || store.size_bytes()? <= BLOCKING_CHECK_BYTES) {
        progress.stage("Checking the pages", None);
        require_sound_pages(&store, || throttle.let_writers_commit(&store)).in_file(path)?;
    }
    let (sessions, rows) =
        scope.sessions.map_or_else(|| sessions_by_size(&store), |some| Ok((some, 0))).in_file(path)?;
    progress.stage("Finding and proving the copies", is_whole_store.then_some(2 * rows));
    let mut plans = prepare_all(&store, &preparation, &sessions, progress)?;
    let mut plan = DedupePlan::without_estimates(plans.iter().map(SessionPlan::summary).collect(), run.options);
    if is_whole_store {
        plan.estimate(&store)?;
    }
    let mut report = DedupeReport::of(plan);
    plans.retain(|plan| !plan.removals.is_empty());
    if plans.is_empty() {
        return Ok(report);
    }
    space::require_room(folder_of(path), report.plan.space_needed)?;
    store.settle_trigram()?;
    store.write(|tx| preparation.undo.mark_store(&tx.conn))?;
    let undo_file = preparation.undo.publish(run.undo_name_end)?;

    progress.stage("Removing the copies", Some(report.plan.copies.removed.rows));
    let mut waiting: Vec<_> = plans.iter().map(|plan| (plan, VecDeque::from(batches(plan)))).collect();
    let (mut steps, mut last_removal) = (Steps::new(progress), Instant::now());
    loop {
        for (plan, batches) in &mut waiting {
            while !batches.is_empty() {
                let count = if steps.is_shared(&store) { 1 } else { batches.len().min(BATCHES_WHEN_ALONE) };
                let batch = &Vec::from_iter(batches.range(..count).flatten().copied());
                match steps.write(&mut store, |tx| remove(tx, plan, batch)) {
                    Ok(true) => {
                        report.rows_removed += batch.len() as u64;
                        progress.advance(batch.len() as u64);
                        last_removal = Instant::now();
                        batches.drain(..count);
                    }
                    Ok(false) => {
                        report.skipped_sessions.push(plan.name());
                        batches.clear();
                    }
                    Err(error) if error.kind() == ErrorKind::Leased => break,
                    Err(error) => {
                        let hint = format!("run it again to finish; {} undoes what was done", undo_file.display());
                        return Err(error.with_hint(hint));
                    }
                }
            }
        }
        waiting.retain(|(_, batches)| !batches.is_empty());
        if waiting.is_empty() || last_removal.elapsed() >= scope.lease_patience {
            break;
        }
        std::thread::sleep(LEASE_POLL);
    }
    report.skipped_sessions.extend(waiting.iter().map(|(plan, _)| plan.name()));
    if report.rows_removed == 0 {
        std::fs::remove_file(&undo_file).in_file(&undo_file)?;
    }
    Ok(DedupeReport { undo_file: (report.rows_removed > 0).then_some(undo_file), ..report })
}

/// With a WAL the sessions are prepared in parallel. Without one, the reads must leave gaps for other writers.
fn prepare_all(
    store: &DbWriter,
    preparation: &Preparation<'_>,
    sessions: &[Cell],
    progress: &dyn Progress,
) -> Result<Vec<SessionPlan>> {
    if reads_block_writers(store)? {
        let mut throttle = Throttle::new(progress);
        let prepare = |session| {
            throttle.let_writers_commit(store)?;
            preparation.prepare(store, session, progress).map_err(unchanged_if_interrupted)
        };
        return sessions.iter().map(prepare).collect();
    }
    let (pool, path) = (Pool::default(), store.path());
    pool.map(progress, sessions, || Db::open(path), |store, session| preparation.prepare(store, session, &pool))
}

/// Splits the removals into transactions. The oldest rows go first, so that the displayed row goes last. Rows with the
/// same [`Removal::unit`] stay in one batch.
fn batches(plan: &SessionPlan) -> Vec<Vec<Removal>> {
    let mut last_ids = HashMap::new();
    last_ids.extend(plan.removals.iter().filter(|row| row.claim != Claim::None).map(|row| (row.unit, row.id)));
    let turn_of =
        |row: &Removal| last_ids.get(&row.unit).copied().filter(|_| row.claim != Claim::None).unwrap_or(row.id);
    let mut removals = plan.removals.clone();
    removals.sort_by_key(turn_of);
    let bytes_per_row = plan.copies.removed.bytes / plan.copies.removed.rows.max(1);
    let size = (BATCH_BYTES / bytes_per_row.max(1)).clamp(1, BATCH_ROWS) as usize;
    let mut batches: Vec<Vec<Removal>> = Vec::new();
    for rows in removals.chunk_by(|one, other| turn_of(one) == turn_of(other)) {
        match batches.last_mut().filter(|batch| batch.len() < size) {
            Some(batch) => batch.extend(rows),
            None => batches.push(rows.to_vec()),
        }
    }
    // Never end with a batch of one row: after an interruption, the next run would not recognise a lone live copy.
    if let [.., previous, last] = batches.as_mut_slice()
        && last.len() == 1
    {
        previous.append(last);
        batches.pop();
    }
    batches
}

/// Removes the whole batch. If another writer has changed any of its rows or their survivors since planning, removes
/// nothing and returns false.
fn remove(tx: &Tx<'_>, plan: &SessionPlan, batch: &[Removal]) -> Result<bool> {
    let writer = SqliteWriter::on(tx);
    writer.require_unleased(&plan.name(), &[])?;
    let schema = tx.schema()?;
    for removals in batch.chunk_by(|one, other| one.claim == other.claim) {
        let comparison = comparison_for(&schema, removals[0].claim);
        for removal in removals {
            if !is_still_redundant(tx, &comparison, removal)? {
                return Ok(false);
            }
        }
    }
    let ids = serde_json::Value::from_iter(batch.iter().map(|removal| removal.id)).to_string();
    let chosen = "WHERE id IN (SELECT value FROM json_each(?1))";
    // Clear the identity first. Otherwise Hermes's delete trigger scans the session for each row, only to give the
    // remaining copies the display position that they already have.
    if schema.has_message_column("display_identity") {
        tx.conn.execute(&format!("UPDATE messages SET display_identity = NULL {chosen}"), [&ids])?;
    }
    tx.conn.execute(&format!("DELETE FROM messages {chosen}"), [&ids])?;
    if batch.iter().any(|removal| removal.state == RowState::Live) {
        writer.recount(&plan.name())?;
    }
    writer.make_hermes_reload(&plan.name())?;
    Ok(true)
}

/// The query that finds a copy and its survivor, if they are as equal as the claim needs.
fn comparison_for(schema: &Schema, claim: Claim) -> String {
    let (may_differ, condition) = match claim {
        Claim::None if schema.has_message_column("message_uid") => {
            ("timestamp", " AND (copy.timestamp IS survivor.timestamp OR copy.message_uid = survivor.message_uid)")
        }
        Claim::None => ("id", ""),
        Claim::Restamped => ("timestamp", ""),
        Claim::LiveCopy => ("content", ""),
    };
    let compared = schema.messages.iter().filter(|name| !PLACEMENT.contains(&name.as_str()) && *name != may_differ);
    let equal: String = compared.map(|name| format!(" AND copy.{0} IS survivor.{0}", quoted(name))).collect();
    format!(
        "SELECT copy.active, copy.compacted, survivor.active, survivor.compacted, copy.content, survivor.content
         FROM messages AS copy, messages AS survivor WHERE copy.id = ?1 AND survivor.id = ?2{equal}{condition}"
    )
}

fn is_still_redundant(tx: &Tx<'_>, comparison: &str, removal: &Removal) -> Result<bool> {
    let mut pair = tx.conn.prepare_cached(comparison)?;
    let mut found = pair.query([removal.id, removal.survivor])?;
    let Some(row) = found.next()? else { return Ok(false) };
    let (copy, survivor) = (RowState::of(&row.get(0)?, &row.get(1)?), RowState::of(&row.get(2)?, &row.get(3)?));
    let (one, other) = (row.get_ref(4)?, row.get_ref(5)?);
    Ok(copy == removal.state
        && match copy {
            RowState::Live => {
                survivor == RowState::Live
                    && (one == other || one.as_str().is_ok_and(|text| Ok(text.trim()) == other.as_str().map(str::trim)))
            }
            RowState::Archived => survivor != RowState::Withdrawn,
            RowState::Withdrawn => true,
        })
}
