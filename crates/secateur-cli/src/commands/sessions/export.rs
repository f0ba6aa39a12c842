//! `secateur sessions export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use secateur::ReadOnlyStore;
use secateur::transfer::{ExportFormat, ExportOptions, ExportPlan, ExportReport, Selection};

use super::shared::choice::both_ids_and_filters;
use super::shared::choice::matching;
use super::shared::filter::FilterFlags;
use super::shared::phrases::naming;
use super::shared::phrases::sessions_and_rows;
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

/// Flags of Hermes's that we refuse by name. Nothing is ever redacted, so `--no-redact` has nothing to turn off.
#[derive(Debug, clap::Args)]
struct HermesOnly {
    #[arg(long, hide = true)]
    upload: bool,
    #[arg(long, hide = true)]
    public: bool,
    #[arg(long, hide = true)]
    redact: bool,
    #[arg(long, hide = true)]
    delete_after_verified: bool,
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

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let (options, mut selection) = (self.options()?, self.selection()?);
        if let Selection::Matching(filter) = &mut selection {
            filter.include_open = self.include_open;
        }
        let output = match self.output {
            Some(output) => output,
            None if self.format == Format::Md || self.dry_run => {
                global.store_path()?.with_file_name("session-exports/")
            }
            None => return Err(misused("there is nowhere to write to", "name a file, or - for stdout")),
        };
        let store = global.open_to_read()?;
        let plan = store.plan_export(&selection, &options)?;
        if plan.open_left_out > 0 {
            let sessions = text::counted(plan.open_left_out, "matching session");
            ui::note(format_args!("left out as not ended: {sessions}; --include-open takes those too"));
        }
        if self.dry_run {
            return global.ui().print(&plan, |out| {
                plan.sessions.iter().try_for_each(|id| writeln!(out, "{}", text::line(id)))?;
                writeln!(out, "Would export {}.", text::counted(plan.sessions.len() as u64, "session"))
            });
        }
        let report = match output == Path::new("-") {
            true if global.ui().json => {
                return Err(misused("--json and the export cannot share stdout", "name a file"));
            }
            true => to_stdout(&store, &plan, &options)?,
            false => {
                let report = store.export(&plan, &options, &output, &Bar::start())?;
                let place = text::line(&if let [file] = &report.files[..] { file } else { &output }.to_string_lossy());
                let what = sessions_and_rows(report.sessions.len(), report.rows);
                global.ui().print(&report, |out| writeln!(out, "Exported {what} to {place}"))?;
                report
            }
        };
        if !report.orphans.is_empty() {
            ui::note(format_args!("messages that had lost their session were exported as {}", naming(&report.orphans)));
        }
        require_no_failures(&report.failures)
    }

    fn options(&self) -> Result<ExportOptions> {
        let refuse = |what: &str| {
            failed(format!("{what} is not supported; nothing was written"), "use `hermes sessions export` for that")
        };
        let HermesOnly { upload, public, redact, delete_after_verified: delete, no_redact: _ } = self.hermes_only;
        let flags =
            [(upload, "--upload"), (public, "--public"), (redact, "--redact"), (delete, "--delete-after-verified")];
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

fn to_stdout(store: &ReadOnlyStore, plan: &ExportPlan, options: &ExportOptions) -> Result<ExportReport> {
    let mut out = Stdout { is_terminal: io::stdout().is_terminal(), is_closed: false };
    let report = store.export_to(plan, options, &mut BufWriter::with_capacity(1 << 16, &mut out), &());
    if out.is_closed { Err(io::Error::from(io::ErrorKind::BrokenPipe).into()) } else { Ok(report?) }
}

/// Stdout that records a broken pipe, and escapes control characters when it is a terminal.
struct Stdout {
    is_terminal: bool,
    is_closed: bool,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match self.is_terminal {
            true => io::stdout().write_all(text::block(&String::from_utf8_lossy(bytes)).as_bytes()),
            false => io::stdout().write_all(bytes),
        };
        let written = written.and_then(|()| io::stdout().flush());
        self.is_closed |= written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        written.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
