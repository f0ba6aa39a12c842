//! The result of planning a prune.

use std::fmt;

use serde::Serialize;

use crate::message::Message;

/// Why no prune happens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Skip {
    /// [`Policy::prune_tokens`](crate::Policy::prune_tokens) is 0.
    Off,
    /// The prompt is smaller than [`Policy::prune_tokens`](crate::Policy::prune_tokens).
    BelowTrigger,
    /// The transcript has almost no messages between its protected head and tail.
    TailOnly,
    /// The transcript has not grown back to the re-arm mark, the size that the last prune set for the next one.
    NotRearmed,
    /// No result outside the protected parts is long enough.
    NothingEligible,
    /// The prune would save fewer tokens than the minimum.
    ReclaimBelowMinimum,
    /// The savings would not yet cover the cost of invalidating the prompt cache.
    NotWorthTheCache,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "the prune is off",
            Self::BelowTrigger => "the transcript is below the trigger",
            Self::TailOnly => "the transcript is no longer than its protected head and tail",
            Self::NotRearmed => "the transcript has not regrown enough since the last prune",
            Self::NothingEligible => "no unprotected tool result is long enough",
            Self::ReclaimBelowMinimum => "it would reclaim fewer tokens than the minimum",
            Self::NotWorthTheCache => "it would not yet pay for the prompt cache that it forfeits",
        })
    }
}

/// One message to replace.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Edit {
    /// Its position in the transcript.
    pub index: usize,
    /// The same message with a shorter body.
    pub replacement: Message,
}

/// What a prune would change.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[must_use = "a plan changes nothing until it is applied"]
#[non_exhaustive]
pub struct PrunePlan {
    /// In transcript order. Empty exactly when `skipped` gives a reason.
    pub edits: Vec<Edit>,
    /// Why there are no edits.
    pub skipped: Option<Skip>,
    /// The transcript's estimated size now.
    pub tokens_before: u64,
    /// Its estimated size after the edits.
    pub tokens_after: u64,
    /// The new re-arm mark, to commit with the edits: the size in tokens that the transcript must reach before the next
    /// prune.
    pub rearm_tokens: Option<u64>,
    /// Whether the prompt is still larger than [`Policy::context_window`](crate::Policy::context_window) afterwards.
    pub over_window: bool,
}
