//! What a tidy did, step by step.

use std::path::PathBuf;

use serde::Serialize;

use crate::error::{Error, Failure};

/// What [`tidy`](crate::maintain::tidy) did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TidyReport {
    /// The store's file and its WAL, before.
    pub bytes_before: u64,
    /// The same, after.
    pub bytes_after: u64,
    /// Whether the steps were only planned.
    pub dry_run: bool,
    /// The steps, in order. Those after a failure that ends the run are missing.
    pub steps: Vec<Step>,
    /// Why each failed step did.
    pub failures: Vec<Failure>,
}

/// One step of a tidy.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// Which step it is.
    pub name: StepName,
    /// How it ended.
    pub outcome: StepOutcome,
    /// The rows that it removed as copies, or froze.
    pub rows: u64,
    /// The size of the backup, or of the space that was returned.
    pub bytes: u64,
    /// The sessions that it froze.
    pub sessions: Vec<String>,
    /// The new backup.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub written: Option<PathBuf>,
    /// The old backups or undo files that it removed.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub removed: Vec<PathBuf>,
    /// What it left undone, and why.
    pub warnings: Vec<String>,
}

/// The steps of a tidy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepName {
    /// Make a backup, and remove older ones.
    Backup,
    /// Remove the copies of messages.
    Dedupe,
    /// Move old sessions to the cold file.
    Freeze,
    /// Return free pages to the disk.
    Shrink,
    /// Remove the undo files of earlier runs.
    ClearUndoFiles,
}

impl StepName {
    pub(super) const ALL: [Self; 5] = [Self::Backup, Self::Dedupe, Self::Freeze, Self::Shrink, Self::ClearUndoFiles];
}

/// How a step ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepOutcome {
    /// The options do not ask for it.
    NotAsked,
    /// It found nothing to do.
    NothingToDo,
    /// It did its work, or would in a dry run.
    Done,
    /// It cannot run beside the process that has the store open. Its warnings say why.
    LeftOut,
    /// It failed.
    Failed,
}

impl Step {
    pub(super) fn named(name: StepName) -> Self {
        let (sessions, removed, warnings) = Default::default();
        Self { name, outcome: StepOutcome::NothingToDo, rows: 0, bytes: 0, sessions, written: None, removed, warnings }
    }

    pub(super) fn ended(self, error: Option<&Error>) -> Self {
        let has_worked =
            self.rows + self.bytes > 0 || self.sessions.len() + self.removed.len() > 0 || self.written.is_some();
        let outcome = match self.outcome {
            _ if error.is_some() => StepOutcome::Failed,
            StepOutcome::NothingToDo if has_worked => StepOutcome::Done,
            outcome => outcome,
        };
        Self { outcome, ..self }
    }
}
