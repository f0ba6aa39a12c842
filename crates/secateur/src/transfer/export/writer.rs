//! Writing the planned sessions to a stream, in the chosen format.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::{html, jsonl, markdown};
use crate::engine::Reader;
use crate::error::{Error, ErrorKind, Failure, Result};
use crate::hermes::cell::Cell;
use crate::ops::client::Client;
use crate::progress::{Progress, step};
use crate::transfer::export::plan::{ExportFormat, ExportOptions, ExportPlan, left_out, name_of};
use crate::transfer::export::subject::Subject;
use crate::transfer::import::MAX_VALUE_BYTES;
use crate::transfer::redact::Redactor;

/// What an export wrote.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ExportReport {
    /// The ids of the sessions.
    pub sessions: Vec<String>,
    /// The number of rows written, or of messages for a format that shows each message once.
    pub rows: u64,
    /// The ids that had messages in the store, but no session row.
    pub orphans: Vec<String>,
    /// The files that were written.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub files: Vec<PathBuf>,
    /// Damage to the store or its cold file, and the sessions that it kept out of the export.
    pub failures: Vec<Failure>,
    /// For a redacted export, how many secrets of each kind were masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub masked: Option<BTreeMap<String, u64>>,
}

/// An export in progress.
pub(super) struct Exporter<'a> {
    client: &'a Client,
    /// Whether to include, with each session, the originals that only its ancestors have.
    carries_originals: bool,
    options: &'a ExportOptions,
    redactor: Option<Redactor<'a>>,
    progress: &'a dyn Progress,
    /// The headings of the sessions in the current file.
    pub(super) headings: Vec<String>,
    is_alone: bool,
    pub(super) report: ExportReport,
}

pub(crate) fn export_to(
    client: &Client,
    plan: &ExportPlan,
    options: &ExportOptions,
    out: &mut dyn Write,
    progress: &dyn Progress,
) -> Result<ExportReport> {
    let mut exporter = Exporter::start(client, plan, options, progress)?;
    exporter.write_file(plan.groups.iter().flatten(), out)?;
    Ok(exporter.report)
}

impl<'a> Exporter<'a> {
    pub(super) fn start(
        client: &'a Client,
        plan: &ExportPlan,
        options: &'a ExportOptions,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        if options.user_prompts_only && !matches!(options.format, ExportFormat::Jsonl | ExportFormat::Markdown) {
            return Err(Error::invalid("the user's prompts alone can be exported as jsonl or md only")
                .with_hint("choose one of those"));
        }
        progress.stage("Exporting", Some(plan.sessions.len() as u64));
        let report = ExportReport { failures: plan.failures.clone(), ..ExportReport::default() };
        Ok(Self {
            client,
            // A JSONL export of the whole store includes the ancestors, so their originals need no copies. But a
            // redacted stub needs its original at hand, to get the new handle.
            carries_originals: !(options.user_prompts_only
                || plan.is_whole_store && options.format == ExportFormat::Jsonl && options.redaction.is_none()),
            redactor: options.redaction.as_ref().map(Redactor::new),
            options,
            progress,
            headings: Vec::new(),
            is_alone: plan.sessions.len() == 1,
            report,
        })
    }

    pub(super) fn write_file<'i>(
        &mut self,
        ids: impl IntoIterator<Item = &'i Cell>,
        out: &mut dyn Write,
    ) -> Result<()> {
        self.headings.clear();
        for id in ids {
            let mut counted = Counted(out, 0);
            self.client.read_with_frozen(|reader| self.write_session(reader, id, &mut counted))?;
            if self.options.format == ExportFormat::Jsonl && counted.1 > MAX_VALUE_BYTES {
                tracing::warn!(
                    "session {:?} makes a line of over 2 GiB, too long to import; dedupe it first",
                    name_of(id)
                );
            }
            step(self.progress, 1)?;
        }
        if self.options.format == ExportFormat::Html {
            if self.headings.is_empty() {
                html::write_start("No sessions", out)?;
            }
            html::write_end(&self.headings, out)?;
        }
        self.report.masked = self.redactor.as_ref().map(Redactor::counts);
        Ok(out.flush()?)
    }

    /// A session that has been deleted since the plan was made is left out.
    fn write_session(&mut self, reader: &dyn Reader, id: &Cell, out: &mut dyn Write) -> Result<()> {
        let subject = match Subject::load(reader, id, self.carries_originals, self.redactor.as_ref(), self.progress) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.report.failures.push(match error.concerns_cold_file() {
                    true => Failure::of(&name_of(id), &error),
                    false => left_out(&name_of(id), error),
                });
                None
            }
            subject => subject?,
        };
        let Some(subject) = subject else { return Ok(()) };
        let users_only = self.options.user_prompts_only;
        self.report.rows += match self.options.format {
            ExportFormat::Jsonl if users_only => jsonl::write_prompts(&subject, out)?,
            ExportFormat::Jsonl => jsonl::write_session(&subject, out)?,
            ExportFormat::Openai => jsonl::write_openai(&subject, out)?,
            ExportFormat::Markdown => markdown::write_session(&subject, users_only, out)?,
            ExportFormat::Html => {
                if self.headings.is_empty() {
                    html::write_start(&if self.is_alone { subject.heading.clone() } else { "Sessions".into() }, out)?;
                }
                html::write_session(&subject, self.headings.len(), out)?
            }
        };
        self.headings.push(subject.heading.clone());
        if subject.is_orphan {
            self.report.orphans.push(subject.name());
        }
        self.report.sessions.push(subject.name());
        Ok(())
    }
}

/// A writer that counts the bytes written through it.
struct Counted<'a>(&'a mut dyn Write, u64);

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1 += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
