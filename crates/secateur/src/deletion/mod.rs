//! Deleting whole sessions for good, from the store and from the cold file.

mod erase;
mod files;
mod plan;
mod remove;

pub use erase::{Trace, TraceKind};
pub use files::SessionFile;
pub use plan::{DeletePlan, HandedOn};
pub use remove::DeleteReport;
