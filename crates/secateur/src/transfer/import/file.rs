//! Importing one file: detecting its format, and writing each session in it to the store.

use std::collections::HashMap;
use std::path::Path;

use super::source::{self, Event, Json, Object};
use super::write::Written;
use super::{
    Format, ImportOptions, ImportReport, ImportedFile, Incoming, LeftOut, claude_code, codex, hermes, request,
};
use crate::engine::sqlite::Sqlite;
use crate::error::{Error, ErrorKind, Failure, Result};
use crate::ops::client::Client;
use crate::progress::{Progress, step};

pub(super) struct Importer<'a> {
    pub(super) path: &'a Path,
    pub(super) store: Option<Client>,
    pub(super) options: &'a ImportOptions,
    pub(super) progress: &'a dyn Progress,
    pub(super) report: ImportReport,
}

/// How to interpret the JSON values of a file. It is chosen from the first value.
enum Reader {
    /// Each value holds whole sessions. An error in one session does not affect the others.
    Sessions,
    /// Each value is a message of the same session. They are collected with their line numbers.
    Messages(Vec<(u64, String)>),
    ClaudeCode(Box<claude_code::Log>),
    Codex(codex::Log),
}

/// The import of one file.
struct FileImport<'a, 'b> {
    importer: &'a mut Importer<'b>,
    found: ImportedFile,
    left_out: LeftOut,
    sessions_seen: u64,
    /// For each session id in an export, the hash of the first session's text with that id.
    first_versions: HashMap<String, blake3::Hash>,
    /// Whether the store itself failed, which ends the whole import.
    fatal: bool,
}

fn unknown_format() -> Error {
    Error::invalid("this is none of the formats that can be imported")
        .with_hint("give a Hermes jsonl export, OpenAI or Anthropic messages as JSON, or a log of Claude Code or Codex")
}

fn each_record(value: Json<'_>, mut add: impl FnMut(Object<'_>) -> Result<()>) -> Result<()> {
    value.one_or_many().into_iter().try_for_each(|record| {
        let added = record.require_shallow().and_then(|()| add(record.object().unwrap_or_default()));
        added.map_err(|error| record.locate(error))
    })
}

impl Reader {
    fn for_first(value: Json<'_>) -> Result<Self> {
        let Some(object) = value.object() else {
            // A log may have been converted to one JSON array, as by `jq --slurp`.
            let first =
                value.items().ok_or_else(unknown_format)?.first().copied().filter(|it| it.text.starts_with('{'));
            let log = first.and_then(|first| Self::for_first(first).ok()).filter(|it| !matches!(it, Self::Messages(_)));
            return Ok(log.unwrap_or(Self::Sessions));
        };
        Ok(match () {
            () if object.has("messages") || object.has("sessions") || hermes::is_session(&object) => Self::Sessions,
            () if object.has("role") => Self::Messages(Vec::new()),
            () if object.has("payload") || object.has("id") && object.has("instructions") => {
                Self::Codex(Default::default())
            }
            () if object.has("type") => Self::ClaudeCode(Default::default()),
            () => return Err(unknown_format()),
        })
    }
}

impl Importer<'_> {
    pub(super) fn import_file(&mut self, path: &Path) -> Result<()> {
        self.progress.stage(&format!("Importing {}", path.display()), None);
        let found = ImportedFile { path: path.to_owned(), ..ImportedFile::default() };
        let mut file = FileImport {
            importer: self,
            found,
            left_out: LeftOut::default(),
            sessions_seen: 0,
            first_versions: HashMap::new(),
            fatal: false,
        };
        match file.read(path) {
            Err(error) if file.fatal || error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => file.fail(None, error),
            Ok(()) => {}
        }
        let found = ImportedFile { left_out: file.left_out.0, ..file.found };
        self.report.files.push(found);
        Ok(())
    }
}

