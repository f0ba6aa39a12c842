//! What a deletion leaves behind for a while, and clearing that at once.
//!
//! The rows themselves are overwritten, as every connection of ours has `secure_delete` on. FTS5's option of the same
//! name is not used: SQLite before 3.42 cannot read an index that it has touched.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::DeletePlan;
use crate::disk::holders::is_held;
use crate::disk::{beside, folder_of};
use crate::error::{ErrorKind, Result};
use crate::maintain::{self, OptimizeOptions};
use crate::progress::Progress;
use crate::store::Store;
use crate::work::soundness::require_safe_to_fold_wal;
use crate::work::space;

/// Rewriting a larger store would hold the write lock for longer than a running Hermes waits to store a message.
const MOST_BYTES_TO_REWRITE_BESIDE_HERMES: u64 = 512 << 20;

/// Other writers are locked out while a checkpoint waits for a reader.
const READER_PATIENCE: Duration = Duration::from_millis(200);

/// A place where the text of a deleted session may still be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// What sort of place it is.
    pub kind: TraceKind,
    /// The file or folder.
    #[serde(serialize_with = "crate::maintain::serialize_paths")]
    pub path: PathBuf,
    /// What is there and until when, in one line.
    pub message: String,
}

/// What sort of place a [`Trace`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TraceKind {
    /// The search indexes keep the words until they are merged, and pages that Hermes freed earlier keep their text.
    SearchIndexes,
    /// The write-ahead log, and the pages that it has yet to overwrite.
    Wal,
    /// An undo file with rows of the session.
    UndoFile,
    /// A backup or rescue copy beside the store. We never change those.
    Backup,
    /// Current Hermes keeps the last reply to each request, and removes the session's attachments itself.
    Ledger,
}

impl TraceKind {
    /// Whether [`DeletePlan::erase`] clears traces of this kind.
    pub fn is_erasable(self) -> bool {
        matches!(self, Self::SearchIndexes | Self::Wal | Self::UndoFile)
    }
}

fn trace(kind: TraceKind, path: &Path, what: &str) -> Trace {
    Trace { kind, path: path.to_owned(), message: format!("{}: {what}", path.display()) }
}

impl Store {
    /// Clears what the plan asks to, and returns what is left.
    pub(super) fn clear_traces(
        &mut self,
        plan: &DeletePlan,
        ids: &[String],
        progress: &dyn Progress,
    ) -> Result<Vec<Trace>> {
        let path = self.path().to_owned();
        let mut traces = Vec::new();
        let in_indexes = "the search indexes keep the words until they are merged, and free pages may keep older text";
        match plan.erase.then(|| self.rewrite_in_place(progress)).transpose()? {
            None => traces.push(trace(TraceKind::SearchIndexes, &path, in_indexes)),
            Some(Err(obstacle)) => {
                traces.push(trace(TraceKind::SearchIndexes, &path, &format!("{in_indexes}; {obstacle}")))
            }
            Some(Ok(())) if self.schema()?.has_table("messages_fts_cjk") => {
                let what = "the CJK search index keeps the words until `hermes sessions optimize-storage` rebuilds it";
                traces.push(trace(TraceKind::SearchIndexes, &path, what));
            }
            Some(Ok(())) => {}
        }
        if !self.empty_wal()? {
            let what =
                "a reader keeps the log from being emptied, so it and the store's file have the text until later";
            traces.push(trace(TraceKind::Wal, &beside(&path, "-wal"), what));
        }
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        for file in &plan.undo_files {
            match plan.erase.then(|| self.erase_from_undo_file(file, &ids)) {
                None => traces.push(trace(TraceKind::UndoFile, file, "this undo file has rows of the session")),
                Some(Err(error)) => {
                    traces.push(trace(TraceKind::UndoFile, file, &format!("this undo file stays: {error}")))
                }
                Some(Ok(())) => {}
            }
        }
        if self.schema()?.has_ledger() {
            let what =
                "Hermes's ledger keeps the last reply to each request for a week, and Hermes removes any attachments";
            traces.push(trace(TraceKind::Ledger, &path, what));
        }
        let copies = maintain::side_files(&path).into_iter().map(|file| folder_of(&path).join(file.name));
        let backups = copies.filter(|copy| copy.extension().is_none_or(|ending| ending != "undo"));
        traces.extend(backups.map(|backup| trace(TraceKind::Backup, &backup, "this backup may have the session")));
        Ok(traces)
    }

    /// Merges the search indexes and drops the free pages. The inner error says why that cannot be done now.
    fn rewrite_in_place(&mut self, progress: &dyn Progress) -> Result<Result<(), String>> {
        if space::bytes_in_use(self)? > MOST_BYTES_TO_REWRITE_BESIDE_HERMES && is_held(self.path()) {
            return Ok(Err("the store is too large to rewrite beside the process that has it open".into()));
        }
        // The sessions are gone either way, so a failure here is something left, not a failed deletion.
        let is_safe = require_safe_to_fold_wal(self.path());
        match is_safe.and_then(|()| maintain::optimize_in_place(self, &OptimizeOptions::default(), progress)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(Err("the rewrite was interrupted".into())),
            outcome => Ok(outcome.map_err(|error| error.to_string())),
        }
    }

    /// Copies the overwritten pages from the log to the file and empties the log, unless a reader is in the way.
    fn empty_wal(&self) -> Result<bool> {
        if require_safe_to_fold_wal(self.path()).is_err() {
            return Ok(false);
        }
        Ok(self.try_to_empty_wal(READER_PATIENCE).unwrap_or(false))
    }
}
