//! Erases the rows of deleted sessions from the undo files beside a store.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::{NAME_END, beside_store};
use crate::disk::{Draft, remove_if_there};
use crate::engine::sqlite::undo_file::format::{self, Batch, Line, Reader};
use crate::error::{InFile, Result};

const DRAFT: &str = "undo";

/// The undo files beside the store that hold rows of these sessions. One that cannot be read is listed too.
pub(crate) fn files_holding(store: &Path, session_ids: &[String]) -> Result<Vec<PathBuf>> {
    let mut files = beside_store(store, NAME_END)?;
    files.retain(|file| holds(file, session_ids).unwrap_or(true));
    Ok(files)
}

/// Writes an undo file again without the rows of these sessions, or removes it if it has no others.
pub(crate) fn erase_sessions(path: &Path, session_ids: &[String]) -> Result<()> {
    let (header, mut reader) = Reader::open(path)?;
    let draft = Draft::beside(path)?;
    let mut out = draft.create(DRAFT)?;
    out.write_all(format::opening().as_bytes()).in_file(path)?;
    let mut write = |line: Line| out.write_all(&line.to_frame()?).in_file(path);
    write(Line::Header(header))?;
    let mut rows = 0;
    while let Some(batch) = reader.next_batch()? {
        if !is_of(&batch, session_ids)? {
            rows += batch.rows();
            write(Line::Batch(batch))?;
        }
    }
    if rows == 0 {
        return remove_if_there(path);
    }
    write(Line::End { rows })?;
    draft.publish(DRAFT, path, true)
}

fn holds(path: &Path, session_ids: &[String]) -> Result<bool> {
    let (_, mut reader) = Reader::open(path)?;
    while let Some(batch) = reader.next_batch()? {
        if is_of(&batch, session_ids)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_of(batch: &Batch, session_ids: &[String]) -> Result<bool> {
    Ok(batch.session.to_cell()?.text().is_some_and(|id| session_ids.iter().any(|wanted| *wanted == id)))
}
