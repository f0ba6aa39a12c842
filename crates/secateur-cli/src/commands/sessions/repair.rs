//! `secateur sessions repair`.

use super::check;
use super::shared::findings::{next_step, write_findings};
use super::shared::phrases::naming;
use super::shared::profiles::Profiles;
use crate::failure::failed;
use crate::global::Global;
use crate::ui::{self, Bar, text};
use anyhow::Result;
use secateur::maintain::{self, RepairOptions};

/// Rebuild what is derived: search indexes, counters, display order and lost schema entries
///
/// No message is changed. The schema is touched only after a backup, and a store with damaged pages not at all.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions repair")]
pub(crate) struct Args {
    /// Only report what is wrong, as `check` does
    #[arg(long, visible_alias = "dry-run")]
    check_only: bool,
    /// Mend the schema without copying the store first
    #[arg(long)]
    no_backup: bool,
    /// Go on with the cold file as it is, or without it, and give up the frozen sessions that it lacks
    #[arg(long, conflicts_with_all = ["check_only", "all_profiles"])]
    accept_cold_file: bool,
    #[command(flatten)]
    profiles: Profiles,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.profiles.run(global, |global| self.run_on_store(global))
    }

    fn run_on_store(&self, global: &Global) -> Result<()> {
        if self.check_only {
            return check::Args::run_on_store(global);
        }
        if self.accept_cold_file {
            let missing = global.open_to_read()?.missing_frozen_sessions()?;
            global.ui().confirm(&match missing.is_empty() {
                true => "Go on with the cold file as it is?".to_owned(),
                false => format!("Give up {}, which the cold file lacks?", naming(&missing)),
            })?;
            global.open_to_write()?.accept_cold_file(&missing)?;
            for id in missing {
                ui::note(format_args!("gave up the frozen session {}", text::line(&id)));
            }
        }
        let options = RepairOptions::default().with_no_backup(self.no_backup);
        let report = maintain::repair(global.store_path()?, &options, &Bar::start())?;
        global.ui().print(&report, |out| {
            if let Some(backup) = &report.backup {
                writeln!(out, "Backup: {}", text::line(&backup.display().to_string()))?;
            }
            write_findings(out, "Repaired: ", &report.repaired)?;
            write_findings(out, "Left alone: ", &report.findings)?;
            match report.findings.is_empty() {
                true => writeln!(out, "The store is sound."),
                false => Ok(()),
            }
        })?;
        match report.findings.len() as u64 {
            0 => Ok(()),
            count => {
                let message = format!("{} could not be repaired", text::counted(count, "problem"));
                Err(failed(message, next_step(&report.findings)))
            }
        }
    }
}
