//! The settings of a prune.

use serde::{Deserialize, Serialize};

use crate::message::handle::STUB_CHARS;
use crate::setters::setters;

const DEFAULT_MIN_RESULT_CHARS: u64 = 8000;

/// How to decide when to prune.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// Hermes's rule: prune once the prompt passes a trigger and enough can be reclaimed.
    #[default]
    Threshold,
    /// Prune when the savings outweigh the cost of invalidating the prompt cache, starting at the message where the net
    /// gain is largest.
    Cost,
}

/// How a provider finds the unchanged start of a prompt in its cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CacheKind {
    /// It finds any unchanged start, as OpenAI does. So does Anthropic, if you mark the message that a report names as
    /// its `cache_breakpoint`.
    #[default]
    Prefix,
    /// It finds only a start that ends within 20 blocks of the prompt's end, as Anthropic does with one breakpoint
    /// there.
    Breakpoint,
}

/// What a provider charges for a prompt token, as a multiple of its plain input price.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CachePrices {
    /// A token in the leading messages that are unchanged since the previous request.
    pub read: f64,
    /// Any other token.
    pub write: f64,
}

setters!(CachePrices {
    with_read => read: f64,
    with_write => write: f64,
});

impl CachePrices {
    /// For a provider with no cache, give 1 for both.
    pub fn new(read: f64, write: f64) -> Self {
        Self { read, write }
    }
}

impl Default for CachePrices {
    fn default() -> Self {
        Self::new(0.1, 1.25)
    }
}

/// When to prune and what to protect. The defaults are Hermes's, but with pruning on, at its recommended trigger.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// How to decide when to prune. [`Strategy::Cost`] ignores the next three settings and the re-arm mark.
    pub strategy: Strategy,
    /// `proactive_prune_tokens`: the prompt size from which to prune. 0 turns the prune off.
    pub prune_tokens: u64,
    /// `proactive_prune_min_result_chars`: only longer results are summarised. 0 means 8000; the minimum is 200.
    pub min_result_chars: u64,
    /// `proactive_prune_min_reclaim_tokens`: skip a prune that saves less, as it would invalidate the prompt cache.
    pub min_reclaim_tokens: u64,
    /// Leading messages that stay as they are, after any system message, until the session is compacted.
    pub protect_first_n: usize,
    /// Trailing messages that are not summarised.
    pub protect_last_n: usize,
    /// The model's window, less what is reserved for its output.
    pub context_window: Option<u64>,
    /// The prompt size at which the host compacts; from there on the re-arm mark is ignored.
    /// By default it follows from `context_window` as in Hermes.
    pub compaction_threshold: Option<u64>,
    /// The prices that [`Strategy::Cost`] uses.
    pub prices: CachePrices,
    /// The kind of cache that those prices apply to.
    pub cache: CacheKind,
}

setters!(Policy {
    with_strategy => strategy: Strategy,
    with_prune_tokens => prune_tokens: u64,
    with_min_result_chars => min_result_chars: u64,
    with_min_reclaim_tokens => min_reclaim_tokens: u64,
    with_protect_first_n => protect_first_n: usize,
    with_protect_last_n => protect_last_n: usize,
    with_context_window => context_window: some u64,
    with_compaction_threshold => compaction_threshold: some u64,
    with_prices => prices: CachePrices,
    with_cache => cache: CacheKind,
});

impl Default for Policy {
    fn default() -> Self {
        Self {
            strategy: Strategy::Threshold,
            prune_tokens: 48_000,
            min_result_chars: DEFAULT_MIN_RESULT_CHARS,
            min_reclaim_tokens: 4096,
            protect_first_n: 3,
            protect_last_n: 20,
            context_window: None,
            compaction_threshold: None,
            prices: CachePrices::default(),
            cache: CacheKind::Prefix,
        }
    }
}

impl Policy {
    pub(super) fn size_floor(&self) -> u64 {
        match self.min_result_chars {
            0 => DEFAULT_MIN_RESULT_CHARS,
            chars => chars.max(STUB_CHARS as u64),
        }
    }

    pub(super) fn compacts_at(&self) -> Option<u64> {
        self.compaction_threshold.or(self.context_window.map(|window| {
            let share = |ratio: f64| (window as f64 * ratio) as u64;
            share(if window < 512_000 { 0.75 } else { 0.5 }).max(share(0.85).min(64_000))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_compaction_threshold_follows_the_window_as_in_hermes() {
        let vectors = [(32_000, 27_200), (64_000, 54_400), (128_000, 96_000), (200_000, 150_000), (1_000_000, 500_000)];
        for (window, threshold) in vectors {
            assert_eq!(Policy { context_window: Some(window), ..Policy::default() }.compacts_at(), Some(threshold));
        }
    }
}
