//! The prune planner: pure functions that choose which tool results to shorten. It uses no store, clock or model.

mod cost;
mod gates;
mod given;
mod passes;
mod plan;
mod policy;
mod stub;
mod transcript;

pub use gates::plan;
pub(crate) use gates::{edits_now, plan_within, tokens_after};
pub(crate) use passes::{cut, describe};
pub use plan::{Edit, PrunePlan, Skip};
pub use policy::{CacheKind, CachePrices, Policy, Strategy};
pub(crate) use stub::{SMALLEST_CUT, clip_line, describe_call, describe_result, is_stub};
pub use transcript::Transcript;
