//! `secateur sessions export`.

mod redaction;
mod stdout;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use redaction::{known_secrets, note_masked};
use secateur::ReadOnlyStore;
use secateur::deletion::DeletePlan;
use secateur::transfer::{ExportFormat, ExportOptions, ExportReport, Selection};
use serde::Serialize;

use super::shared::choice::both_ids_and_filters;
use super::shared::choice::matching;
use super::shared::filter::FilterFlags;
use super::shared::phrases::naming;
use super::shared::phrases::sessions_and_rows;
use super::shared::selection::confirm;
use crate::errors::require_no_failures;
use crate::failure::{failed, misused};
use crate::global::Global;
use crate::ui::{self, Bar, text};

/// Write sessions to a file, frozen ones too
///
/// With no filter it takes every session; with one, the ended sessions that match. Only jsonl keeps everything.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  secateur sessions export all.jsonl\n  \
                        secateur sessions export --format html --session-id 20261001_0930 chat.html")]
pub(crate) struct Args {
    /// A file, a folder, or - for stdout. md goes to a folder, by default session-exports beside the store, unless
    /// this ends in .md
    output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value_t = Format::Jsonl, ignore_case = true)]
    format: Format,
    /// Only this session, by its id or a unique start of it; may be repeated
    #[arg(long, value_name = "SESSION")]
    session_id: Vec<String>,
    /// Only what the user said, as jsonl or md
    #[arg(long, value_parser = ["user-prompts"])]
    only: Option<String>,
    /// With `logical`, each session brings the other segments of its chain, in one md file
    #[arg(long, value_parser = ["single", "logical"], default_value = "single")]
    lineage: String,
    /// Mask keys, tokens, passwords, the values in the home's .env, and the home's path
    #[arg(long, conflicts_with = "no_redact")]
    redact: bool,
    /// Then read the file back, and if it has every row, delete the sessions with their subagents. Needs --session-id
    #[arg(long)]
    delete_after_verified: bool,
    /// List the sessions, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    hermes_only: HermesOnly,
    /// With filters, also take the sessions that have not ended, such as a gateway's chats
    #[arg(long)]
    include_open: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

