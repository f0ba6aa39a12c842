//! What a recovery found, and what it could not save.

use std::path::PathBuf;

use serde::Serialize;

use crate::engine::check::Finding;

/// What [`recover`](crate::maintain::recover) got back.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RecoverReport {
    /// The new store. `None` if the source was only inspected.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub output: Option<PathBuf>,
    /// The copy of the source's cold file, if it has one.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub cold_file: Option<PathBuf>,
    /// Every session of the new store, and how it came back.
    pub sessions: Vec<RecoveredSession>,
    /// The rows of `messages` in the new store.
    pub rows: u64,
    /// What is known to be lost.
    pub lost: Losses,
    /// Rows that were left out because they seem deleted, or pieced together from two rows.
    pub doubtful_rows: u64,
    /// Messages that got a new id, because two writers had given theirs to two messages.
    pub renumbered_rows: u64,
    /// What a check of the new store's values and sessions finds.
    pub findings: Vec<Finding>,
    /// What else the owner should know, such as whether the WAL was used.
    pub notes: Vec<String>,
}

/// What a recovery could not get back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Losses {
    /// The rows of `messages` that are lost and have no known copy.
    pub rows: u64,
    /// The ids on lost pages that no index lists. Each was that of a lost row, or of one deleted earlier.
    pub unaccounted_ids: u64,
    /// The ids of the holed sessions.
    pub sessions: Vec<String>,
    /// The other tables that may lack rows.
    pub tables: Vec<String>,
}

impl Losses {
    /// Whether nothing is known to be lost.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// How one session came back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RecoveredSession {
    /// Its id.
    pub id: String,
    /// The verdict.
    pub state: SessionState,
    /// Its rows that are known to be lost, with those that have a surviving copy.
    pub lost_rows: u64,
    /// The messages that its live transcript lacks.
    pub missing_messages: u64,
    /// The ids of the calls in its live transcript that have no result. Empty for an exact session.
    pub unanswered_calls: Vec<String>,
    /// Its row in `sessions` is lost, so it has a placeholder with the source `recovered`.
    pub lost_own_row: bool,
    /// Its system prompt is lost.
    pub lost_prompt: bool,
    /// Its row in `sessions` was on a page that the table no longer leads to.
    pub is_off_tree: bool,
}

/// How much of a session came back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SessionState {
    /// No row of it is known to be lost or changed.
    #[default]
    Exact,
    /// Some rows were lost or out of date, but copies have made up for them.
    Rebuilt,
    /// Something of it is lost.
    Holed,
}
