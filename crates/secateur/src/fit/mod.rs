//! The planner of `fit`: pure functions that bring a transcript within a budget. It uses no store, clock or model.
//!
//! A compaction *folds* the older rows into a summary. It keeps the *head* (the system prompt), the *tail* (the newest
//! rows), and the *pinned* rows between them: the user's latest request and the todo list.

mod cuts;
mod layout;
mod names;
mod plan;
mod record;
mod render;
mod request;
mod sections;
mod summary;

pub(crate) use plan::{FitPlan, Fold, plan};
pub(crate) use record::{Fate, FoldRecord, RowKey};
pub(crate) use render::render;
pub use request::SummaryRequest;
pub(crate) use sections::{index_in, is_ours, prose_in};
use serde::Deserialize;

use crate::message::MessageId;
use crate::prune::Policy;
use crate::setters::setters;

/// The size that [`Session::fit`](crate::Session::fit) must reach, and what it may use on the way.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Fit {
    /// The most tokens that the live transcript may have, by [our estimate](crate::Message::tokens). Leave room in the
    /// model's window for the answer, the tools, a prompt outside the transcript, and the error of the estimate.
    pub budget: u64,
    /// Which results may become stubs. Its trigger and its minimum saving do not apply.
    pub policy: Policy,
    /// Replaces the system prompt if, and only if, this fit compacts. The prompt cache is lost then anyway.
    pub system_prompt: Option<String>,
    /// A model's answer to a [`SummaryRequest`].
    pub prose: Option<Prose>,
}

setters!(Fit {
    with_policy => policy: Policy,
    with_system_prompt => system_prompt: some_into String,
    with_prose => prose: some Prose,
});

impl Fit {
    /// With the default policy and no model.
    pub fn new(budget: u64) -> Self {
        Self { budget, policy: Policy::default(), system_prompt: None, prose: None }
    }
}

/// What a model wrote for a summary. [`SummaryRequest::answer`] makes one.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Prose {
    /// It replaces the prose of the earlier summary.
    pub text: String,
    /// The last message that it describes. If that is no longer live, the prose is out of date and is left out.
    pub through: MessageId,
}
