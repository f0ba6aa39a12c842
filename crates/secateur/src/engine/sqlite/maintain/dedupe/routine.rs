//! The dedupe that `tidy` runs: of some sessions or of all, with an undo file that is named as its own.

use std::path::Path;
use std::time::Duration;

use super::online::{self, Scope};
use super::session::SessionPlan;
use super::session_rows::SessionRows;
use super::{DedupeOptions, Run, rewrite};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::maintain::dedupe::plan::sessions_by_size;
use crate::engine::sqlite::undo_file::TIDY_NAME_END;
use crate::error::{InFile, Result};
use crate::hermes::cell::Cell;
use crate::progress::Progress;

/// How long to wait for a gap between the turns of a chat that is in use.
const LEASE_PATIENCE: Duration = Duration::from_secs(20);

/// What was removed.
#[derive(Debug, Default)]
pub(crate) struct Removed {
    pub(crate) rows: u64,
    /// The sessions that were in use or changed meanwhile.
    pub(crate) skipped_sessions: Vec<String>,
}

/// Removes the copies of these sessions, or of all, in short transactions.
pub(crate) fn in_steps(path: &Path, sessions: Option<Vec<Cell>>, progress: &dyn Progress) -> Result<Removed> {
    let options = DedupeOptions::default().with_online(true);
    let run = Run { planner: &SessionPlan::read, options: &options, undo_name_end: TIDY_NAME_END };
    let report = online::dedupe(run, path, Scope { sessions, lease_patience: LEASE_PATIENCE }, progress)?;
    Ok(Removed { rows: report.rows_removed, skipped_sessions: report.skipped_sessions })
}

/// Removes all copies by rewriting the store, which then also shrinks in steps.
pub(crate) fn by_rewrite(path: &Path, progress: &dyn Progress) -> Result<Removed> {
    let run = Run { planner: &SessionPlan::read, options: &DedupeOptions::default(), undo_name_end: TIDY_NAME_END };
    Ok(Removed { rows: rewrite(run, path, true, progress)?.rows_removed, ..Removed::default() })
}

/// Counts the copies of these sessions, or of all, and changes nothing.
pub(crate) fn count(path: &Path, sessions: Option<Vec<Cell>>, progress: &dyn Progress) -> Result<u64> {
    let store = Db::open(path)?;
    let sessions = sessions.map_or_else(|| sessions_by_size(&store).map(|(all, _)| all), Ok).in_file(path)?;
    let plan = |session| {
        store.read(|| SessionPlan::read(&SessionRows::of(&store, session)?, &DedupeOptions::default(), progress))
    };
    sessions.iter().map(|session| Ok(plan(session).in_file(path)?.removals.len() as u64)).sum()
}
