//! Reading an export back as an import would, to prove that it has everything that the store has of its sessions.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::source::{self, Event};
use super::{LeftOut, hermes};
use crate::engine::Reader;
use crate::engine::query::{RowQuery, Select, more_if};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::columns::Columns;
use crate::hermes::record::{Record, SessionRecord};
use crate::hermes::same_message::row_digest;
use crate::progress::Progress;

/// The sessions in the files of a JSONL export that is not redacted, by id.
pub(crate) struct ReadBack(HashMap<String, Digests>);

struct Digests {
    /// Of the session's own row, and of its rows in other tables.
    head: HashSet<blake3::Hash>,
    messages: Vec<blake3::Hash>,
}

/// A hash of the names and values that are set. An export leaves out `_compressed_summary` when it is 0.
fn digest(row: &Record) -> blake3::Hash {
    let is_set = |(name, cell): &&(String, Cell)| {
        !cell.is_null() && (name != "_compressed_summary" || *cell != Cell::Integer(0))
    };
    let mut names: Vec<_> = row.0.iter().filter(is_set).map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    row_digest(row, names.into_iter())
}

fn head_of(session: &SessionRecord) -> HashSet<blake3::Hash> {
    session.dependants.iter().map(|(_, row)| row).chain([&session.row]).map(digest).collect()
}

impl ReadBack {
    pub(crate) fn of(files: &[PathBuf], columns: &Columns, progress: &dyn Progress) -> Result<Self> {
        progress.stage("Reading the export back", None);
        let mut sessions = HashMap::new();
        for file in files {
            source::each_value(file, progress, |event| {
                let value = match event {
                    Event::Value(value) => value,
                    Event::Bad(error) | Event::CutOff(error) => return Err(error),
                };
                let Some(object) = value.object().filter(hermes::is_session) else { return Ok(()) };
                let session = hermes::read(value, &object, &mut LeftOut::default())?;
                let messages = (0..session.count).map(|at| Ok(digest(&(session.row)(at, columns)?)));
                let digests = Digests { head: head_of(&session.session), messages: messages.collect::<Result<_>>()? };
                sessions.extend((!session.is_redacted).then(|| (session.id(), digests)));
                Ok(())
            })
            .map_err(|error| error.at("nothing was deleted"))?;
        }
        Ok(Self(sessions))
    }

    /// Fails unless the export has each of the session's rows, with every value.
    pub(crate) fn require_whole(&self, reader: &dyn Reader, session_id: &str) -> Result<()> {
        let stored = reader.session_record(session_id.into())?.unwrap_or_default();
        let exported = self.0.get(session_id).filter(|exported| head_of(&stored).is_subset(&exported.head));
        let mut messages = exported.iter().flat_map(|exported| &exported.messages);
        let mut is_whole = exported.is_some();
        reader.rows(&RowQuery::of(session_id).complete(), Select::All, &mut |row| {
            is_whole &= messages.next() == Some(&digest(&row.to_record()));
            more_if(is_whole)
        })?;
        if is_whole {
            return Ok(());
        }
        let message =
            format!("the export does not have all that the store has of session {session_id:?}; nothing was deleted");
        Err(Error::new(ErrorKind::ProofFailed, message).with_hint("export it again, as jsonl and without redaction"))
    }
}
