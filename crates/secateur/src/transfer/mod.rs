//! Moving sessions out of a store and back: export, import, cold storage and backup.

pub(crate) mod export;
mod freezing;
pub(crate) mod import;
mod redact;
pub(crate) mod transcript;
mod values;

pub use export::plan::{ExportFormat, ExportOptions, ExportPlan};
pub use export::writer::ExportReport;
pub use freezing::freeze;
pub use import::{Format as ImportFormat, ImportOptions, ImportReport, ImportedFile, import, import_with};
pub use redact::Redaction;

pub use crate::engine::sqlite::cold::FrozenSession;
pub use crate::engine::sqlite::maintain::backup::BackupReport;
pub use crate::engine::sqlite::maintain::freeze::{FreezeOptions, FreezePlan, FreezeReport, Staying};
pub use crate::engine::sqlite::maintain::thaw::{ThawPlan, ThawReport};
pub use crate::error::Failure;
pub use crate::hermes::filter::Selection;
pub use crate::ops::list::Located;
