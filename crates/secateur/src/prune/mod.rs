//! The planner: pure functions from a transcript to the tool results to shorten. No store, clock or model.

mod cost;
mod passes;
mod plan;
mod policy;
mod stub;
mod transcript;

pub(crate) use plan::plan_within;
pub use plan::{Edit, PrunePlan, Skip, plan};
pub use policy::{CachePrices, Policy, Strategy};
pub(crate) use stub::is_stub;
pub use transcript::Transcript;
