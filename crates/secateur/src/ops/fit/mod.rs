//! Committing a fit, and reading or putting back what it folded.

mod commit;
mod folded;
mod placing;
mod unfold;

pub(crate) use commit::commit_fit;
pub(crate) use folded::NamedRows;
pub(crate) use placing::{copy_to_end, move_to_end};
use serde::Serialize;
pub(crate) use unfold::{unfold, unfold_after};

use crate::fit::FitPlan;
use crate::message::MessageId;
use crate::ops::prune::last_unchanged;
use crate::prune::Transcript;

/// What a fit did.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FitReport {
    /// The transcript's estimated size before the fit, in tokens.
    pub tokens_before: u64,
    /// Its estimated size afterwards, which is within the budget.
    pub tokens_after: u64,
    /// The number of results that became stubs or were cut.
    pub edits: u64,
    /// Whether older messages were folded into a summary.
    pub compacted: bool,
    /// How many messages were folded.
    pub folded: u64,
    /// Whether the summary has the prose that the caller gave.
    pub summarized: bool,
    /// The old and the new id of each row that had to move behind the summary.
    pub moved: Vec<(MessageId, MessageId)>,
    /// The position of the last message before the first change. Anthropic finds that unchanged start in its cache only
    /// if this message has a `cache_control` in the next request.
    pub cache_breakpoint: Option<usize>,
}

impl FitReport {
    pub(crate) fn of(plan: &FitPlan, transcript: &Transcript) -> Self {
        let fold = plan.fold.as_ref();
        let by_fold = fold.into_iter().flat_map(|fold| fold.rows.first().copied().into_iter().chain([fold.place]));
        let first_changed = by_fold.chain(plan.edits.first().map(|edit| edit.index)).min();
        Self {
            tokens_before: transcript.tokens(),
            tokens_after: plan.tokens_after,
            edits: plan.edits.len() as u64,
            compacted: fold.is_some(),
            folded: fold.map_or(0, |fold| transcript.message_positions(fold.rows.iter().copied()).len() as u64),
            summarized: fold.is_some_and(|fold| fold.has_new_prose),
            moved: Vec::new(),
            cache_breakpoint: last_unchanged(transcript.message_positions(first_changed.into_iter()).first()),
        }
    }
}
