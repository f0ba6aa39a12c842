//! Moving sessions out of a store and back: cold storage, export, import and backup.

mod backup;
pub(crate) mod cold;
pub(crate) mod cold_record;
pub(crate) mod directory;
mod export;
mod freeze;
mod frozen;
mod import;
pub(crate) mod ledger;
mod notes;
pub(crate) mod originals;
mod place;
pub(crate) mod removal;
mod restore;
mod shape;
mod spilled;
mod steps;
pub(crate) mod tables;
mod target;
mod thaw;
mod view;

use serde::Serialize;

use crate::catalog::Filter;
use crate::error::{Error, ErrorKind};
pub use backup::BackupReport;
pub use cold::FrozenSession;
pub use export::{ExportFormat, ExportOptions, ExportPlan, ExportReport};
pub use freeze::{FreezeOptions, FreezePlan, FreezeReport, Staying, freeze};
pub use frozen::Located;
pub use import::{Format as ImportFormat, ImportOptions, ImportReport, ImportedFile, import, import_with};
pub use thaw::{ThawPlan, ThawReport};

/// The sessions that a transfer is about.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Selection {
    /// Every one.
    All,
    /// These, each named by its id or a unique start of it.
    Ids(Vec<String>),
    /// Those that the filter takes.
    Matching(Box<Filter>),
}

/// A part of the work that failed while the rest went on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The session, if it concerns one whose id is known.
    pub session_id: Option<String>,
    /// The class of the failure.
    pub kind: ErrorKind,
    /// What failed, and where.
    pub error: String,
    /// What to do next.
    pub hint: Option<String>,
}

impl Failure {
    pub(crate) fn general(error: &Error) -> Self {
        Self { session_id: None, kind: error.kind(), error: error.to_string(), hint: error.hint().map(str::to_owned) }
    }

    fn of(session_id: &str, error: &Error) -> Self {
        Self { session_id: Some(session_id.to_owned()), ..Self::general(error) }
    }

    fn in_file(cold: &cold::ColdFile) -> Option<Self> {
        cold.damage().map(|damage| Self::general(&cold::damaged(damage)))
    }
}
