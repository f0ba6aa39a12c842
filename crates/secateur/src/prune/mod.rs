//! The prune planner: pure functions that choose which tool results to shorten. It uses no store, clock or model.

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
pub(crate) use stub::{describe_call, describe_result, is_stub};
pub use transcript::Transcript;
