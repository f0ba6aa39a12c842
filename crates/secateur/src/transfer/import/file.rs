//! Importing one file: detecting its format, and writing each session in it to the store.

use std::collections::HashMap;
use std::error::Error as _;
use std::io;
use std::path::{Path, PathBuf};

use super::codex::Rollouts;
use super::marks::Contents;
use super::source::{self, Event, Json};
use super::target::Target;
use super::write::Written;
use super::{Format, ImportedFile, Incoming, LeftOut, claude_code, codex, hermes, redacted, request};
use crate::error::{Error, ErrorKind, Failure, Result};
use crate::progress::{Progress, step};

/// A file that starts with more damaged lines than this is taken for another kind of file.
const MOST_BAD_FIRST_LINES: usize = 8;
/// How many of a log's damaged lines are named. The rest are counted.
const MOST_NAMED_LINES: u64 = 100;

/// How to interpret the JSON values of a file. It is chosen from the first value.
enum Reader<'a> {
    /// Each value holds whole sessions. An error in one session does not affect the others.
    Sessions,
    /// Each value is a message of the same session. They are collected with their line numbers.
    Messages(Vec<(u64, String)>),
    ClaudeCode(Box<claude_code::Log>),
    Codex(Box<codex::Log<'a>>),
}

/// The import of one file, or of the files of one Codex thread.
struct FileImport<'a, 'b> {
    target: &'a mut Target<'b>,
    rollouts: &'a Rollouts,
    /// The file that is being read.
    path: &'a Path,
    found: ImportedFile,
    outcome: Outcome,
    left_out: LeftOut,
    damaged_lines: u64,
    /// For each session id in an export, the hash of the first session's text with that id.
    first_versions: HashMap<String, blake3::Hash>,
    /// Whether the store itself failed, which ends the whole import.
    fatal: bool,
}

pub(super) struct Outcome {
    pub(super) contents: Contents,
    /// Whether reading the same bytes again would add nothing.
    pub(super) is_complete: bool,
}

fn unknown_format() -> Error {
    Error::invalid("this is none of the formats that can be imported")
        .with_hint("give a Hermes jsonl export, OpenAI or Anthropic messages as JSON, or a log of Claude Code or Codex")
}

impl<'a> Reader<'a> {
    fn for_first(value: Json<'_>, rollouts: &'a Rollouts, progress: &'a dyn Progress) -> Result<Self> {
        let Some(object) = value.object() else {
            // A log may have been converted to one JSON array, as by `jq --slurp`.
            let first =
                value.items().ok_or_else(unknown_format)?.first().copied().filter(|it| it.text.starts_with('{'));
            let log = first.and_then(|first| Self::for_first(first, rollouts, progress).ok());
            return Ok(log.filter(|it| !matches!(it, Self::Messages(_))).unwrap_or(Self::Sessions));
        };
        Ok(match () {
            () if object.has("messages") || object.has("sessions") || hermes::is_session(&object) => Self::Sessions,
            () if ["session_id", "role", "text"].iter().all(|key| object.has(key)) && !object.has("content") => {
                return Err(Error::invalid("this is an export of prompts alone, which holds no session")
                    .with_hint("export the whole sessions, and import those"));
            }
            () if object.has("role") => Self::Messages(Vec::new()),
            () if object.has("payload") || object.has("id") && object.has("instructions") => {
                Self::Codex(codex::Log::new(rollouts, progress).into())
            }
            () if object.has("type") => Self::ClaudeCode(Default::default()),
            () => return Err(unknown_format()),
        })
    }
}

/// Imports `files`, which are reported as `path`. Unless the caller named it, a file with no session is only skipped.
pub(super) fn import(
    target: &mut Target<'_>,
    path: &Path,
    files: &[PathBuf],
    rollouts: &Rollouts,
    is_named: bool,
) -> Result<Outcome> {
    target.progress.stage(&format!("Importing {}", path.display()), None);
    let earlier_failures = target.report.failures.len();
    let mut file = FileImport {
        target,
        rollouts,
        path,
        found: ImportedFile { path: path.to_owned(), ..ImportedFile::default() },
        outcome: Outcome { contents: Contents::default(), is_complete: true },
        left_out: LeftOut::default(),
        damaged_lines: 0,
        first_versions: HashMap::new(),
        fatal: false,
    };
    let mut reader = None;
    let read = files.iter().try_for_each(|path| file.read(path, &mut reader));
    // A packed file that cannot be unpacked may well hold a session, so it is a failure even in a folder.
    let is_unreadable = read.as_ref().is_err_and(|error| error.source().is_some_and(|cause| cause.is::<io::Error>()));
    match read.and_then(|()| file.finish(reader)) {
        Err(error) if file.fatal || error.kind() == ErrorKind::Interrupted => return Err(error),
        Err(error) => file.fail(None, error),
        Ok(()) => {}
    }
    let FileImport { target, mut found, mut outcome, left_out, .. } = file;
    let failures = &mut target.report.failures;
    let is_malformed = |failure: &Failure| failure.kind == ErrorKind::InvalidInput && failure.session_id.is_none();
    if !is_named && !is_unreadable && found.format.is_none() && failures[earlier_failures..].iter().all(is_malformed) {
        found.skipped = failures.drain(earlier_failures..).next().map(|failure| failure.error);
        outcome.is_complete = true;
    } else {
        found.left_out = left_out.0;
    }
    outcome.contents.format = found.format;
    target.report.files.push(found);
    Ok(outcome)
}

