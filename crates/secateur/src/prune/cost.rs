//! The cost strategy: prune when keeping the old results has cost as much as removing them would.
//!
//! Keeping a result costs the cache's read price on every request (the *rent*). Pruning it has a one-off *price*, since
//! everything after it must be written to the cache again, and with breakpoints all before it too. The number of future
//! requests is unknown, so this is the ski rental problem: prune once the rent paid so far equals the price. The rule
//! has no constant fitted to any data.

use std::collections::BTreeSet;

use super::passes::{self, InUse};
use super::plan::{Edit, Skip};
use super::policy::Policy;
use super::transcript::Transcript;

/// The token count of a message with a full-length stub. It lets us estimate savings without building the stubs.
const STUB_TOKENS: u64 = 60;

pub(super) fn edits(transcript: &Transcript, policy: &Policy, editable_end: usize) -> Result<Vec<Edit>, Skip> {
    let messages = transcript.rows();
    let cached_end = transcript.unseen_start();
    let head_len = transcript.head_len(policy);
    let tail_start = messages.len().saturating_sub(policy.protect_last_n).min(cached_end).min(editable_end);
    if tail_start <= head_len {
        return Err(Skip::TailOnly);
    }
    let in_use = InUse::new(transcript, tail_start);
    let saving = |at: usize| transcript.tokens_in(at..at + 1).saturating_sub(STUB_TOKENS);
    let bulky = transcript.bulky.range(head_len..tail_start).map(|(at, _)| at);
    let eligible: BTreeSet<usize> = bulky
        .chain(transcript.with_images.range(head_len..tail_start))
        .copied()
        .filter(|&at| saving(at) > 0 && !in_use.includes(at))
        .collect();
    if eligible.is_empty() {
        return Err(Skip::NothingEligible);
    }

    let (read, write) = (policy.prices.read, policy.prices.write);
    let (mut cached, mut saved, mut rent, mut end) = (0.0, 0.0, 0.0, cached_end);
    let shortest_cached_start = transcript.shortest_cached_start(policy.cache);
    let mut best: Option<(f64, usize)> = None;
    for &at in eligible.iter().rev() {
        cached += transcript.tokens_in(at..end) as f64;
        saved += saving(at) as f64;
        rent += read * saving(at) as f64 * transcript.turns_after(at.saturating_add(policy.protect_last_n)) as f64;
        end = at;
        let lost_start = if at < shortest_cached_start { transcript.tokens_before(at) as f64 } else { 0.0 };
        let price = write * (cached + lost_start - saved) - read * (cached + lost_start);
        let margin = rent - price;
        if margin >= best.map_or(0.0, |(margin, _)| margin) {
            best = Some((margin, at));
        }
    }
    let (_, first) = best.ok_or(Skip::NotWorthTheCache)?;
    let edit = |&index: &usize| {
        let body = match transcript.bulky.contains_key(&index) {
            true => passes::summary(transcript, index, None),
            false => passes::without_images(&messages[index]),
        };
        Edit { index, replacement: messages[index].with_body(body) }
    };
    Ok(eligible.range(first..).map(edit).collect())
}
