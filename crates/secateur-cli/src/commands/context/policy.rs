//! The command-line flags that override the prune policy.

use secateur::{CacheKind, Policy, Strategy};

use crate::config::prune_flags::{StrategyFlag, price};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Prune settings")]
pub(super) struct PolicyFlags {
    /// How to decide that it is time [default: threshold]
    #[arg(long, value_enum, ignore_case = true)]
    policy: Option<StrategyFlag>,
    /// Prune from this prompt size on; 0 turns the prune off [default: 48000]
    #[arg(long, value_name = "N")]
    prune_tokens: Option<u64>,
    /// Summarise only longer results; the least is 200 [default: 8000]
    #[arg(long, value_name = "N")]
    min_result_chars: Option<u64>,
    /// Skip a prune that would save fewer tokens [default: 4096]
    #[arg(long, value_name = "N")]
    min_reclaim_tokens: Option<u64>,
    /// Leading messages that stay as they are [default: 3]
    #[arg(long, value_name = "N")]
    protect_first_n: Option<usize>,
    /// Trailing messages that are not summarised [default: 20]
    #[arg(long, value_name = "N")]
    protect_last_n: Option<usize>,
    /// The price of a cached prompt token, as a multiple of the input price [default: 0.1]
    #[arg(long, value_name = "PRICE", value_parser = price)]
    cache_read_price: Option<f64>,
    /// The price of any other prompt token [default: 1.25]
    #[arg(long, value_name = "PRICE", value_parser = price)]
    cache_write_price: Option<f64>,
    /// How the provider finds a cached start of the prompt [default: prefix]
    #[arg(long, value_enum, ignore_case = true, value_name = "KIND")]
    cache: Option<CacheFlag>,
    /// The model's window, less what is reserved for its output
    #[arg(long, value_name = "N")]
    context_window: Option<u64>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum CacheFlag {
    /// Any unchanged start, as at OpenAI
    Prefix,
    /// Only one that ends within 20 blocks of the prompt's end, as at Anthropic
    Breakpoint,
}

impl PolicyFlags {
    /// Returns `policy`, overridden by the flags that were given.
    pub(super) fn over(&self, mut policy: Policy) -> Policy {
        policy.strategy = match self.policy {
            Some(StrategyFlag::Threshold) => Strategy::Threshold,
            Some(StrategyFlag::Cost) => Strategy::Cost,
            None => policy.strategy,
        };
        policy.prune_tokens = self.prune_tokens.unwrap_or(policy.prune_tokens);
        policy.min_result_chars = self.min_result_chars.unwrap_or(policy.min_result_chars);
        policy.min_reclaim_tokens = self.min_reclaim_tokens.unwrap_or(policy.min_reclaim_tokens);
        policy.protect_first_n = self.protect_first_n.unwrap_or(policy.protect_first_n);
        policy.protect_last_n = self.protect_last_n.unwrap_or(policy.protect_last_n);
        policy.prices.read = self.cache_read_price.unwrap_or(policy.prices.read);
        policy.prices.write = self.cache_write_price.unwrap_or(policy.prices.write);
        policy.cache = match self.cache {
            Some(CacheFlag::Prefix) => CacheKind::Prefix,
            Some(CacheFlag::Breakpoint) => CacheKind::Breakpoint,
            None => policy.cache,
        };
        policy.context_window = self.context_window.or(policy.context_window);
        policy
    }
}
