//! `secateur plugin`: switching our context engine on and off in Hermes's config.

mod python;
mod status;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use secateur::Policy;
use serde_json::Value;

use crate::commands::Global;
use crate::config::Config;
use crate::config::prune_flags::{StrategyFlag, price};
use crate::failure::failed;
use crate::ui;
use python::Probe;
use status::Status;

const NAME: &str = crate::config::PLUGIN;
const ENGINE: &str = "context.engine";
const ENABLED: &str = "plugins.enabled";
const DISABLED: &str = "plugins.disabled";
const TRIGGER: &str = "compression.proactive_prune_tokens";
const POLICY: &str = "plugins.entries.secateur.settings.policy";
const READ_PRICE: &str = "plugins.entries.secateur.settings.cache_read_price";
const WRITE_PRICE: &str = "plugins.entries.secateur.settings.cache_write_price";
/// Set while the prune is on only because of `enable`. Left on without us, it would copy the transcript.
const TURNED_PRUNE_ON: &str = "plugins.entries.secateur.settings.turned_prune_on";

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Make our engine Hermes's own, and turn the prune on if it is off
    ///
    /// It changes nothing if another context engine is in use, or if Hermes would not load the plugin.
    #[command(after_help = "Example:\n  secateur plugin enable --prune-tokens 48000")]
    Enable(EnableArgs),
    /// Go back to Hermes's built-in engine
    ///
    /// The prune goes off again if `enable` turned it on. Stubs stay, and `secateur context recall` still reads them.
    #[command(after_help = "Example:\n  secateur plugin disable")]
    Disable,
    /// Say whether the plugin will run, and if not, why
    #[command(after_help = "Example:\n  secateur plugin status --python ~/.hermes/hermes-agent/venv/bin/python")]
    Status(PythonFlag),
}

#[derive(Debug, clap::Args)]
pub(crate) struct PythonFlag {
    /// Hermes's own Python [default: that of the `hermes` command]
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct EnableArgs {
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
    /// Replace another context engine, and go ahead although the plugin would not load yet
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    python: PythonFlag,
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mut config = Config::load(global)?;
        let status = match self {
            Self::Enable(args) => args.enable(&mut config)?,
            Self::Disable => {
                return global.ui().print(&disable(&mut config)?, |out| writeln!(out, "The plugin is disabled."));
            }
            Self::Status(flag) => Status::of(&config, Some(&Probe::run(flag.python, config.path())?)),
        };
        global.ui().print(&status, |out| status.write(out))
    }
}

impl EnableArgs {
    fn enable(self, config: &mut Config) -> Result<Status> {
        let other = status::other_engine(config);
        if let Some(engine) = other.as_ref().filter(|_| !self.force) {
            let message = format!("Hermes uses the context engine {engine:?}, and runs only one; nothing was changed");
            return Err(failed(message, "add --force to replace it"));
        }
        self.edit(config)?;
        let probe = Probe::run(self.python.python, config.path())?;
        let status = Status::of(config, Some(&probe));
        // Turning the prune on for a plugin that does not load would start the very growth that it is there to stop.
        if let Some(problem) = status.certain_problem().filter(|_| !self.force) {
            let message = format!("the plugin would not run: {}; nothing was changed", problem.what);
            return Err(failed(message, format!("{}, or add --force to enable it all the same", problem.fix)));
        }
        config.save()?;
        if let Some(engine) = other {
            ui::warn(format_args!(
                "take the plugin of {engine:?} out of {ENABLED}, or it may load first and shut ours out"
            ));
        }
        ui::note("a Hermes that is running takes this up when it is restarted");
        Ok(status)
    }

    fn edit(&self, config: &mut Config) -> Result<()> {
        config.set_listed(ENABLED, NAME, true)?;
        if status::lists_us(config, DISABLED) {
            config.set_listed(DISABLED, NAME, false)?;
        }
        config.set(ENGINE, &NAME.into())?;
        let settings = [
            (POLICY, serde_json::to_value(self.policy)?),
            (READ_PRICE, self.cache_read_price.into()),
            (WRITE_PRICE, self.cache_write_price.into()),
        ];
        settings.iter().filter(|(_, value)| !value.is_null()).try_for_each(|(key, value)| config.set(key, value))?;

        let was_off = status::trigger(config) == 0;
        let needs_trigger = was_off && status::policy(config) != Some(StrategyFlag::Cost);
        if let Some(tokens) = self.prune_tokens.map(u64::from).or(needs_trigger.then(|| Policy::default().prune_tokens))
        {
            config.set(TRIGGER, &tokens.into())?;
            if was_off {
                config.set(TURNED_PRUNE_ON, &true.into())?;
            }
        }
        Ok(())
    }
}

fn disable(config: &mut Config) -> Result<Status> {
    if config.effective(ENGINE) == NAME {
        config.unset(ENGINE)?;
    }
    if status::lists_us(config, ENABLED) {
        config.set_listed(ENABLED, NAME, false)?;
    }
    if config.stored(TURNED_PRUNE_ON) == Some(&Value::Bool(true)) {
        config.unset(TRIGGER)?;
        config.unset(TURNED_PRUNE_ON)?;
    }
    config.save()?;
    if config.prune_tokens() > 0 && status::other_engine(config).is_none() {
        ui::warn("Hermes's own prune is on, and copies the whole transcript each time");
        ui::hint(format_args!("`secateur config set {TRIGGER} 0` turns it off"));
    }
    Ok(Status::of(config, None))
}
