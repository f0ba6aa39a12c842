//! The files that belong to a session, and the places where its text may remain after it is deleted.

use std::path::PathBuf;

use serde::Serialize;

/// A transcript or a request dump in Hermes's `sessions` folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SessionFile {
    /// The session that it belongs to.
    pub session_id: String,
    /// The file.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub path: PathBuf,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Belongings {
    /// The ids under which the sessions' rows were stored.
    pub(crate) stored_ids: Vec<String>,
    pub(crate) files: Vec<SessionFile>,
    /// The undo files that have rows of the sessions.
    pub(crate) undo_files: Vec<PathBuf>,
}

/// The outcome of cleaning up after a deletion.
#[derive(Debug, Default)]
pub(crate) struct Leftovers {
    pub(crate) removed_files: Vec<PathBuf>,
    pub(crate) traces: Vec<Trace>,
}

/// A place where the text of a deleted session may still be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// What sort of place it is.
    pub kind: TraceKind,
    /// The file or folder.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub path: PathBuf,
    /// One line that says what remains there, and for how long.
    pub message: String,
}

/// What sort of place a [`Trace`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TraceKind {
    /// The search indexes keep the words until they are merged, and pages that Hermes freed earlier keep their text.
    SearchIndexes,
    /// The write-ahead log, and the old pages of the store that a checkpoint has not overwritten yet.
    Wal,
    /// An undo file with rows of the session.
    UndoFile,
    /// A backup or rescue copy beside the store. We never change those.
    Backup,
    /// Current Hermes keeps the last reply to each request, and removes the session's attachments itself.
    Ledger,
    /// A PostgreSQL server's dead rows, WAL, replicas and backups.
    Server,
    /// The folder to which Hermes moves long tool results. It removes them itself.
    SpilledFiles,
}

impl TraceKind {
    /// Whether [`DeletePlan::erase`](crate::deletion::DeletePlan::erase) clears traces of this kind.
    pub fn is_erasable(self) -> bool {
        matches!(self, Self::SearchIndexes | Self::Wal | Self::UndoFile)
    }
}
