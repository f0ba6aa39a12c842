//! The planner's entry point, and the checks that decide whether to prune at all.

use super::plan::{Edit, PrunePlan, Skip};
use super::policy::{Policy, Strategy};
use super::transcript::Transcript;
use super::{cost, passes};

/// Chooses the tool results to shorten. Equal inputs give equal plans.
///
/// `current_tokens` is the size of the whole prompt as the caller knows it. With `None`, the check against
/// [`Policy::prune_tokens`] is skipped.
pub fn plan(transcript: &Transcript, policy: &Policy, current_tokens: Option<u64>) -> PrunePlan {
    transcript.for_messages(plan_within(transcript, policy, current_tokens, transcript.rows().len()))
}

/// As [`plan`], but with edits of rows, and leaving the rows from position `end` on alone.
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
    let prompt_after = current_tokens.unwrap_or(before).saturating_sub(before.saturating_sub(after));
    let over_window = policy.context_window.is_some_and(|window| prompt_after > window);
    PrunePlan { edits, skipped, tokens_before: before, tokens_after: after, rearm_tokens, over_window }
}

/// The edits that the policy would make if it were time to prune.
pub(crate) fn edits_now(transcript: &Transcript, policy: &Policy) -> Vec<Edit> {
    match policy.strategy {
        Strategy::Threshold if policy.prune_tokens == 0 => Vec::new(),
        Strategy::Threshold => passes::edits(transcript, policy),
        Strategy::Cost => passes::edits(transcript, &policy.clone().with_min_result_chars(1)),
    }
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
    stop_if(transcript.rows().len() <= protected.saturating_add(1), Skip::TailOnly)?;
    let about_to_compact = current_tokens.zip(policy.compacts_at()).is_some_and(|(tokens, limit)| tokens >= limit);
    stop_if(transcript.tokens() < transcript.rearm_tokens() && !about_to_compact, Skip::NotRearmed)?;
    let mut edits = passes::edits(transcript, policy);
    edits.retain(|edit| edit.index < end);
    stop_if(edits.is_empty(), Skip::NothingEligible)?;
    let reclaimed = transcript.tokens().saturating_sub(tokens_after(transcript, &edits));
    stop_if(reclaimed < policy.min_reclaim_tokens, Skip::ReclaimBelowMinimum)?;
    Ok(edits)
}

pub(crate) fn tokens_after(transcript: &Transcript, edits: &[Edit]) -> u64 {
    edits.iter().fold(transcript.tokens(), |total, edit| {
        total + edit.replacement.tokens() - transcript.tokens_in(edit.index..edit.index + 1)
    })
}
