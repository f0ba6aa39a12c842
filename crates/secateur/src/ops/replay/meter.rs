//! Estimates the prompt cost of a replay by simulating a provider's prompt cache.

use crate::prune::{Policy, Transcript};

#[derive(Debug, Default)]
pub(crate) struct PromptMeter {
    /// How many leading rows are as they were in the previous request.
    unchanged: usize,
    pub(crate) tokens_sent: u64,
    pub(crate) priced_tokens: f64,
}

impl PromptMeter {
    /// Counts one request that sends the whole transcript.
    pub(crate) fn request(&mut self, transcript: &Transcript, policy: &Policy) {
        let is_found = self.unchanged >= transcript.shortest_cached_start(policy.cache);
        let cached = if is_found { transcript.tokens_before(self.unchanged.min(transcript.rows().len())) } else { 0 };
        let tokens = transcript.tokens();
        self.tokens_sent += tokens;
        self.priced_tokens += policy.prices.read * cached as f64 + policy.prices.write * (tokens - cached) as f64;
        self.unchanged = transcript.rows().len();
    }

    pub(crate) fn changed_from(&mut self, row: usize) {
        self.unchanged = self.unchanged.min(row);
    }
}
