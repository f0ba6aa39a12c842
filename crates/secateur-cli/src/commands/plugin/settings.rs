//! The plugin's keys in Hermes's config, and the edits that switch it on and off.

use anyhow::Result;
use clap::ValueEnum;
use secateur::Policy;
use serde_json::Value;

use crate::config::keys::{HERMES_TRIGGER, OWN_TRIGGER};
use crate::config::prune_flags::{StrategyFlag, price};
use crate::config::{Config, PLUGIN};

pub(super) const ENGINE: &str = "context.engine";
pub(super) const ENABLED: &str = "plugins.enabled";
pub(super) const DISABLED: &str = "plugins.disabled";
pub(super) const POLICY: &str = "plugins.entries.secateur.settings.policy";
pub(super) const READ_PRICE: &str = "plugins.entries.secateur.settings.cache_read_price";
pub(super) const WRITE_PRICE: &str = "plugins.entries.secateur.settings.cache_write_price";
/// A flag set by the first release of `plugin enable`, which turned on Hermes's own prune. It tells us to turn that off
/// again.
const TURNED_PRUNE_ON: &str = "plugins.entries.secateur.settings.turned_prune_on";
/// The values of `context.engine` that select Hermes's built-in engine.
const BUILT_IN_ENGINES: [&str; 3] = ["", "compressor", "default"];

#[derive(Debug, clap::Args)]
pub(super) struct SettingFlags {
    /// Prune from this prompt size on [default: the config's, or 48000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    prune_tokens: Option<u32>,
    /// How to decide that it is time [default: the config's, or threshold]
    #[arg(long, value_enum, ignore_case = true)]
    policy: Option<StrategyFlag>,
    /// For the cost policy: the price of a cached prompt token, as a multiple of the input price [default: 0.1]
    #[arg(long, value_name = "PRICE", value_parser = price)]
    cache_read_price: Option<f64>,
    /// For the cost policy: the price of any other prompt token [default: 1.25]
    #[arg(long, value_name = "PRICE", value_parser = price)]
    cache_write_price: Option<f64>,
}

pub(super) fn switch_on(config: &mut Config, flags: &SettingFlags) -> Result<()> {
    config.set_listed(ENABLED, PLUGIN, true)?;
    if config.lists_our_plugin(DISABLED) {
        config.set_listed(DISABLED, PLUGIN, false)?;
    }
    config.set(ENGINE, &PLUGIN.into())?;
    let settings = [
        (POLICY, serde_json::to_value(flags.policy)?),
        (READ_PRICE, flags.cache_read_price.into()),
        (WRITE_PRICE, flags.cache_write_price.into()),
    ];
    settings.iter().filter(|(_, value)| !value.is_null()).try_for_each(|(key, value)| config.set(key, value))?;

    let configured = [OWN_TRIGGER, HERMES_TRIGGER].into_iter().find_map(|key| trigger(config, key));
    let default = (policy(config) != Some(StrategyFlag::Cost)).then(|| Policy::default().prune_tokens);
    // Keep an existing plugin trigger as written, since it may be a `${...}` variable.
    if (flags.prune_tokens.is_some() || trigger(config, OWN_TRIGGER).is_none())
        && let Some(tokens) = flags.prune_tokens.map(u64::from).or(configured).or(default)
    {
        config.set(OWN_TRIGGER, &tokens.into())?;
    }
    turn_off_what_we_turned_on(config)
}

pub(super) fn switch_off(config: &mut Config) -> Result<()> {
    if config.effective(ENGINE) == PLUGIN {
        config.unset(ENGINE)?;
    }
    if config.lists_our_plugin(ENABLED) {
        config.set_listed(ENABLED, PLUGIN, false)?;
    }
    config.unset(OWN_TRIGGER)?;
    turn_off_what_we_turned_on(config)
}

fn turn_off_what_we_turned_on(config: &mut Config) -> Result<()> {
    if we_turned_prune_on(config) {
        config.unset(HERMES_TRIGGER)?;
        config.unset(TURNED_PRUNE_ON)?;
    }
    Ok(())
}

pub(super) fn we_turned_prune_on(config: &Config) -> bool {
    config.stored(TURNED_PRUNE_ON) == Some(&Value::Bool(true))
}

/// The value of `OWN_TRIGGER` or `HERMES_TRIGGER`; `None` if it is unset or 0.
pub(super) fn trigger(config: &Config, key: &str) -> Option<u64> {
    config.effective(key).as_u64().filter(|&tokens| tokens > 0)
}

/// The context engine in use, if it is neither Hermes's own nor ours.
pub(super) fn other_engine(config: &Config) -> Option<String> {
    let engine = config.effective(ENGINE);
    engine.as_str().filter(|engine| *engine != PLUGIN && !BUILT_IN_ENGINES.contains(engine)).map(str::to_owned)
}

/// The configured prune strategy; `None` if the name is not a valid one.
pub(super) fn policy(config: &Config) -> Option<StrategyFlag> {
    text_of(config, POLICY).map_or(Some(StrategyFlag::Threshold), |name| StrategyFlag::from_str(&name, true).ok())
}

/// A scalar as lower-case text, whether or not it was quoted.
pub(super) fn text_of(config: &Config, key: &str) -> Option<String> {
    let value = config.expanded(key).filter(|value| !value.is_null())?;
    Some(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase()))
}
