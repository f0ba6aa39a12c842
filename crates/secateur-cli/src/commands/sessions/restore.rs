//! `secateur sessions restore`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use secateur::maintain::{BackupRestoreReport, plan_restore_backup, restore_backup};

use super::shared::phrases::sessions_and_rows;
use super::shared::retention::{retention_days, warn_of_retention};
use crate::failure::failed;
use crate::global::Global;
use crate::surroundings::configured_journal_mode;
use crate::ui::{self, Bar, text};

/// The most findings to print.
const SHOWN: usize = 10;

/// Put a backup or a recovered store in place, with its cold file
///
/// The backup is checked first, and Hermes must be stopped. The store that it replaces is kept beside it.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions restore /mnt/backup/state-2026-10-01.db")]
pub(crate) struct Args {
    /// The backup, or a folder that has it under the store's own name
    backup: PathBuf,
    /// Check the backup and say what it holds, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let store = global.store_path()?;
        let mut plan = plan_restore_backup(&store, &self.backup, &Bar::start())?;
        plan.journal_mode = global.config().ok().as_ref().and_then(configured_journal_mode);
        for finding in plan.report.findings.iter().take(SHOWN) {
            ui::warn(format_args!("in the backup, {}", text::line(&finding.message)));
        }
        if plan.report.is_of_another_store {
            ui::warn(format_args!("this is a backup of another store than {}", store.display()));
        }
        plan.report.failures.iter().take(SHOWN).for_each(|failure| ui::warn(text::line(&failure.error)));
        if plan.report.keeps_cold_file {
            ui::note("the backup has no cold file of its own, so the store's stays");
        }
        let contents = contents(&plan.report);
        if self.dry_run {
            return global.ui().print(&plan.report, |out| writeln!(out, "Would restore {contents}."));
        }
        if plan.replaces_something() {
            global.ui().confirm(&format!("Replace {} with the backup's {contents}?", store.display()))?;
        }
        let report = restore_backup(plan, &Bar::start())?;
        global.ui().print(&report, |out: &mut dyn Write| {
            writeln!(out, "Restored {contents}.")?;
            if let Some(kept) = &report.replaced {
                writeln!(out, "What it replaced is kept as {}", text::line(&kept.to_string_lossy()))?;
            }
            report.replaced_cold_file.iter().try_for_each(|kept| {
                writeln!(out, "The frozen sessions that it had are kept in {}", text::line(&kept.to_string_lossy()))
            })
        })?;
        if let Some(days) = retention_days(global).filter(|_| global.is_in_hermes_home()) {
            let old: Vec<_> = global.open_to_read()?.past_retention(days)?.into_iter().map(|it| it.id).collect();
            warn_of_retention(&old, days);
        }
        if !report.findings.is_empty() {
            ui::hint("`secateur sessions check` lists those findings, and says what to do about them");
        }
        if !report.failures.is_empty() {
            let hint = "keep the files that were replaced, which may have them; restoring those takes this back";
            return Err(failed(
                "the backup is in place, but not all of its frozen sessions; see the warnings above",
                hint,
            ));
        }
        Ok(())
    }
}

fn contents(report: &BackupRestoreReport) -> String {
    let stored = sessions_and_rows(report.sessions.len(), report.rows);
    match report.frozen_sessions {
        0 => stored,
        frozen => format!("{stored}, and {}", text::counted(frozen, "frozen session")),
    }
}
