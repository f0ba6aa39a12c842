//! All routine upkeep of a store in one run, which is safe beside a running Hermes.

mod backups;
pub(crate) mod report;
mod steps;

use std::path::{Path, PathBuf};

use report::{StepName, TidyReport};
use steps::Run;

use crate::engine::sqlite::maintain::upkeep::Condition;
use crate::engine::sqlite::work::space;
use crate::error::{ErrorKind, Failure, Result};
use crate::progress::Progress;
use crate::setters::setters;
use crate::tidy_log::{LastTidy, Log};
use crate::time::now;

/// What [`tidy`] does besides removing copies and returning space.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TidyOptions {
    /// The folder for a new backup, which is made before anything else.
    pub backup_to: Option<PathBuf>,
    /// How many of its own backups of this store to keep in that folder, the new one included. The default is 7.
    pub keep: usize,
    /// Freeze the ended sessions that were last active before this time, in Unix seconds.
    pub freeze_before: Option<f64>,
    /// Only report what would be done.
    pub dry_run: bool,
}

setters!(TidyOptions {
    with_backup_to => backup_to: some_into PathBuf,
    with_keep => keep: usize,
    with_freeze_before => freeze_before: some f64,
    with_dry_run => dry_run: bool,
});

impl Default for TidyOptions {
    fn default() -> Self {
        Self { backup_to: None, keep: 7, freeze_before: None, dry_run: false }
    }
}

/// Backs up, removes copies, freezes, returns the space and clears its own old undo files. It deletes no session.
///
/// A step that fails is in the report. The later steps still run, unless the backup failed or the store is damaged.
/// This process must have no connection to the store. A second run at the same time fails with [`ErrorKind::Busy`].
pub fn tidy(path: impl AsRef<Path>, options: &TidyOptions, progress: &dyn Progress) -> Result<TidyReport> {
    let path = path.as_ref();
    if options.dry_run || !path.is_file() {
        return run(path, options, &mut Log::read_only(path), progress);
    }
    let mut log = Log::lock(path)?;
    let mut last = LastTidy { started_at: now(), ..LastTidy::default() };
    log.save_run(&last)?;
    let outcome = run(path, options, &mut log, progress);
    last.ended_at = Some(now());
    match &outcome {
        Ok(report) => {
            last.error = report.failures.first().map(|failure| failure.error.clone());
            last.warnings = report.steps.iter().flat_map(|step| step.warnings.clone()).collect();
            last.bytes_freed = report.bytes_before.saturating_sub(report.bytes_after);
        }
        Err(error) => last.error = Some(error.to_string()),
    }
    let saved = log.save_run(&last);
    outcome.and_then(|report| saved.map(|()| report))
}

fn run(path: &Path, options: &TidyOptions, log: &mut Log, progress: &dyn Progress) -> Result<TidyReport> {
    let bytes_before = space::measure_store(path)?;
    let condition = Condition::of(path)?;
    condition.require_safe_to_write(path)?;
    let mut report = TidyReport { bytes_before, dry_run: options.dry_run, ..TidyReport::default() };
    let mut run = Run { path, options, mark: condition.mark.clone(), condition, log, progress };
    for name in StepName::ALL {
        let mut step = report::Step::named(name);
        let outcome = run.take(&mut step);
        report.steps.push(step.ended(outcome.as_ref().err()));
        if let Err(error) = outcome {
            report.failures.push(Failure::general(&error));
            // A freeze also fails as damaged if only the cold file is, which does not bear on the later steps.
            let is_store_damaged = error.kind() == ErrorKind::Damaged && !error.concerns_cold_file();
            if name == StepName::Backup || is_store_damaged || error.kind() == ErrorKind::Interrupted {
                break;
            }
        }
    }
    report.bytes_after = space::bytes_on_disk(path)?;
    Ok(report)
}
