//! Permanently deleting whole sessions, from the store and from the cold file.

pub use crate::engine::leftovers::{SessionFile, Trace, TraceKind};
pub use crate::hermes::retention::RETENTION_NOTICE_DAYS;
pub use crate::ops::delete::apply::DeleteReport;
pub use crate::ops::delete::plan::{DeletePlan, HandedOn};
