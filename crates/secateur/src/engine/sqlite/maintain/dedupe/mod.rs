//! Removing the copies of messages that pile up when whole transcripts are archived and inserted again.
//!
//! For each session, a plan chooses the rows to remove, an independent check (the *proof*) confirms that nothing would
//! be lost, and the rows are recorded in the undo file. Only then does the store change: it is rewritten as a whole, or
//! in online mode the rows are deleted in short transactions.

mod displays;
mod evidence;
mod live_copies;
mod online;
mod plan;
mod proof;
mod recorder;
mod restamped;
pub(crate) mod routine;
mod rule;
mod scan;
mod session;
mod session_rows;
#[cfg(test)]
mod tests;
mod text;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub(crate) use plan::plan_dedupe;
pub use plan::{DedupePlan, SessionCopies};
use serde::Serialize;
use session::SessionPlan;
pub use session::{Copies, Tally};
use session_rows::SessionRows;

use crate::engine::edits::Edits;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::maintain::dedupe::recorder::Recorder;
use crate::engine::sqlite::undo_file::NAME_END;
use crate::engine::sqlite::work::rebuild::{Omit, Rebuild};
use crate::engine::sqlite::work::space;
use crate::engine::sqlite::writer::SqliteWriter;
use crate::error::{InFile, Result};
use crate::hermes::cell::Cell;
use crate::progress::{Progress, step};
use crate::remedy::Remedy;
use crate::setters::setters;

/// Options for [`dedupe`]. By default it removes only [redundant](Copies::redundant) copies, and refuses a store that
/// another process has open.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct DedupeOptions {
    /// Delete in short transactions, so that other processes can keep using the store. The file does not shrink until
    /// the next [`optimize`](crate::maintain::optimize()).
    pub online: bool,
    /// Where to build the compact copy. By default beside the store.
    pub work_dir: Option<PathBuf>,
    /// Also remove archived messages that a compaction wrote again with fresh timestamps.
    pub restamped: bool,
    /// Also remove live messages that were appended twice, and correct the sessions' message and tool call counts.
    pub live_copies: bool,
}

setters!(DedupeOptions {
    with_online => online: bool,
    with_work_dir => work_dir: some_into PathBuf,
    with_restamped => restamped: bool,
    with_live_copies => live_copies: bool,
});

/// What a dedupe did.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DedupeReport {
    /// The number of rows removed.
    pub rows_removed: u64,
    /// The size of the store's file plus its WAL before the run.
    pub bytes_before: u64,
    /// The same size after the run.
    pub bytes_after: u64,
    /// The file that [`undo`](crate::maintain::undo()) takes. There is none if there was nothing to remove.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub undo_file: Option<PathBuf>,
    /// Sessions that were left for the next run, because an agent was working on them or had changed them.
    pub skipped_sessions: Vec<String>,
    /// The copies that were found.
    pub plan: DedupePlan,
}

/// Removes redundant rows, after proving that Hermes will replay, display and find the same messages without them.
///
/// Unless `options.online` is set, the store must be closed in this process too, and any failure leaves it as it was.
pub fn dedupe(path: impl AsRef<Path>, options: &DedupeOptions, progress: &dyn Progress) -> Result<DedupeReport> {
    dedupe_by(&SessionPlan::read, path.as_ref(), options, progress)
}

/// As [`dedupe`], with the plan's options, and removing only the rows that the plan counted.
///
/// A session whose copies have changed since then is left alone, and named in [`DedupeReport::skipped_sessions`].
pub fn apply_dedupe(path: impl AsRef<Path>, plan: &DedupePlan, progress: &dyn Progress) -> Result<DedupeReport> {
    let confirmed: HashMap<_, _> = plan.sessions.iter().map(|it| (it.session_id.as_str(), &it.removed_ids)).collect();
    let changed = Mutex::new(Vec::new());
    let only_confirmed = |rows: &SessionRows<'_>, options: &DedupeOptions, progress: &dyn Progress| {
        let mut fresh = SessionPlan::read(rows, options, progress)?;
        let planned_ids = confirmed.get(fresh.name().as_str()).copied().into_iter().flatten();
        if !fresh.removals.iter().map(|removal| &removal.id).eq(planned_ids) {
            changed.lock().unwrap_or_else(PoisonError::into_inner).push(fresh.name());
            fresh.removals.clear();
            fresh.copies.removed = Tally::default();
        }
        Ok(fresh)
    };
    let mut report = dedupe_by(&only_confirmed, path.as_ref(), &plan.options, progress)?;
    report.skipped_sessions.extend(changed.into_inner().unwrap_or_else(PoisonError::into_inner));
    report.skipped_sessions.sort();
    Ok(report)
}