impl<'a, 'b: 'a> FileImport<'a, 'b> {
    fn read(&mut self, path: &'a Path, reader: &mut Option<Reader<'a>>) -> Result<()> {
        self.path = path;
        let mut bad_start = Vec::new();
        source::each_value(path, self.target.progress, |event| match (event, &mut *reader) {
            (Event::Value(value), Some(reader)) => self.take(reader, value),
            (Event::Value(value), reader) => {
                let chosen = Reader::for_first(value, self.rollouts, self.target.progress);
                let reader = reader.insert(chosen.map_err(|error| self.locate(value.locate(error)))?);
                bad_start.drain(..).for_each(|error| self.pass_over(reader, error));
                self.take(reader, value)
            }
            (Event::CutOff(error), Some(Reader::Messages(_) | Reader::ClaudeCode(_) | Reader::Codex(_))) => {
                self.found.cut_off = Some(error.to_string());
                Ok(())
            }
            (Event::Bad(error) | Event::CutOff(error), Some(reader)) => {
                self.pass_over(reader, error);
                Ok(())
            }
            (Event::Bad(error) | Event::CutOff(error), None) => {
                bad_start.push(error);
                if bad_start.len() > MOST_BAD_FIRST_LINES { Err(bad_start.swap_remove(0)) } else { Ok(()) }
            }
        })?;
        bad_start.into_iter().next().map_or(Ok(()), Err)
    }

    /// Reports a damaged line. In an export it costs a session, and in a log only that record.
    fn pass_over(&mut self, reader: &Reader<'_>, error: Error) {
        if matches!(reader, Reader::Sessions) {
            return self.fail(None, error);
        }
        self.damaged_lines += 1;
        match self.damaged_lines {
            ..=MOST_NAMED_LINES => self.target.report.failures.push(Failure {
                hint: Some("only this record is left out; if you can mend it, import the file again".into()),
                ..Failure::general(&error)
            }),
            _ => self.left_out.add("further damaged lines"),
        }
    }

    fn take(&mut self, reader: &mut Reader<'_>, value: Json<'_>) -> Result<()> {
        step(self.target.progress, 0)?;
        match reader {
            Reader::Sessions => return self.take_sessions(value, 2),
            Reader::Messages(messages) => messages.push((value.line(), value.text.to_owned())),
            _ => return value.one_or_many().into_iter().try_for_each(|record| self.take_record(reader, record)),
        }
        Ok(())
    }

    fn take_record(&mut self, reader: &mut Reader<'_>, record: Json<'_>) -> Result<()> {
        let added = record.require_shallow().and_then(|()| match (&mut *reader, record.object().unwrap_or_default()) {
            (Reader::ClaudeCode(log), members) => log.add(members, &mut self.left_out),
            (Reader::Codex(log), members) => log.add(members, &mut self.left_out),
            _ => Ok(()),
        });
        match added.map_err(|error| self.locate(record.locate(error))) {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::LimitExceeded) => {
                self.pass_over(reader, error);
                Ok(())
            }
            added => added,
        }
    }

    /// Imports a value that is a session, a list of messages, or lists of those nested up to `depth` levels.
    fn take_sessions(&mut self, value: Json<'_>, depth: u8) -> Result<()> {
        let object = value.object();
        let list = |key| object.as_ref()?.get(key)?.items();
        let is_message = |item: &Json<'_>| item.object().is_some_and(|item| item.has("role"));
        let read = match (&object, value.items().or_else(|| list("segments")).or_else(|| list("sessions"))) {
            (None, Some(items)) if items.iter().any(is_message) => request::read(None, &items, &mut self.left_out),
            (_, Some(items)) if depth > 0 && items.iter().all(|item| item.text.starts_with(['{', '['])) => {
                if let Some(mut wrapper) = object.filter(|object| !object.has("segments")) {
                    wrapper.take("sessions");
                    self.left_out.add_keys(&wrapper, "the list of sessions");
                }
                return items.into_iter().try_for_each(|it| self.take_sessions(it, depth - 1));
            }
            (Some(object), _) if hermes::is_session(object) => {
                hermes::read(value, object, &mut self.left_out).map(|it| Some((Format::Hermes, it)))
            }
            _ => match list("messages") {
                Some(items) => request::read(object.as_ref(), &items, &mut self.left_out),
                None => Err(value.locate(unknown_format())),
            },
        };
        match read {
            Ok(Some((format, incoming))) => return self.write(format, incoming, Some(value)),
            Ok(None) => self.left_out.add("conversations without messages"),
            Err(error) => self.fail(object.and_then(|object| object.text("id")), self.locate(error)),
        }
        Ok(())
    }

    fn finish(&mut self, reader: Option<Reader<'_>>) -> Result<()> {
        let left_out = &mut self.left_out;
        let sessions = match reader {
            Some(Reader::Messages(lines)) => {
                let items: Vec<_> = lines.iter().map(|(line, text)| Json::new(text, *line)).collect();
                request::read(None, &items, left_out).map(Vec::from_iter)
            }
            Some(Reader::ClaudeCode(log)) => {
                log.finish(self.path, left_out).map(|all| all.into_iter().map(|it| (Format::ClaudeCode, it)).collect())
            }
            Some(Reader::Codex(log)) => {
                self.outcome.contents.subagents = log.subagents();
                log.finish(left_out).map(|one| Vec::from_iter(one.map(|it| (Format::Codex, it))))
            }
            Some(Reader::Sessions) | None => Ok(Vec::new()),
        };
        for (format, incoming) in sessions.map_err(|error| self.locate(error))? {
            self.write(format, incoming, None)?;
        }
        if self.found.format.is_none() && self.outcome.is_complete {
            let hint = unknown_format().hint().unwrap_or_default().to_owned();
            return Err(self.locate(Error::invalid("the file holds no messages").with_hint(hint)));
        }
        Ok(())
    }

    fn write(&mut self, format: Format, mut incoming: Incoming<'_>, value: Option<Json<'_>>) -> Result<()> {
        self.found.format.get_or_insert(format);
        incoming.is_log = matches!(format, Format::ClaudeCode | Format::Codex);
        if incoming.is_redacted {
            self.found.redacted = true;
            redacted::set_apart(&mut incoming);
        }
        let id_in_file = incoming.id();
        if format == Format::Hermes
            && let Some(value) = value
        {
            self.rename_further_version(&mut incoming, value);
        }
        self.target.create_store().inspect_err(|_| self.fatal = true)?;
        let written = self.target.write(&mut incoming);
        let id = incoming.id();
        let report = &mut self.target.report;
        if written.is_ok() {
            self.outcome.contents.sessions.push(id.clone());
        }
        match written {
            Ok(Written::AlreadyThere) => report.already_there.push(id),
            Ok(Written::Grown { rows, left_out }) => {
                report.rows += rows;
                report.grown.push(id);
                self.left_out.merge(left_out);
            }
            Ok(Written::New { title, left_out }) => {
                report.retitled.extend(title.map(|title| (id.clone(), title)));
                if id != id_in_file {
                    report.renamed_from.insert(id.clone(), id_in_file);
                }
                report.rows += (incoming.count + incoming.originals.len()) as u64;
                report.sessions.push(id);
                self.left_out.merge(left_out);
            }
            // Messages are parsed during the write, so a malformed one fails here. The error has its line number.
            Err(error) if error.kind() == ErrorKind::InvalidInput => self.fail(Some(id), self.locate(error)),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::DiskFull | ErrorKind::Busy | ErrorKind::ReadOnly | ErrorKind::Interrupted
                ) =>
            {
                self.fatal = true;
                return Err(error.at(format_args!(
                    "{}: session {id:?} and those after it were not imported",
                    self.target.path.display()
                )));
            }
            Err(error) => self.fail(
                Some(id),
                self.locate(match value {
                    Some(value) => value.locate(error),
                    None => error,
                }),
            ),
        }
        Ok(())
    }

    /// Renames a session if the file already had a different one with its id, as when a frozen session's id was reused.
    /// The new id is derived from the session's text, so that importing twice adds no duplicate.
    fn rename_further_version(&mut self, incoming: &mut Incoming<'_>, value: Json<'_>) {
        let id = incoming.id();
        let digest = blake3::hash(value.text.as_bytes());
        if *self.first_versions.entry(id.clone()).or_insert(digest) != digest {
            incoming.session.row.set("id", format!("{id}_{}", &digest.to_hex()[..8]));
        }
    }

    fn locate(&self, error: Error) -> Error {
        error.at(self.path.display())
    }

    fn fail(&mut self, session_id: Option<String>, error: Error) {
        self.outcome.is_complete = false;
        let mut failure = Failure { session_id, ..Failure::general(&error) };
        failure
            .hint
            .get_or_insert_with(|| "mend the file and import it again; what is already in the store is skipped".into());
        self.target.report.failures.push(failure);
    }
}
