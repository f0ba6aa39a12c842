//! `secateur sessions import`.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use secateur::transfer::{self, ImportOptions, ImportReport, ImportedFile};
use serde::Serialize;

use super::shared::phrases::naming;
use super::shared::phrases::note_new_titles;
use super::shared::retention::{retention_days, warn_of_retention};
use crate::errors::require_no_failures;
use crate::global::Global;
use crate::ui::{self, Bar, text};

/// Add sessions from a Hermes export, OpenAI or Anthropic messages, or logs of Claude Code or Codex
///
/// The format is told by the content, and a file may be gzipped. Each session is imported whole or not at all, and
/// one that the store has already is skipped. The store is created if there is none.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions import all.jsonl ~/.claude/projects/*/*.jsonl")]
pub(crate) struct Args {
    /// The files to read
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Accepted as Hermes has it; the content decides all the same
    #[arg(long, value_name = "AGENT", value_parser = ["claude", "codex"])]
    from: Option<String>,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    report: &'a ImportReport,
    /// The new sessions that Hermes's retention would delete.
    past_retention: &'a [String],
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mut options = ImportOptions::default();
        options.journal_mode = global.journal_mode()?;
        let report = transfer::import_with(global.store_path()?, &self.files, &options, &Bar::start())?;
        report.files.iter().for_each(note_left_out);
        note_new_titles(&report.retitled);
        for (new, old) in &report.renamed_from {
            ui::note(format_args!("the file has another version of session {old:?}, which is now {new:?}"));
        }
        let days = retention_days(global).filter(|_| !report.sessions.is_empty());
        let old = days.map(|days| past_retention(global, days, &report.sessions)).transpose()?.unwrap_or_default();
        global.ui().print(&Printed { report: &report, past_retention: &old }, |out| {
            match report.sessions.as_slice() {
                [] => writeln!(out, "No sessions were imported.")?,
                new => writeln!(out, "Imported {} with {}.", naming(new), text::counted(report.rows, "row"))?,
            }
            match report.already_there.as_slice() {
                [] => Ok(()),
                known => writeln!(out, "Already there: {}.", naming(known)),
            }
        })?;
        warn_of_retention(&old, days.unwrap_or_default());
        require_no_failures(&report.failures)
    }
}

fn past_retention(global: &Global, days: u64, imported: &[String]) -> Result<Vec<String>> {
    let (old, imported) = (global.open_to_read()?.past_retention(days)?, HashSet::<_>::from_iter(imported));
    Ok(old.into_iter().map(|session| session.id).filter(|id| imported.contains(id)).collect())
}

fn note_left_out(file: &ImportedFile) {
    if let Some(cause) = &file.cut_off {
        ui::warn(format_args!("the last line is cut off and was left out: {cause}"));
    }
    let things: Vec<_> =
        file.left_out.iter().map(|(things, &count)| format!("{things}: {}", text::count(count))).collect();
    if !things.is_empty() {
        ui::note(format_args!("{}: left out {}", file.path.display(), things.join("; ")));
    }
}