/// Decides which rows of one session go.
type Planner<'a> = dyn Fn(&SessionRows<'_>, &DedupeOptions, &dyn Progress) -> Result<SessionPlan> + Sync + 'a;

/// What one dedupe removes, and how its undo file is named.
#[derive(Clone, Copy)]
struct Run<'a> {
    planner: &'a Planner<'a>,
    options: &'a DedupeOptions,
    undo_name_end: &'a str,
}

/// The work that is done for each session before the store changes: plan, prove, and record in the undo file.
struct Preparation<'a> {
    run: Run<'a>,
    undo: Recorder,
}

impl Preparation<'_> {
    /// Reports two steps of progress for each row: one for the plan and one for the proof.
    fn prepare(&self, store: &Db, session: &Cell, progress: &dyn Progress) -> Result<SessionPlan> {
        store.read(|| {
            let rows = SessionRows::held_in_memory(store, session, progress)?;
            let plan = (self.run.planner)(&rows, self.run.options, progress)?;
            if plan.removals.is_empty() {
                return step(progress, plan.copies.all.rows).map(|()| plan);
            }
            let removed = plan.removals.iter().map(|removal| removal.id).collect();
            proof::prove(&rows, &removed, self.run.options, progress)?;
            self.undo.record(&rows, &plan.removals)?;
            Ok(plan)
        })
    }
}

fn dedupe_by(
    planner: &Planner<'_>,
    path: &Path,
    options: &DedupeOptions,
    progress: &dyn Progress,
) -> Result<DedupeReport> {
    let bytes_before = space::measure_store(path)?;
    let run = Run { planner, options, undo_name_end: NAME_END };
    let report = match options.online {
        true => online::dedupe(run, path, online::Scope::default(), progress)?,
        false => rewrite(run, path, false, progress).map_err(|error| error.if_held(Remedy::StopOrWorkOnline))?,
    };
    Ok(DedupeReport { bytes_before, bytes_after: space::bytes_on_disk(path)?, ..report })
}

fn rewrite(run: Run<'_>, path: &Path, shrinks_in_steps: bool, progress: &dyn Progress) -> Result<DedupeReport> {
    let options = run.options;
    let rebuild = Rebuild::lock(path, options.work_dir.as_deref(), progress)?.shrinking_in_steps(shrinks_in_steps);
    rebuild.require_removable_rows()?;
    let preparation = Preparation { run, undo: Recorder::begin(rebuild.store())? };
    let (sessions, recounted): (Vec<_>, Vec<_>) = prepare_all(&rebuild, &preparation, progress)?.into_iter().unzip();
    let messages = sessions.iter().flat_map(|session| &session.removed_ids).copied().collect();
    let omit = Omit { messages, ..Omit::default() };
    let mut report = DedupeReport::of(DedupePlan::of(rebuild.store(), sessions, options)?);
    report.rows_removed = omit.messages.len() as u64;
    if report.rows_removed == 0 {
        return Ok(report);
    }
    let draft = rebuild.copy(omit, report.plan.compact_bytes, |draft| {
        let writer = SqliteWriter::on(draft);
        recounted.iter().flatten().try_for_each(|session| writer.recount(session).map(drop))?;
        let mut changed = report.plan.sessions.iter().filter(|session| !session.removed_ids.is_empty());
        changed.try_for_each(|session| writer.make_hermes_reload(&session.session_id))?;
        preparation.undo.mark_store(&draft.conn)
    })?;
    draft.write_back(|| preparation.undo.publish(run.undo_name_end).map(|file| report.undo_file = Some(file)))?;
    Ok(report)
}

/// Prepares all sessions in parallel. Returns each one's summary, with its id if its live rows must be recounted.
fn prepare_all(
    rebuild: &Rebuild<'_>,
    preparation: &Preparation<'_>,
    progress: &dyn Progress,
) -> Result<Vec<(SessionCopies, Option<String>)>> {
    let (work_dir, (sessions, rows)) = (rebuild.work_dir(), plan::sessions_by_size(rebuild.store())?);
    progress.stage("Finding and proving the copies", Some(2 * rows));
    let prepare = |store: &Db, session: &Cell| {
        let plan = preparation.prepare(store, session, work_dir.pool())?;
        Ok((plan.summary(), plan.removes_live_rows().then(|| plan.name())))
    };
    work_dir.pool().map(progress, &sessions, || work_dir.read_store(), prepare).in_file(rebuild.store().path())
}

impl DedupeReport {
    fn of(plan: DedupePlan) -> Self {
        Self { rows_removed: 0, bytes_before: 0, bytes_after: 0, undo_file: None, skipped_sessions: Vec::new(), plan }
    }
}
