//! `secateur sessions import`.

mod agents;
mod notes;

use std::collections::HashSet;
use std::path::PathBuf;

use agents::Agent;
use anyhow::{Context, Result};
use secateur::maintain::create_folder;
use secateur::transfer::{self, ImportOptions, ImportReport};
use serde::Serialize;

use super::shared::phrases::naming;
use super::shared::retention::{retention_days, warn_of_retention};
use crate::errors::require_no_failures;
use crate::failure::failed;
use crate::global::Global;
use crate::ui::{Bar, text};

/// Add sessions from a Hermes export, OpenAI or Anthropic messages, or logs of Claude Code or Codex
///
/// The format is told by the content, and a file may be compressed. Run it again at any time: a session that has grown
/// gets its new messages, and an unchanged file is not read. The store is created if there is none.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  secateur sessions import all.jsonl chats/\n  \
                        secateur sessions import --from claude --from codex")]
pub(crate) struct Args {
    /// The files and folders to read; - is standard input
    #[arg(required_unless_present = "from", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// With no files, import all the logs of this agent; may be repeated
    #[arg(long, value_enum, value_name = "AGENT", ignore_case = true, value_delimiter = ',')]
    from: Vec<Agent>,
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
        let agents = self.from.iter().filter(|_| self.files.is_empty());
        let (mut paths, mut without_logs) = (Vec::new(), Ok(()));
        for folders in agents.map(|agent| agent.log_folders()) {
            without_logs = without_logs.and(folders.map(|folders| paths.extend(folders)));
        }
        paths.extend(self.files.into_iter().map(|file| if file == *"-" { "/dev/stdin".into() } else { file }));
        if paths.is_empty() {
            return without_logs;
        }
        let report = match global.is_on_server() {
            true => global.open_to_write()?.import(&paths, &Bar::start())?,
            false => into_file(global, &paths)?,
        };
        notes::print(&report);
        let days =
            (!report.sessions.is_empty() && global.is_used_by_hermes()).then(|| retention_days(global)).flatten();
        let old = days.map(|days| past_retention(global, days, &report.sessions)).transpose()?.unwrap_or_default();
        global.ui().print(&Printed { report: &report, past_retention: &old }, |out| {
            let rows = text::counted(report.rows, "row");
            match (&report.sessions[..], &report.grown[..]) {
                ([], []) => writeln!(out, "No sessions were imported.")?,
                (new, []) => writeln!(out, "Imported {} with {rows}.", naming(new))?,
                ([], grown) => writeln!(out, "Updated {} with {rows}.", naming(grown))?,
                (new, grown) => writeln!(out, "Imported {} and updated {}, with {rows}.", naming(new), naming(grown))?,
            }
            match report.already_there.as_slice() {
                [] => Ok(()),
                known => writeln!(out, "Already there: {}.", naming(known)),
            }
        })?;
        warn_of_retention(&old, days.unwrap_or_default());
        require_no_failures(&report.failures)?;
        if report.files.iter().all(|file| file.format.is_none()) {
            let places = Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(", ");
            return Err(failed(
                format!("no file in {places} holds a session"),
                "name a folder with .jsonl or .json files",
            ));
        }
        without_logs
    }
}

fn into_file(global: &Global, paths: &[PathBuf]) -> Result<ImportReport> {
    // Someone who has no Hermes has no folder for the default store yet.
    if let Some(home) = global.store_path()?.parent().filter(|home| global.db.is_none() && !home.exists()) {
        create_folder(home).with_context(|| home.display().to_string())?;
    }
    let options = ImportOptions::default().with_journal_mode(global.journal_mode()?);
    Ok(transfer::import_with(global.store_path()?, paths, &options, &Bar::start())?)
}

fn past_retention(global: &Global, days: u64, imported: &[String]) -> Result<Vec<String>> {
    let (old, imported) = (global.open_to_read()?.past_retention(days)?, HashSet::<_>::from_iter(imported));
    Ok(old.into_iter().map(|session| session.id).filter(|id| imported.contains(id)).collect())
}
