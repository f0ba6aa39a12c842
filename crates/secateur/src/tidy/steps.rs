//! The steps of a tidy that change the store.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use super::report::{Step, StepName, StepOutcome};
use super::{TidyOptions, backups};
use crate::disk::remove_if_there;
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::maintain::dedupe::routine;
use crate::engine::sqlite::maintain::freeze::FreezeOptions;
use crate::engine::sqlite::maintain::optimize::{OptimizeOptions, optimize};
use crate::engine::sqlite::maintain::shrink::{empty_wal, shrink};
use crate::engine::sqlite::maintain::upkeep::{Condition, Mark, count_rows};
use crate::engine::sqlite::undo_file::{self, TIDY_NAME_END};
use crate::engine::sqlite::work::space;
use crate::error::{ErrorKind, Result};
use crate::hermes::filter::{Filter, Selection};
use crate::progress::Progress;
use crate::read_only_store::ReadOnlyStore;
use crate::tidy_log::Log;
use crate::transfer::freeze;

const UNDO_FILE_LIFE: Duration = Duration::from_secs(7 * 86_400);
/// A merge rewrites both search indexes, so it waits until one row in this many has been removed.
const MERGE_AFTER_ONE_IN: u64 = 10;

pub(super) struct Run<'a> {
    pub(super) path: &'a Path,
    pub(super) options: &'a TidyOptions,
    /// The store as the run found it.
    pub(super) condition: Condition,
    /// The mark as it is now.
    pub(super) mark: Mark,
    pub(super) log: &'a mut Log,
    pub(super) progress: &'a dyn Progress,
}

impl Run<'_> {
    pub(super) fn take(&mut self, step: &mut Step) -> Result<()> {
        match step.name {
            StepName::Backup => {
                backups::back_up(self.path, self.options, &self.condition, self.log, self.progress, step)
            }
            StepName::Dedupe => self.dedupe(step),
            StepName::Freeze => self.freeze(step),
            StepName::Shrink => self.shrink(step),
            StepName::ClearUndoFiles => self.clear_undo_files(step),
        }
    }

    fn save_mark(&mut self, mark: Mark) -> Result<()> {
        if mark != self.mark {
            mark.save(self.path)?;
            self.mark = mark;
        }
        Ok(())
    }

    fn dedupe(&mut self, step: &mut Step) -> Result<()> {
        let sessions = self.condition.changed_sessions(self.path)?;
        if sessions.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        if self.options.dry_run {
            step.rows = routine::count(self.path, sessions, self.progress)?;
            return Ok(());
        }
        let mut unmerged_rows = self.mark.unmerged_rows;
        let is_first_run_alone = sessions.is_none() && !self.condition.is_held;
        let removed = match is_first_run_alone.then(|| routine::by_rewrite(self.path, self.progress)) {
            Some(Err(error)) if !rules_out_a_rewrite(error.kind()) => return Err(error),
            Some(Ok(removed)) => removed,
            _ => routine::in_steps(self.path, sessions, self.progress).inspect(|it| unmerged_rows += it.rows)?,
        };
        step.rows = removed.rows;
        let pending = removed.skipped_sessions;
        step.warnings
            .extend(pending.iter().map(|id| format!("session {id:?} is in use, so its copies wait for the next run")));
        self.save_mark(Mark { deduped_through: self.condition.newest_id, pending, unmerged_rows })
    }

    fn freeze(&mut self, step: &mut Step) -> Result<()> {
        let Some(time) = self.options.freeze_before else {
            step.outcome = StepOutcome::NotAsked;
            return Ok(());
        };
        let filter = Filter::default().with_active_before(time).with_include_archived(true);
        let store = ReadOnlyStore::open(self.path)?;
        let mut plan = store.plan_freeze(&Selection::Matching(filter.into()))?;
        let mut ids: Vec<_> = plan.sessions.iter().map(|session| session.id.clone()).collect();
        let mut staying = std::mem::take(&mut plan.staying);
        let at_risk = store.past_retention_at(time)?;
        // No filter matches a session without a plausible time.
        let undated = at_risk.iter().filter(|session| session.last_active.is_none()).map(|session| &session.id);
        let more = Vec::from_iter(undated.chain(&self.condition.half_frozen).cloned());
        if !more.is_empty() {
            ids.extend(more);
            plan = store.plan_freeze(&Selection::Ids(ids.clone()))?;
        }
        drop(store);
        if self.options.dry_run || ids.is_empty() {
            step.sessions = plan.sessions.into_iter().map(|session| session.id).collect();
        } else {
            let report = freeze(self.path, &plan, &FreezeOptions::default().with_online(true), self.progress)?;
            (step.sessions, step.rows) = (report.sessions, report.rows);
            staying.extend(report.staying);
        }
        // An open or pinned session is safe from Hermes's retention, so its staying is no cause for a warning.
        let at_risk: HashSet<_> = at_risk.iter().map(|session| &session.id).collect();
        staying.retain(|it| at_risk.contains(&it.session_id));
        step.warnings
            .extend(staying.iter().map(|it| format!("session {:?} is not frozen, as {}", it.session_id, it.reason)));
        self.save_mark(Mark { unmerged_rows: self.mark.unmerged_rows + step.rows, ..self.mark.clone() })
    }

    fn shrink(&mut self, step: &mut Step) -> Result<()> {
        let now = Condition::of(self.path)?;
        if !now.shrinks_in_steps && now.is_held {
            step.outcome = StepOutcome::LeftOut;
            step.warnings.push(
                "the file cannot shrink beside another process until it has been rewritten once; run this or an \
                 optimize once with Hermes stopped. Until then, Hermes reuses the free space"
                    .into(),
            );
            return if self.options.dry_run { Ok(()) } else { empty_wal(&open_paired(self.path)?) };
        }
        if self.options.dry_run {
            step.bytes = now.free_bytes;
            return Ok(());
        }
        let before = space::bytes_on_disk(self.path)?;
        let unmerged = self.mark.unmerged_rows;
        let merges = !now.shrinks_in_steps || unmerged > 0 && unmerged * MERGE_AFTER_ONE_IN >= count_rows(self.path)?;
        if merges && !now.is_held {
            match optimize(self.path, &OptimizeOptions::default(), self.progress) {
                Err(error) if now.shrinks_in_steps && rules_out_a_rewrite(error.kind()) => {
                    shrink(self.path, true, self.progress)?;
                }
                outcome => _ = outcome?,
            }
        } else if merges || now.free_bytes > 0 {
            shrink(self.path, merges, self.progress)?;
        }
        step.bytes = before.saturating_sub(space::bytes_on_disk(self.path)?);
        self.save_mark(Mark { unmerged_rows: if merges { 0 } else { unmerged }, ..self.mark.clone() })
    }

    fn clear_undo_files(&self, step: &mut Step) -> Result<()> {
        let is_old = |file: &Path| {
            let age = fs::metadata(file).and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
            age.is_some_and(|age| age > UNDO_FILE_LIFE)
        };
        for file in undo_file::beside_store(self.path, TIDY_NAME_END)?.into_iter().filter(|file| is_old(file)) {
            if !self.options.dry_run {
                remove_if_there(&file)?;
            }
            step.removed.push(file);
        }
        Ok(())
    }
}

/// Whether a rewrite failed for a reason that short transactions avoid. It has left the store as it was.
fn rules_out_a_rewrite(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Held | ErrorKind::Busy | ErrorKind::DiskFull | ErrorKind::Unsupported)
}
