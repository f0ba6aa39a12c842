//! Making a store smaller without losing a message.

mod dedupe;
mod optimize;
mod storage;
mod undo;

pub use dedupe::{Copies, DedupeOptions, DedupePlan, DedupeReport, SessionCopies, Tally, dedupe, plan_dedupe};
pub(crate) use optimize::in_place as optimize_in_place;
pub use optimize::{OptimizeOptions, OptimizeReport, optimize};
pub use storage::{needs_storage_upgrade, optimize_storage};
pub use undo::{UndoReport, Unrestored, undo};
