//! The planner: pure functions from a transcript to the tool results to shorten. No store, clock or model.

mod cost;
mod gates;
mod passes;
mod plan;
mod policy;
mod stub;
mod transcript;

pub use gates::plan;
pub(crate) use gates::plan_within;
pub use plan::{Edit, PrunePlan, Skip};
pub use policy::{CachePrices, Policy, Strategy};
pub(crate) use stub::is_stub;
pub use transcript::Transcript;
