//! Writing sessions out, one row at a time and each session from one snapshot.

mod files;
mod html;
mod jsonl;
mod markdown;
mod plan;
mod shown;

use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::directory::{Directory, Place};
use super::import::MAX_VALUE_BYTES;
use super::tables::{Record, SESSIONS, Table, layout};
use super::{Failure, place, view};
use crate::error::{Error, ErrorKind, Result};
use crate::progress::{Progress, step};
use crate::store::ReadOnlyStore;
use crate::store::cell::Cell;
pub use plan::ExportPlan;
use plan::name_of;

/// The shape of an export.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExportFormat {
    /// Hermes's own: one session a line, with every row. Importing it gives back every byte.
    #[default]
    Jsonl,
    /// The whole history, to read.
    Markdown,
    /// The whole history, as one page that needs no other file.
    Html,
    /// One `{"messages": [...]}` a line, with the live transcript. The originals of its stubs are under `secateur`.
    Openai,
}

/// What [`ReadOnlyStore::export`] writes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// Its shape.
    pub format: ExportFormat,
    /// Only what the user said. For [`ExportFormat::Jsonl`], which then has one prompt a line, and for Markdown.
    pub user_prompts_only: bool,
    /// Each session brings the other segments of its chain, and they share a Markdown file.
    pub whole_chains: bool,
    /// Replace files that exist. The store and its side files are never replaced.
    pub overwrite: bool,
}

/// What an export wrote.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ExportReport {
    /// The ids of the sessions.
    pub sessions: Vec<String>,
    /// Their rows; for a format that shows each message once, their messages.
    pub rows: u64,
    /// The ids that had messages in the store, but no session.
    pub orphans: Vec<String>,
    /// The files.
    #[serde(serialize_with = "crate::maintain::serialize_paths")]
    pub files: Vec<PathBuf>,
    /// Damage to the cold file, and the frozen sessions that it kept out of the export.
    pub failures: Vec<Failure>,
}

/// The session that is being written.
struct Subject<'a> {
    store: &'a ReadOnlyStore,
    tables: Vec<Table>,
    id: &'a Cell,
    row: Record,
    is_orphan: bool,
    progress: &'a dyn Progress,
}

impl Subject<'_> {
    fn name(&self) -> String {
        name_of(self.id)
    }

    fn step(&self) -> Result<()> {
        step(self.progress, 0)
    }
}

/// The id by which an exported session names its parent.
enum ParentId {
    AsStored,
    Is(Option<String>),
}

/// An export in progress.
struct Exporter<'a> {
    directory: Directory<'a>,
    /// Whether each session brings the originals that only its ancestors have.
    carries_originals: bool,
    options: &'a ExportOptions,
    progress: &'a dyn Progress,
    /// Of the sessions in the current file.
    headings: Vec<String>,
    is_alone: bool,
    report: ExportReport,
}

impl ReadOnlyStore {
    /// Writes the planned sessions to a stream, which should be buffered.
    pub fn export_to(
        &self,
        plan: &ExportPlan,
        options: &ExportOptions,
        out: &mut dyn Write,
        progress: &dyn Progress,
    ) -> Result<ExportReport> {
        let mut exporter = Exporter::start(self, plan, options, progress)?;
        exporter.write_file(plan.groups.iter().flatten(), out)?;
        Ok(exporter.report)
    }
}

