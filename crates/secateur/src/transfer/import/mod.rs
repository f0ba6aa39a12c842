//! Importing sessions from the files of Hermes and other agents. The format is detected from a file's content.

mod anthropic;
mod chat;
mod claude_code;
mod codex;
mod file;
mod find;
mod growth;
mod hermes;
mod marks;
mod originals;
mod pairing;
pub(crate) mod read_back;
mod redacted;
mod request;
mod rows;
mod run;
mod source;
mod target;
mod turn;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
pub(super) use source::MAX_VALUE_BYTES;

use super::Failure;
use crate::engine::sqlite::journal::JournalMode;
use crate::error::Result;
use crate::hermes::columns::Columns;
use crate::hermes::record::{Record, SessionRecord};
use crate::message::Message;
use crate::ops::client::Client;
use crate::progress::Progress;
use crate::setters::setters;

/// A kind of file that can be imported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Format {
    /// The `jsonl` export of Hermes or Secateur.
    Hermes,
    /// OpenAI chat messages.
    Openai,
    /// Anthropic messages.
    Anthropic,
    /// A session log of Claude Code.
    ClaudeCode,
    /// A session log of Codex.
    Codex,
}

/// Options for [`import_with`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The journal mode of the store, if the import creates it.
    pub journal_mode: JournalMode,
}

setters!(ImportOptions {
    with_journal_mode => journal_mode: JournalMode,
});

/// What an import did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ImportReport {
    /// The ids of the sessions that were added.
    pub sessions: Vec<String>,
    /// The ids of the sessions that the store had, and that were brought up to date.
    pub grown: Vec<String>,
    /// The number of message rows that were added.
    pub rows: u64,
    /// The ids of the sessions that the store or its cold file had already.
    pub already_there: Vec<String>,
    /// The new titles, by session id, of sessions whose title was already in use.
    pub retitled: BTreeMap<String, String>,
    /// Sessions that got a new id because the file had a different session with the same id. Maps new id to old id.
    pub renamed_from: BTreeMap<String, String>,
    /// Each file, in the order given.
    pub files: Vec<ImportedFile>,
    /// The files, sessions and lines that could not be imported.
    pub failures: Vec<Failure>,
}

/// What was found in one file.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ImportedFile {
    /// The file's path, as it was given.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub path: PathBuf,
    /// The detected format, or `None` if it was not recognised.
    pub format: Option<Format>,
    /// What was not imported: a count for each kind of skipped data.
    pub left_out: BTreeMap<String, u64>,
    /// The parse error, if the file is a log whose last line is truncated. The earlier lines were imported.
    pub cut_off: Option<String>,
    /// Whether it was not read, because it has not changed since it was imported.
    pub unchanged: bool,
    /// Whether it is a redacted export. Its sessions get ids that end in `_redacted`.
    pub redacted: bool,
    /// Why a file that was found in a folder was taken to hold no sessions.
    pub skipped: Option<String>,
}

/// A session as it was read, before it is written.
struct Incoming<'a> {
    session: SessionRecord,
    /// Whether the session row already has the counters from its source store, so that they need no recount.
    has_counters: bool,
    ends_with_last_message: bool,
    /// Whether it is from an agent's own log, which decides what is live each time that it is imported.
    is_log: bool,
    is_redacted: bool,
    /// If its id is derived from its content: the ids that it had when it was shorter.
    earlier_ids: Vec<String>,
    count: usize,
    /// Builds each of the `count` rows on demand, to avoid holding a second copy of all messages in memory.
    row: Box<MakeRow<'a>>,
    /// The originals of the session's stubs, to be stored as twins.
    originals: Vec<Message>,
    /// The positions of the rows that are stored as twins of ours, although they lack the flag.
    twins: BTreeSet<usize>,
}

type MakeRow<'a> = dyn Fn(usize, &Columns) -> Result<Record> + 'a;

impl Incoming<'_> {
    /// A session with no messages.
    fn of(row: Record) -> Self {
        Self {
            session: SessionRecord { row, ..SessionRecord::default() },
            has_counters: false,
            ends_with_last_message: false,
            is_log: false,
            is_redacted: false,
            earlier_ids: Vec::new(),
            count: 0,
            row: Box::new(|_, _| Ok(Record::default())),
            originals: Vec::new(),
            twins: BTreeSet::new(),
        }
    }

    fn id(&self) -> String {
        self.session.row.text("id").unwrap_or_default()
    }
}

#[derive(Default)]
struct LeftOut(BTreeMap<String, u64>);

impl LeftOut {
    fn add(&mut self, things: impl Into<String>) {
        *self.0.entry(things.into()).or_default() += 1;
    }

    fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(things, count)| *self.0.entry(things).or_default() += count);
    }

    /// Counts the object's remaining members, which no parser consumed, as left out.
    fn add_keys(&mut self, object: &source::Object<'_>, of: &str) {
        object.rest().for_each(|(key, _)| self.add(format!("{key:?} keys of {of}")));
    }

    fn add_lone_surrogates(&mut self, key: &str) {
        self.add(format!("lone surrogates in {key:?}, stored as U+FFFD"));
    }
}

/// Imports every session of these files and folders into the store, which is created when the first session has been
/// read. A session that the store has already gets only its new messages, and an unchanged file is not read again.
///
/// Each session is one transaction. One that is malformed, or differs from the store's session with its id, is named
/// in the report while the others go on. An error is returned only if the store itself fails.
pub fn import(store: impl AsRef<Path>, files: &[impl AsRef<Path>], progress: &dyn Progress) -> Result<ImportReport> {
    import_with(store, files, &ImportOptions::default(), progress)
}

/// As [`import`], with options.
pub fn import_with(
    store: impl AsRef<Path>,
    files: &[impl AsRef<Path>],
    options: &ImportOptions,
    progress: &dyn Progress,
) -> Result<ImportReport> {
    import_all(target::Target::open(store.as_ref(), options, progress)?, files)
}

pub(crate) fn import_into(store: Client, files: &[impl AsRef<Path>], progress: &dyn Progress) -> Result<ImportReport> {
    import_all(target::Target::of(store, progress), files)
}

fn import_all(target: target::Target<'_>, files: &[impl AsRef<Path>]) -> Result<ImportReport> {
    let mut run = run::Run::start(target)?;
    files.iter().try_for_each(|file| run.import(file.as_ref()))?;
    Ok(run.finish())
}
