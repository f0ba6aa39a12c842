//! Estimates the prompt cost of a replay by simulating a provider's prompt cache.

use crate::prune::{CachePrices, Transcript};

#[derive(Debug, Default)]
pub(crate) struct PromptMeter {
    /// How many leading messages the provider has cached. `cached_tokens` is their size.
    cached_len: usize,
    cached_tokens: u64,
    pub(crate) tokens_sent: u64,
    pub(crate) priced_tokens: f64,
}

impl PromptMeter {
    /// Counts one request that sends the whole transcript.
    pub(crate) fn request(&mut self, transcript: &Transcript, prices: CachePrices) {
        let (tokens, cached) = (transcript.tokens(), self.cached_tokens);
        self.tokens_sent += tokens;
        self.priced_tokens += prices.read * cached as f64 + prices.write * tokens.saturating_sub(cached) as f64;
        (self.cached_len, self.cached_tokens) = (transcript.messages().len(), tokens);
    }

    /// Invalidates the cache from position `first`, the first message that a prune edited.
    pub(crate) fn edited(&mut self, transcript: &Transcript, first: usize) {
        if first < self.cached_len {
            (self.cached_len, self.cached_tokens) = (first, transcript.tokens_before(first));
        }
    }
}
