//! `secateur sessions recover`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use secateur::maintain::{self, RecoverOptions, RecoverReport, RecoveredSession, SessionState};

use super::shared::phrases::sessions_and_rows;
use crate::failure::{failed, misused};
use crate::global::Global;
use crate::ui::{self, Bar, text};

const SESSIONS_SHOWN: usize = 25;

/// Write a new store from whatever is left of a damaged one
///
/// The source is only read, and Hermes must be stopped. Each session is reported as exact, rebuilt from copies, or
/// holed. The exit status is 1 if anything is known to be lost; the new store is written all the same.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  secateur sessions recover --output recovered.db\n  secateur sessions restore recovered.db"
)]
pub(crate) struct Args {
    /// The damaged file [default: the store]
    #[arg(long, value_name = "FILE")]
    source: Option<PathBuf>,
    /// The new store, which must not exist
    #[arg(long, value_name = "FILE", required_unless_present = "inspect_only")]
    output: Option<PathBuf>,
    /// Report what can be saved, and keep no store
    #[arg(long, conflicts_with_all = ["output", "allow_partial"])]
    inspect_only: bool,
    /// Save what can be saved although some is lost. That is always done; the flag is accepted as in Hermes
    #[arg(long)]
    allow_partial: bool,
    /// Write the report to this new file, as JSON [default: the output's name with .recovery.json added]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Where --inspect-only keeps its temporary store
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// Also keep rows that seem deleted or fail their checks. This can bring back text that was deleted on purpose
    #[arg(long)]
    keep_doubtful: bool,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let source = self.source.clone().map_or_else(|| global.store_path(), Ok)?;
        let report_file =
            self.report.clone().or(self.output.as_ref().map(|it| it.with_added_extension("recovery.json")));
        if let Some(file) = &report_file {
            if file.symlink_metadata().is_ok() || Some(file) == self.output.as_ref() {
                return Err(misused(format!("{} is taken", file.display()), "choose another --output or --report"));
            }
            maintain::require_safe_output(file, Some(&source))?;
        }
        let mut options = RecoverOptions::default().with_keep_doubtful(self.keep_doubtful);
        options.output = self.output;
        options.work_dir = self.work_dir;
        let report = maintain::recover(&source, &options, &Bar::start())?;
        global.ui().print(&report, |out| describe(out, &report))?;
        report.notes.iter().for_each(ui::note);
        if report.doubtful_rows > 0 {
            let rows = text::counted(report.doubtful_rows, "row");
            ui::note(format_args!("left out as deleted or corrupt: {rows}; --keep-doubtful keeps them"));
        }
        if let Some(file) = &report_file {
            save(&report, file).with_context(|| format!("the report {} was not written", file.display()))?;
        }
        let next_step = match &report.output {
            Some(output) => {
                format!("`secateur sessions restore {}` puts the new store in place", text::shell_word(output))
            }
            None => "--output FILE writes the new store".into(),
        };
        if !report.lost.is_empty() {
            return Err(failed("some of the store is lost; keep the damaged file, and look for a backup", next_step));
        }
        ui::hint(next_step);
        Ok(())
    }
}

fn save(report: &RecoverReport, path: &Path) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
    file.write_all(&serde_json::to_vec_pretty(report)?)?;
    file.as_file().sync_all()?;
    maintain::inherit_owner(file.as_file(), path);
    Ok(file.persist_noclobber(path).map(drop)?)
}

fn describe(out: &mut dyn Write, report: &RecoverReport) -> io::Result<()> {
    let contents = sessions_and_rows(report.sessions.len(), report.rows);
    match &report.output {
        Some(output) => writeln!(out, "Recovered {contents} to {}", text::line(&output.to_string_lossy()))?,
        None => writeln!(out, "Can recover {contents}.")?,
    }
    let in_state = |state| report.sessions.iter().filter(move |session| session.state == state);
    let [exact, rebuilt, holed] =
        [SessionState::Exact, SessionState::Rebuilt, SessionState::Holed].map(|state| in_state(state).count());
    writeln!(out, "{exact} exact, {rebuilt} rebuilt from copies, {holed} holed.")?;
    let changed = in_state(SessionState::Holed).chain(in_state(SessionState::Rebuilt));
    for session in changed.take(SESSIONS_SHOWN) {
        writeln!(out, "  {}: {}", text::line(&session.id), text::line(&verdict(session)))?;
    }
    if let Some(more @ 1..) = (holed + rebuilt).checked_sub(SESSIONS_SHOWN) {
        writeln!(out, "  and {more} more, which the JSON report lists")?;
    }
    let lost = &report.lost;
    if lost.rows > 0 {
        writeln!(out, "Lost, with no known copy: {}.", text::counted(lost.rows, "row"))?;
    }
    if lost.unaccounted_ids > 0 {
        let rows = text::counted(lost.unaccounted_ids, "more row");
        writeln!(out, "Up to {rows} may be lost, from any session, as the indexes are damaged too.")?;
    }
    if !lost.tables.is_empty() {
        writeln!(out, "Rows may be lost from: {}.", text::line(&lost.tables.join(", ")))?;
    }
    Ok(())
}

fn verdict(session: &RecoveredSession) -> String {
    let mut parts = vec![if session.state == SessionState::Holed { "holed" } else { "rebuilt" }.to_owned()];
    let faults = [
        (session.lost_rows > 0, format!("{} lost", text::counted(session.lost_rows, "row"))),
        (
            session.missing_messages > 0,
            format!("its transcript lacks {}", text::counted(session.missing_messages, "message")),
        ),
        (
            !session.unanswered_calls.is_empty(),
            format!("{} without a result", text::counted(session.unanswered_calls.len() as u64, "call")),
        ),
        (session.lost_own_row, "its title and settings are lost".into()),
        (session.lost_prompt, "its system prompt is lost".into()),
    ];
    parts.extend(faults.into_iter().filter(|(applies, _)| *applies).map(|(_, fault)| fault));
    parts.join("; ")
}