impl<'a> Exporter<'a> {
    fn start(
        store: &'a ReadOnlyStore,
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
            directory: Directory::of(store),
            // An import of the whole store has the ancestors, and links them again.
            carries_originals: !(options.user_prompts_only
                || plan.is_whole_store && options.format == ExportFormat::Jsonl),
            options,
            progress,
            headings: Vec::new(),
            is_alone: plan.sessions.len() == 1,
            report,
        })
    }

    fn write_file<'i>(&mut self, ids: impl IntoIterator<Item = &'i Cell>, out: &mut dyn Write) -> Result<()> {
        self.headings.clear();
        for id in ids {
            let mut counted = Counted(out, 0);
            self.write_wherever(id, &mut counted)?;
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
        Ok(out.flush()?)
    }

    fn write_wherever(&mut self, id: &Cell, out: &mut dyn Write) -> Result<()> {
        let store = self.directory.store;
        let name = name_of(id);
        // A freeze can move the session between the look-up and the snapshot.
        for _ in 0..2 {
            let Some(place) = self.directory.find(&name)? else { break };
            let prepared = self.prepare(id, &place).and_then(|view| Ok((view, self.parent_to_name(&name, &place)?)));
            let is_written = match prepared {
                Ok((Some(view), parent)) => self.write_from(&view, id, parent, false, out)?,
                Ok((None, parent)) => store.read(|| {
                    let is_whole = matches!(self.directory.find(&name)?, Some(Place::Store));
                    Ok(is_whole && self.write_from(store, id, parent, false, out)?)
                })?,
                Err(error) if error.kind() == ErrorKind::Damaged && matches!(place, Place::Cold(_)) => {
                    self.report.failures.push(Failure::of(&name, &error));
                    true
                }
                Err(error) => return Err(error),
            };
            if is_written {
                return Ok(());
            }
        }
        store.read(|| self.write_from(store, id, ParentId::AsStored, true, out)).map(drop)
    }

    /// A temporary store with the session, if it is frozen or needs twins of originals that its ancestors have.
    fn prepare(&self, id: &Cell, place: &Place) -> Result<Option<ReadOnlyStore>> {
        let store = self.directory.store;
        let name = name_of(id);
        let twins = if self.carries_originals { self.directory.twins_to_adopt(&name)? } else { Vec::new() };
        let view = match place {
            Place::Cold(entry) => self.directory.unpack(&name, entry)?,
            Place::Store if twins.is_empty() => return Ok(None),
            Place::Store => {
                store.read(|| store.require_agreeing_indexes(id).and_then(|()| view::of_stored(store, id)))?
            }
        };
        view::add_messages(&view, &twins).map(|()| Some(view))
    }

    fn parent_to_name(&self, name: &str, place: &Place) -> Result<ParentId> {
        if let Some(parent) = self.directory.parent_of(name, place)? {
            return Ok(ParentId::Is(Some(parent)));
        }
        let stored = if let Place::Cold(entry) = place { entry.session.parent_id.as_deref() } else { None };
        // An import would link the session to whatever has its parent's id now.
        let is_taken = stored.map(|id| self.directory.find(id)).transpose()?.flatten().is_some();
        Ok(if is_taken { ParentId::Is(None) } else { ParentId::AsStored })
    }

    /// False if this store does not have the session.
    fn write_from(
        &mut self,
        store: &ReadOnlyStore,
        id: &Cell,
        parent: ParentId,
        orphans_too: bool,
        out: &mut dyn Write,
    ) -> Result<bool> {
        store.require_agreeing_indexes(id)?;
        let tables = layout(store)?;
        let own_row = place::session_row(store, &tables[SESSIONS], id)?;
        let is_orphan = own_row.is_none();
        let Some(mut row) = own_row.or(if is_orphan && orphans_too { stand_in_row(store, id)? } else { None }) else {
            return Ok(false);
        };
        if let ParentId::Is(parent) = parent {
            row.set("parent_session_id", parent);
        }
        let (subject, users_only) =
            (Subject { store, tables, id, row, is_orphan, progress: self.progress }, self.options.user_prompts_only);
        self.report.rows += match self.options.format {
            ExportFormat::Jsonl if users_only => jsonl::write_prompts(&subject, out)?,
            ExportFormat::Jsonl => jsonl::write_session(&subject, out)?,
            ExportFormat::Openai => jsonl::write_openai(&subject, out)?,
            ExportFormat::Markdown => markdown::write_session(&subject, users_only, out)?,
            ExportFormat::Html => {
                if self.headings.is_empty() {
                    html::write_start(&if self.is_alone { subject.heading() } else { "Sessions".into() }, out)?;
                }
                html::write_session(&subject, self.headings.len(), out)?
            }
        };
        self.headings.push(subject.heading());
        self.report.orphans.extend(is_orphan.then(|| subject.name()));
        self.report.sessions.push(subject.name());
        Ok(true)
    }
}

/// A session's row for messages that have lost theirs, if there are such.
fn stand_in_row(store: &ReadOnlyStore, id: &Cell) -> Result<Option<Record>> {
    let first = "SELECT min(timestamp), count(*) FROM messages WHERE session_id = ?1";
    let (started_at, rows): (Cell, u64) = store.conn.query_row(first, [id], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let row = [("id", id.clone()), ("source", "orphan".to_owned().into()), ("started_at", started_at)];
    Ok((rows > 0).then(|| Record(row.map(|(name, cell)| (name.to_owned(), cell)).into())))
}

/// Counts the bytes that pass.
struct Counted<'a>(&'a mut dyn Write, u64);

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1 += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
