//! `secateur sessions tidy`.

mod job;
mod schedule;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use secateur::maintain::{Step, StepName, StepOutcome, TidyOptions, TidyReport, tidy};

use super::shared::phrases::{naming, size_change};
use super::shared::profiles::Profiles;
use super::shared::retention::{ahead_of_retention, retention_in_force};
use crate::errors::require_no_failures;
use crate::global::Global;
use crate::ui::{self, Bar, text};
use crate::{home, when};

/// Do all routine upkeep; safe every night beside a running Hermes
///
/// It backs up if asked to, removes copies, freezes what Hermes would delete within a week, returns the space, and
/// clears its own undo files after a week. It deletes no session. For the file to shrink beside Hermes, run this or
/// `optimize` once with Hermes stopped.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  secateur sessions tidy --dry-run\n  \
                        secateur sessions tidy --all-profiles --backup-to ~/backups --schedule daily")]
pub(crate) struct Args {
    /// First make a checked backup in this folder
    #[arg(long, value_name = "DIR")]
    backup_to: Option<PathBuf>,
    /// How many of its own backups of each store to keep there [default: 7]
    #[arg(long, value_name = "N", requires = "backup_to")]
    keep: Option<NonZeroUsize>,
    /// Instead freeze the ended sessions that have been idle for this long, such as 30d
    #[arg(long, value_name = "AGE", value_parser = |age: &str| when::parse_age(age).map(|_| age.to_owned()))]
    freeze_after: Option<String>,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not tidy now, but have the system run this command every night, or no longer
    #[arg(long, value_parser = ["daily", "off"], ignore_case = true)]
    schedule: Option<String>,
    #[command(flatten)]
    profiles: Profiles,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match &self.schedule {
            Some(wish) => {
                let is_on = wish.eq_ignore_ascii_case("daily");
                if is_on {
                    self.warn_of_a_useless_schedule(global)?;
                }
                schedule::set(&job::Job::of(&self, global)?, is_on, self.dry_run, global)
            }
            None => self.profiles.run(global, |global| self.run_on_store(global)),
        }
    }

    /// Nobody reads a nightly run's warnings, so they are given now.
    fn warn_of_a_useless_schedule(&self, global: &Global) -> Result<()> {
        let stores = match self.profiles.all_profiles {
            true => home::all_profiles()?.iter().map(|profile| global.for_profile(&profile.name)).collect(),
            false => vec![global.clone()],
        };
        for global in stores {
            let store = global.store_path()?;
            if store.exists() {
                self.freeze_before(&global);
            } else if !self.profiles.all_profiles {
                ui::warn(format_args!("there is no store at {}; each run fails until there is", store.display()));
            }
        }
        Ok(())
    }

    fn run_on_store(&self, global: &Global) -> Result<()> {
        let store = global.store_path()?;
        let mut options = TidyOptions::default().with_dry_run(true);
        options.backup_to.clone_from(&self.backup_to);
        options.keep = self.keep.map_or(options.keep, usize::from);
        options.freeze_before = self.freeze_before(global);
        if !self.dry_run && !global.ui().yes {
            describe(&mut io::stderr(), &tidy(&store, &options, &Bar::start())?)?;
            global.ui().confirm(&format!("Tidy {}?", store.display()))?;
        }
        let report = tidy(&store, &options.with_dry_run(self.dry_run), &Bar::start())?;
        global.ui().print(&report, |out| describe(out, &report))?;
        report.steps.iter().flat_map(|step| &step.warnings).for_each(ui::warn);
        require_no_failures(&report.failures)
    }

    fn freeze_before(&self, global: &Global) -> Option<f64> {
        let retention = global.is_in_hermes_home().then(|| retention_in_force(global)).flatten();
        let Some(asked) = self.freeze_after.as_deref().and_then(|age| when::parse_age(age).ok()) else {
            return retention.map(|days| when::days_ago(ahead_of_retention(days) as f64));
        };
        if let Some(days) = retention.filter(|&days| asked <= when::days_ago(days as f64)) {
            ui::warn(format_args!("Hermes deletes sessions after {days} days, before --freeze-after would keep them"));
        }
        Some(asked)
    }
}

fn describe(out: &mut dyn Write, report: &TidyReport) -> io::Result<()> {
    for step in report.steps.iter().filter(|step| step.outcome != StepOutcome::NotAsked) {
        let subject = match step.name {
            StepName::Backup => "Backup",
            StepName::Dedupe => "Copies",
            StepName::Freeze => "Old sessions",
            StepName::Shrink => "Space",
            _ => "Undo files",
        };
        let outcome = match step.outcome {
            StepOutcome::Done => work_of(step, report.dry_run),
            StepOutcome::LeftOut => "left out".into(),
            StepOutcome::Failed => "failed".into(),
            _ if report.dry_run && step.name == StepName::Shrink => "would return what the other steps free".into(),
            _ => "nothing to do".into(),
        };
        writeln!(out, "{:14}{}", format!("{subject}:"), text::line(&outcome))?;
        for file in &step.removed {
            writeln!(out, "{:16}{}", "", text::line(&file.to_string_lossy()))?;
        }
    }
    match report.dry_run {
        true => Ok(()),
        false => writeln!(out, "{:14}{}", "Store:", size_change(report.bytes_before, report.bytes_after)),
    }
}

fn work_of(step: &Step, is_planned: bool) -> String {
    let tense = |planned: &str, done: &str| if is_planned { format!("would {planned}") } else { done.to_owned() };
    let removes = tense("remove", "removed");
    let old_files = text::counted(step.removed.len() as u64, "old one");
    match (step.name, &step.written) {
        (_, Some(file)) if step.removed.is_empty() => format!("{} {}", tense("write", "wrote"), file.display()),
        (_, Some(file)) => format!("{} {}, and {removes} {old_files}", tense("write", "wrote"), file.display()),
        (StepName::Dedupe, _) => format!("{removes} {}", text::counted(step.rows, "row")),
        (StepName::Freeze, _) => format!("{} {}", tense("freeze", "froze"), naming(&step.sessions)),
        (StepName::Shrink, _) if is_planned => {
            format!("would return {}, and what the other steps free", text::size(step.bytes))
        }
        (StepName::Shrink, _) => format!("returned {}", text::size(step.bytes)),
        _ => format!("{removes} {old_files}"),
    }
}
