//! Flag value types for the prune settings, shared by the `context` and `plugin` commands.

use clap::ValueEnum;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StrategyFlag {
    /// Hermes's rule: once the prompt passes --prune-tokens
    Threshold,
    /// When the saving outweighs the prompt cache that is forfeited
    Cost,
}

pub(crate) fn price(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|price| (0.0..=1000.0).contains(price)).ok_or("give a number from 0 to 1000, such as 0.1")
}
