//! `secateur sessions check` and `repair`.

use std::io::{self, Write};

use anyhow::Result;
use secateur::maintain::{self, Finding, FindingKind, RepairOptions};

use crate::commands::Global;
use crate::failure::failed;
use crate::ui::{self, Bar, text};

const NEVER_CHECKED: &str =
    "not checked: undo files and backups; times and JSON in tables other than sessions and messages";

/// Look for damage in the pages, the indexes, the text of every table and the cold file; nothing is changed
///
/// The exit status is 1 if anything is found.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions check --json")]
pub(crate) struct CheckArgs {}

/// Rebuild what is derived: search indexes, counters, display order and lost schema entries
///
/// No message is changed. The schema is touched only after a backup, and a store with damaged pages not at all.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions repair")]
pub(crate) struct RepairArgs {
    /// Only report what is wrong, as `check` does
    #[arg(long, visible_alias = "dry-run")]
    check_only: bool,
    /// Mend the schema without copying the store first
    #[arg(long)]
    no_backup: bool,
    /// Go on with the cold file as it is, or without it, and give up the frozen sessions that it lacks
    #[arg(long, conflicts_with = "check_only")]
    accept_cold_file: bool,
}

impl CheckArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let report = maintain::check(global.store_path()?, &Bar::start())?;
        report.notes.iter().for_each(ui::note);
        ui::note(NEVER_CHECKED);
        global.ui().print(&report, |out| match report.findings.is_empty() {
            true => writeln!(out, "The store is sound."),
            false => write_findings(out, "", &report.findings),
        })?;
        match report.findings.len() as u64 {
            0 => Ok(()),
            count => Err(failed(format!("found {}", text::counted(count, "problem")), next_step(&report.findings))),
        }
    }
}

impl RepairArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        if self.check_only {
            return CheckArgs {}.run(global);
        }
        if self.accept_cold_file {
            global.ui().confirm("Give up any frozen sessions that the cold file lacks?")?;
            for id in global.open_to_write()?.accept_cold_file()? {
                ui::note(format_args!("gave up the frozen session {}", text::line(&id)));
            }
        }
        let mut options = RepairOptions::default();
        options.no_backup = self.no_backup;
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

fn write_findings(out: &mut dyn Write, label: &str, findings: &[Finding]) -> io::Result<()> {
    findings.iter().try_for_each(|finding| writeln!(out, "{label}{}", text::line(&finding.message)))
}

fn next_step(findings: &[Finding]) -> String {
    let on_a_search_index = |it: &Finding| it.object.as_ref().is_some_and(|name| name.starts_with("messages_fts"));
    let gravest = findings.iter().find(|finding| !finding.repairable && finding.kind != FindingKind::LeakedPages);
    match (gravest, findings.iter().filter(|finding| finding.repairable).count()) {
        (Some(finding), _) if on_a_search_index(finding) => {
            "`secateur sessions optimize-storage` replaces these search indexes".into()
        }
        (Some(Finding { kind: FindingKind::Pages | FindingKind::Schema, .. }), _) => {
            "stop Hermes and keep a copy of the file; restore a backup, or try `hermes sessions recover`".into()
        }
        (Some(Finding { kind: FindingKind::ColdFile, .. }), _) => {
            "put this store's newest cold file back, from a backup if need be. Without one, `secateur sessions thaw \
             --all` brings back every undamaged session, and `repair --accept-cold-file` gives up the others"
                .into()
        }
        (None, 0) => "they only waste space, which `secateur sessions optimize` returns".into(),
        (_, 0) => "these are in the stored data, which is never altered; every command works around them".into(),
        (_, count) => format!("`secateur sessions repair` puts {count} of them right, and changes no message"),
    }
}
