//! Deleting whole sessions for good, from the store and from the cold file.

mod frozen;
mod plan;
mod remove;

pub use plan::DeletePlan;
pub use remove::DeleteReport;
