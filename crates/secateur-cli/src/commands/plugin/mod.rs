//! `secateur plugin`: installing Secateur's context engine in a Hermes home, checking it, and removing it.

mod folder;
mod python;
mod running;
mod settings;
mod status;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;

use crate::config::Config;
use crate::errors;
use crate::failure::failed;
use crate::global::Global;
use crate::{home, ui};
use folder::{State, Update};
use python::Probe;
use settings::{ENABLED, SettingFlags};
use status::Status;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Install the plugin in Hermes's home, and make it the context engine
    ///
    /// It changes nothing if another context engine is in use, or if Hermes would not load the plugin. It never turns
    /// on Hermes's own prune. Run it again after an upgrade.
    #[command(after_help = "Example:\n  secateur plugin enable --prune-tokens 48000")]
    Enable(EnableArgs),
    /// Remove the plugin, and go back to Hermes's built-in engine
    ///
    /// Stubs stay, and `secateur context recall` still reads them.
    #[command(after_help = "Example:\n  secateur plugin disable")]
    Disable(ProfilesFlag),
    /// Say whether the plugin runs, and if not, why
    #[command(after_help = "Example:\n  secateur plugin status --all-profiles")]
    Status(StatusArgs),
}

#[derive(Debug, clap::Args)]
pub(crate) struct ProfilesFlag {
    /// Do this for every profile
    #[arg(long)]
    all_profiles: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct StatusArgs {
    /// Hermes's own Python [default: that of the `hermes` command]
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
    #[command(flatten)]
    profiles: ProfilesFlag,
}

#[derive(Debug, clap::Args)]
pub(crate) struct EnableArgs {
    #[command(flatten)]
    settings: SettingFlags,
    /// Replace another context engine, and go ahead although the plugin would not load yet
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    shared: StatusArgs,
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let (Self::Enable(EnableArgs { shared: StatusArgs { profiles, .. }, .. })
        | Self::Status(StatusArgs { profiles, .. })
        | Self::Disable(profiles)) = &self;
        if profiles.all_profiles {
            return self.run_on_all(global);
        }
        let status = self.run_on(global.config()?)?;
        global.ui().print(&status, |out| status.write(out))
    }

    /// Runs the command for every profile, continuing after failures.
    fn run_on_all(&self, global: &Global) -> Result<()> {
        let mut statuses = Vec::new();
        let mut failures = Vec::new();
        for home::Profile { name, home } in home::all_profiles()? {
            ui::suggest_commands_with(global.for_profile(&name).store_flag());
            match Config::read(home.join("config.yaml")).and_then(|config| self.run_on(config)) {
                Ok(status) => statuses.push(status.of_profile(name)),
                Err(error) => {
                    ui::error(format_args!("profile {name}: {}", errors::describe(&error)));
                    failures.push(name);
                }
            }
        }
        global.ui().print(&statuses, |out| statuses.iter().try_for_each(|status| status.write(out)))?;
        match failures.first() {
            None => Ok(()),
            Some(first) => Err(failed(
                format!("it failed for these profiles: {}", failures.join(", ")),
                format!("run it with `--profile {first}` to see what to do"),
            )),
        }
    }

    fn run_on(&self, mut config: Config) -> Result<Status> {
        let folder = config.plugin_folder();
        let state = folder::state(&folder).map_err(|error| unusable(&folder, &error))?;
        match self {
            Self::Enable(args) => args.enable(&mut config, state),
            Self::Disable(_) => disable(&mut config, state),
            Self::Status(args) => {
                let installed = matches!(state, State::Current | State::Outdated).then_some(folder.as_path());
                // Where nothing is installed or enabled, there is nothing to load.
                let probe = match installed.is_some() || config.names_our_plugin() {
                    true => Probe::run(args.python.as_deref(), config.path(), installed)?,
                    false => Probe::without_asking(args.python.as_deref(), config.path()),
                };
                Ok(Status::of(&config, state, Some(&probe)))
            }
        }
    }
}

impl EnableArgs {
    fn enable(&self, config: &mut Config, state: State) -> Result<Status> {
        let other = settings::other_engine(config);
        if let Some(engine) = other.as_ref().filter(|_| !self.force) {
            let message = format!("Hermes uses the context engine {engine:?}, and runs only one; nothing was changed");
            return Err(failed(message, "add --force to replace it"));
        }
        let folder = config.plugin_folder();
        if state == State::Foreign {
            let message = format!("{} was not written by this command; nothing was changed", folder.display());
            return Err(failed(message, "move it out of the way, and run the command again"));
        }
        settings::switch_on(config, &self.settings)?;

        let in_folder = |error| unusable(&folder, &error);
        let update = (state != State::Current).then(|| Update::begin(&folder)).transpose().map_err(in_folder)?;
        let draft = update.as_ref().map(Update::write_draft).transpose().map_err(in_folder)?;
        let probe = Probe::run(self.shared.python.as_deref(), config.path(), Some(draft.as_ref().unwrap_or(&folder)))?;
        if let Some(problem) = status::obstacle(config, &probe).filter(|_| !self.force) {
            let message = format!("the plugin would not run: {}; nothing was changed", problem.what);
            return Err(failed(message, format!("{}, or add --force to enable it all the same", problem.fix)));
        }
        update.iter().try_for_each(Update::apply).map_err(in_folder)?;
        if let Err(error) = config.save() {
            update.iter().try_for_each(Update::revert).map_err(in_folder)?;
            return Err(error);
        }
        if let Some(engine) = other {
            ui::warn(format_args!("the plugin of {engine:?} is no longer used; take it out of {ENABLED}"));
        }
        ui::note("a Hermes that is running takes this up when it is restarted");
        Ok(Status::of(config, State::Current, Some(&probe)))
    }
}

fn disable(config: &mut Config, mut state: State) -> Result<Status> {
    settings::switch_off(config)?;
    config.save()?;
    if matches!(state, State::Current | State::Outdated) {
        let folder = config.plugin_folder();
        Update::begin(&folder).and_then(|update| update.apply()).map_err(|error| unusable(&folder, &error))?;
        state = State::Missing;
    }
    if config.prune_tokens() > 0 && settings::other_engine(config).is_none() {
        ui::warn("Hermes's own prune is on, and copies the whole transcript each time");
        ui::hint(status::TURN_OFF_HERMES_PRUNE);
    }
    Ok(Status::of(config, state, None).after_disable())
}

fn unusable(folder: &Path, error: &io::Error) -> anyhow::Error {
    let hint = "check that Hermes's home and its `plugins` are folders that you may write, and that the disk has room";
    failed(format!("{}: {error}", folder.display()), hint)
}
