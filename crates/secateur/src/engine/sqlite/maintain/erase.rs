//! Finding, and optionally erasing, the text that deleted sessions leave in search indexes, the WAL and other files.
//!
//! The rows themselves are overwritten, as every connection of ours has `secure_delete` on. FTS5's option of the same
//! name is not used: SQLite before 3.42 cannot read an index that it has touched.

use std::path::Path;
use std::time::Duration;

use crate::disk::{beside, folder_of, suffix};
use crate::engine::leftovers::{Belongings, Trace, TraceKind};
use crate::engine::sqlite::db::DbWriter;
use crate::engine::sqlite::holders::is_held;
use crate::engine::sqlite::maintain::optimize::OptimizeOptions;
use crate::engine::sqlite::spilled;
use crate::engine::sqlite::undo_file::erase::erase_sessions;
use crate::engine::sqlite::work::soundness::require_safe_to_fold_wal;
use crate::engine::sqlite::work::space;
use crate::error::{ErrorKind, Result};
use crate::progress::Progress;
use crate::tidy_log::{Log, OwnBackup};

/// Rewriting a larger store would hold the write lock for longer than a running Hermes waits to store a message.
const MOST_BYTES_TO_REWRITE_BESIDE_HERMES: u64 = 512 << 20;

/// Short, because other writers are locked out while a checkpoint waits for a reader.
const READER_PATIENCE: Duration = Duration::from_millis(200);

fn trace(kind: TraceKind, path: &Path, what: &str) -> Trace {
    Trace { kind, path: path.to_owned(), message: format!("{}: {what}", path.display()) }
}

/// Returns where the text of deleted sessions may still be. With `erase`, it first clears what it can.
pub(crate) fn clear_traces(
    store: &mut DbWriter,
    belongings: &Belongings,
    erase: bool,
    progress: &dyn Progress,
) -> Result<Vec<Trace>> {
    let path = store.path().to_owned();
    let mut traces = Vec::new();
    let in_indexes = "the search indexes keep the words until they are merged, and free pages may keep older text";
    match erase.then(|| rewrite_in_place(store, progress)).transpose()? {
        None => traces.push(trace(TraceKind::SearchIndexes, &path, in_indexes)),
        Some(Err(obstacle)) => {
            traces.push(trace(TraceKind::SearchIndexes, &path, &format!("{in_indexes}; {obstacle}")))
        }
        Some(Ok(())) if store.schema()?.has_table("messages_fts_cjk") => {
            let what = "the CJK search index keeps the words until `hermes sessions optimize-storage` rebuilds it";
            traces.push(trace(TraceKind::SearchIndexes, &path, what));
        }
        Some(Ok(())) => {}
    }
    if let Err(obstacle) = empty_wal(store) {
        let what =
            format!("{obstacle} keeps the log from being emptied, so it and the store's file still have the text");
        traces.push(trace(TraceKind::Wal, &beside(&path, suffix::WAL), &what));
    }
    for file in &belongings.undo_files {
        match erase.then(|| erase_sessions(file, &belongings.stored_ids)) {
            None => traces.push(trace(TraceKind::UndoFile, file, "this undo file has rows of the session")),
            Some(Err(error)) => {
                traces.push(trace(TraceKind::UndoFile, file, &format!("this undo file stays: {error}")))
            }
            Some(Ok(())) => {}
        }
    }
    if store.schema()?.has_ledger() {
        let what =
            "Hermes's ledger keeps the last reply to each request for a week, and Hermes removes any attachments";
        traces.push(trace(TraceKind::Ledger, &path, what));
    } else if spilled::folder(&path).read_dir().is_ok_and(|mut files| files.next().is_some()) {
        let what = "the session's long results may be here, until a running Hermes removes them after a day";
        traces.push(trace(TraceKind::SpilledFiles, &spilled::folder(&path), what));
    }
    let copies = super::stats::side_files::beside(&path).into_iter().map(|file| folder_of(&path).join(file.name));
    let backups = copies.filter(|copy| copy.extension().is_none_or(|ending| ending != "undo"));
    let of_tidy = Vec::from_iter(Log::read_only(&path).backups().iter().map(OwnBackup::path).filter(|it| it.exists()));
    traces.extend(
        backups.chain(of_tidy).map(|backup| trace(TraceKind::Backup, &backup, "this backup may have the session")),
    );
    Ok(traces)
}

/// Merges the search indexes and drops the free pages. The inner error says why that cannot be done now.
fn rewrite_in_place(store: &mut DbWriter, progress: &dyn Progress) -> Result<Result<(), String>> {
    if space::bytes_in_use(store)? > MOST_BYTES_TO_REWRITE_BESIDE_HERMES && is_held(store.path()) {
        return Ok(Err("the store is too large to rewrite beside the process that has it open".into()));
    }
    // The sessions are already deleted, so a failure here is reported as a remaining trace, not as an error.
    let is_safe = require_safe_to_fold_wal(store.path());
    match is_safe.and_then(|()| super::optimize::in_place(store, &OptimizeOptions::default(), progress)) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(Err("the rewrite was interrupted".into())),
        outcome => Ok(outcome.map_err(|error| error.to_string())),
    }
}

/// Checkpoints and truncates the WAL. The error says what prevents that.
fn empty_wal(store: &DbWriter) -> Result<(), &'static str> {
    require_safe_to_fold_wal(store.path()).map_err(|_| "damage to the store")?;
    if store.try_to_empty_wal(READER_PATIENCE).unwrap_or(false) { Ok(()) } else { Err("a reader") }
}
