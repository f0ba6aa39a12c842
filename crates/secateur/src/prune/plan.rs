//! The gates that decide whether a prune happens, and the plan that results.

use std::fmt;

use serde::Serialize;

use super::policy::{Policy, Strategy};
use super::transcript::Transcript;
use super::{cost, passes};
use crate::message::Message;

/// Why no prune happens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Skip {
    /// The trigger is 0.
    Off,
    /// The prompt is smaller than the trigger.
    BelowTrigger,
    /// The protected head and tail are nearly all there is.
    TailOnly,
    /// The transcript has not regrown to the mark that the last prune set.
    NotRearmed,
    /// No result outside the protected parts is long enough.
    NothingEligible,
    /// The prune would save fewer tokens than the minimum.
    ReclaimBelowMinimum,
    /// The prune would not yet pay for the prompt cache that it forfeits.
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
    /// The re-arm mark to commit with the edits.
    pub rearm_tokens: Option<u64>,
}

/// Chooses the tool results to shorten. Equal inputs give equal plans.
///
/// `current_tokens` is the size of the whole prompt as the host knows it. `None` passes the trigger.
pub fn plan(transcript: &Transcript, policy: &Policy, current_tokens: Option<u64>) -> PrunePlan {
    plan_within(transcript, policy, current_tokens, transcript.messages().len())
}

/// As [`plan`], leaving the messages from position `end` on alone.
pub(crate) fn plan_within(
    transcript: &Transcript,
    policy: &Policy,
    current_tokens: Option<u64>,
    end: usize,
) -> PrunePlan {
    let before = transcript.tokens();
    let planned = match policy.strategy {
        Strategy::Threshold => by_threshold(transcript, policy, current_tokens, end),
        Strategy::Cost => cost::edits(transcript, policy, end),
    };
    let skipped = planned.as_ref().err().copied();
    let edits = planned.unwrap_or_default();
    let after = tokens_after(transcript, &edits);
    let regrowth = before.saturating_sub(after).max(policy.prune_tokens).max(policy.min_reclaim_tokens);
    let sets_mark = skipped.is_none() && policy.strategy == Strategy::Threshold;
    let rearm_tokens = sets_mark.then(|| after.saturating_add(regrowth));
    PrunePlan { edits, skipped, tokens_before: before, tokens_after: after, rearm_tokens }
}

fn by_threshold(
    transcript: &Transcript,
    policy: &Policy,
    current_tokens: Option<u64>,
    end: usize,
) -> Result<Vec<Edit>, Skip> {
    let stop_if = |stops: bool, reason: Skip| if stops { Err(reason) } else { Ok(()) };
    stop_if(policy.prune_tokens == 0, Skip::Off)?;
    stop_if(current_tokens.is_some_and(|tokens| tokens < policy.prune_tokens), Skip::BelowTrigger)?;
    let protected = transcript.head_len(policy).saturating_add(policy.protect_last_n);
    stop_if(transcript.messages().len() <= protected.saturating_add(1), Skip::TailOnly)?;
    let about_to_compact = current_tokens.zip(policy.compacts_at()).is_some_and(|(tokens, limit)| tokens >= limit);
    stop_if(transcript.tokens() < transcript.rearm_tokens() && !about_to_compact, Skip::NotRearmed)?;
    let mut edits = passes::edits(transcript, policy);
    edits.retain(|edit| edit.index < end);
    stop_if(edits.is_empty(), Skip::NothingEligible)?;
    let reclaimed = transcript.tokens().saturating_sub(tokens_after(transcript, &edits));
    stop_if(reclaimed < policy.min_reclaim_tokens, Skip::ReclaimBelowMinimum)?;
    Ok(edits)
}

fn tokens_after(transcript: &Transcript, edits: &[Edit]) -> u64 {
    edits.iter().fold(transcript.tokens(), |total, edit| {
        total + edit.replacement.tokens() - transcript.tokens_in(edit.index..edit.index + 1)
    })
}