impl FileImport<'_, '_> {
    fn read(&mut self, path: &Path) -> Result<()> {
        let (mut reader, mut bad_start) = (None, None);
        source::each_value(path, self.importer.progress, |event| match (event, &mut reader) {
            (Event::Value(value), reader) => {
                let reader = match reader {
                    Some(reader) => reader,
                    None => reader.insert(Reader::for_first(value).map_err(|error| self.locate(value.locate(error)))?),
                };
                // Report a bad first line now that the format is known: an export skips it, but a log fails as a whole.
                bad_start.take().map_or(Ok(()), |error| self.pass_over(reader, error))?;
                self.take(reader, value)
            }
            (Event::CutOff(error), Some(Reader::Messages(_) | Reader::ClaudeCode(_) | Reader::Codex(_))) => {
                self.found.cut_off = Some(error.to_string());
                Ok(())
            }
            (Event::Bad(error) | Event::CutOff(error), Some(reader)) => self.pass_over(reader, error),
            (Event::Bad(error) | Event::CutOff(error), None) => bad_start.replace(error).map_or(Ok(()), Err),
        })?;
        bad_start.map_or(Ok(()), Err)?;
        self.finish(reader)
    }

    fn pass_over(&mut self, reader: &Reader, error: Error) -> Result<()> {
        if !matches!(reader, Reader::Sessions) {
            return Err(error);
        }
        self.fail(None, error);
        Ok(())
    }

    fn take(&mut self, reader: &mut Reader, value: Json<'_>) -> Result<()> {
        step(self.importer.progress, 0)?;
        let left_out = &mut self.left_out;
        let added = match reader {
            Reader::Sessions => return self.take_sessions(value, 2),
            Reader::Messages(messages) => {
                messages.push((value.line(), value.text.to_owned()));
                Ok(())
            }
            Reader::ClaudeCode(log) => each_record(value, |record| log.add(record, left_out)),
            Reader::Codex(log) => each_record(value, |record| log.add(record, left_out)),
        };
        added.map_err(|error| self.locate(error))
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

    fn finish(&mut self, reader: Option<Reader>) -> Result<()> {
        let left_out = &mut self.left_out;
        let sessions = match reader {
            Some(Reader::Messages(lines)) => {
                let items: Vec<_> = lines.iter().map(|(line, text)| Json::new(text, *line)).collect();
                request::read(None, &items, left_out).map(Vec::from_iter)
            }
            Some(Reader::ClaudeCode(log)) => {
                log.finish(left_out).map(|all| all.into_iter().map(|it| (Format::ClaudeCode, it)).collect())
            }
            Some(Reader::Codex(log)) => {
                log.finish(left_out).map(|one| Vec::from_iter(one.map(|it| (Format::Codex, it))))
            }
            Some(Reader::Sessions) | None => Ok(Vec::new()),
        };
        for (format, incoming) in sessions.map_err(|error| self.locate(error))? {
            self.write(format, incoming, None)?;
        }
        match self.sessions_seen {
            0 => Err(Error::invalid("the file holds no messages")
                .with_hint(unknown_format().hint().unwrap_or_default())
                .at(self.found.path.display())),
            _ => Ok(()),
        }
    }

    fn write(&mut self, format: Format, mut incoming: Incoming<'_>, value: Option<Json<'_>>) -> Result<()> {
        self.found.format.get_or_insert(format);
        self.sessions_seen += 1;
        let id_in_file = incoming.id();
        if format == Format::Hermes
            && let Some(value) = value
        {
            self.rename_further_version(&mut incoming, value);
        }
        let id = incoming.id();
        let importer = &mut *self.importer;
        let store = match &mut importer.store {
            Some(store) => store,
            None => importer.store.insert(
                Sqlite::open_or_create(importer.path, importer.options.journal_mode)
                    .map(Client::new)
                    .inspect_err(|_| self.fatal = true)?,
            ),
        };
        match incoming.write(store, importer.progress) {
            Ok(Written::AlreadyThere) => importer.report.already_there.push(id),
            Ok(Written::New(title, left_out)) => {
                importer.report.retitled.extend(title.map(|title| (id.clone(), title)));
                if id != id_in_file {
                    importer.report.renamed_from.insert(id.clone(), id_in_file);
                }
                importer.report.rows += (incoming.count + incoming.originals.len()) as u64;
                importer.report.sessions.push(id);
                left_out.0.into_iter().for_each(|(things, count)| *self.left_out.0.entry(things).or_default() += count);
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
                    importer.path.display()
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
        error.at(self.found.path.display())
    }

    fn fail(&mut self, session_id: Option<String>, error: Error) {
        self.sessions_seen += 1;
        let mut failure = Failure { session_id, ..Failure::general(&error) };
        failure
            .hint
            .get_or_insert_with(|| "mend the file and import it again; what is already in the store is skipped".into());
        self.importer.report.failures.push(failure);
    }
}