/// Flags of Hermes's that we refuse by name. Nothing is redacted unasked, so `--no-redact` has nothing to turn off.
#[derive(Debug, clap::Args)]
struct HermesOnly {
    #[arg(long, hide = true)]
    upload: bool,
    #[arg(long, hide = true)]
    public: bool,
    #[arg(long, hide = true)]
    no_redact: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Hermes's shape with every row and column, to import again
    Jsonl,
    /// The whole history as Markdown
    Md,
    /// The whole history as one self-contained page
    Html,
    /// The live transcript as OpenAI chat messages, one session a line
    Openai,
    #[value(hide = true)]
    Qmd,
    #[value(hide = true)]
    Trace,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    report: &'a ExportReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    deleted: Option<Vec<String>>,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mut options = self.options()?;
        options.redaction = self.redact.then(|| known_secrets(global)).transpose()?;
        let mut selection = self.selection()?;
        if let Selection::Matching(filter) = &mut selection {
            filter.include_open = self.include_open;
        }
        let output = match self.output.clone() {
            Some(output) => output,
            None if self.dry_run && global.is_on_server() => "-".into(),
            None if !global.is_on_server() && (self.format == Format::Md || self.dry_run) => {
                global.store_path()?.with_file_name("session-exports/")
            }
            None => return Err(misused("there is nowhere to write to", "name a file, or - for stdout")),
        };
        let store = global.open_to_read()?;
        let deletion = self.delete_after_verified.then(|| self.plan_deletion(&store, &selection, &options, &output));
        let deletion = deletion.transpose()?;
        if let Some(deletion) = &deletion {
            selection = Selection::Ids(deletion.all().into_iter().map(|session| session.id).collect());
        }
        let plan = store.plan_export(&selection, &options)?;
        if plan.open_left_out > 0 {
            let sessions = text::counted(plan.open_left_out, "matching session");
            ui::note(format_args!("left out as not ended: {sessions}; --include-open takes those too"));
        }
        if self.dry_run {
            return global.ui().print(&plan, |out| {
                plan.sessions.iter().try_for_each(|id| writeln!(out, "{}", text::line(id)))?;
                let verb = if deletion.is_some() { "export and delete" } else { "export" };
                writeln!(out, "Would {verb} {}.", text::counted(plan.sessions.len() as u64, "session"))
            });
        }
        deletion.iter().try_for_each(|deletion| confirm(global, "Export and delete", &deletion.all()))?;
        let report = match output == Path::new("-") {
            true if global.ui().json => {
                return Err(misused("--json and the export cannot share stdout", "name a file"));
            }
            true => stdout::export(&store, &plan, &options)?,
            false => {
                let report = store.export(&plan, &options, &output, &Bar::start())?;
                let deleted = deletion.map(|plan| {
                    global
                        .open_to_write()?
                        .delete_exported(&plan, &report.files, &Bar::start())
                        .map_err(anyhow::Error::from)
                });
                let deletion = deleted.transpose()?;
                let deleted =
                    deletion.as_ref().map(|it| it.sessions.iter().map(|session| session.id.clone()).collect());
                let place = text::line(&if let [file] = &report.files[..] { file } else { &output }.to_string_lossy());
                let what = sessions_and_rows(report.sessions.len(), report.rows);
                let printed = Printed { report: &report, deleted };
                global.ui().print(&printed, |out| {
                    writeln!(out, "Exported {what} to {place}")?;
                    printed.deleted.iter().try_for_each(|ids| writeln!(out, "Read back and deleted {}.", naming(ids)))
                })?;
                deletion.iter().flat_map(|it| &it.traces).for_each(|trace| ui::note(text::line(&trace.message)));
                report
            }
        };
        if !report.orphans.is_empty() {
            ui::note(format_args!("messages that had lost their session were exported as {}", naming(&report.orphans)));
        }
        report.masked.iter().for_each(note_masked);
        require_no_failures(&report.failures)
    }

    /// Plans to delete the named sessions, provided that the export will keep all of them.
    fn plan_deletion(
        &self,
        store: &ReadOnlyStore,
        selection: &Selection,
        options: &ExportOptions,
        output: &Path,
    ) -> Result<DeletePlan> {
        let obstacles = [
            (self.redact, "--redact changes the text", "leave out --redact"),
            (self.format != Format::Jsonl, "this format leaves rows out", "use --format jsonl"),
            (self.only.is_some(), "--only leaves rows out", "leave out --only"),
            (output == Path::new("-"), "stdout cannot be read back", "name a file"),
            (self.session_id.is_empty(), "no session is named", "add --session-id"),
        ];
        if let Some((_, cause, hint)) = obstacles.into_iter().find(|(applies, ..)| *applies) {
            return Err(failed(format!("--delete-after-verified is refused, as {cause}; nothing was written"), hint));
        }
        Ok(store.plan_delete_several(&store.plan_export(selection, options)?.sessions)?)
    }

    fn options(&self) -> Result<ExportOptions> {
        let refuse = |what: &str| {
            failed(format!("{what} is not supported; nothing was written"), "use `hermes sessions export` for that")
        };
        let flags = [(self.hermes_only.upload, "--upload"), (self.hermes_only.public, "--public")];
        flags.iter().find(|(given, _)| *given).map_or(Ok(()), |(_, flag)| Err(refuse(flag)))?;
        let mut options = ExportOptions::default();
        options.format = match self.format {
            Format::Jsonl => ExportFormat::Jsonl,
            Format::Md => ExportFormat::Markdown,
            Format::Html => ExportFormat::Html,
            Format::Openai => ExportFormat::Openai,
            Format::Qmd => return Err(refuse("--format qmd")),
            Format::Trace => return Err(refuse("--format trace")),
        };
        if self.only.is_some() && !matches!(self.format, Format::Jsonl | Format::Md) {
            return Err(misused("--only works with --format jsonl or md", "choose one of those"));
        }
        (options.user_prompts_only, options.whole_chains) = (self.only.is_some(), self.lineage == "logical");
        options.overwrite = self.force;
        Ok(options)
    }

    fn selection(&self) -> Result<Selection> {
        match (self.session_id.is_empty(), self.filter.is_empty()) {
            (false, false) => Err(both_ids_and_filters()),
            (false, true) => Ok(Selection::Ids(self.session_id.clone())),
            (true, false) => matching(&self.filter),
            (true, true) => Ok(Selection::All),
        }
    }
}
