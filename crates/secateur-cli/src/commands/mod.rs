//! The command tree, and the flags that every command takes.

mod context;
mod integrations;
mod sessions;
mod setup;

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use secateur::maintain::JournalMode;
use secateur::{ReadOnlyStore, Store};

use crate::config::{self, Config};
use crate::surroundings::{self, Subject};
use crate::ui::{self, Ui};
use crate::{failure, home};

/// Commands that only print what is stored. The warnings about a store's upkeep would be noise there.
const LOOKUPS: [&str; 5] = ["list", "show", "search", "export", "recall"];

/// Explain, shrink and maintain a Hermes Agent state.db without losing a word
#[derive(Debug, Parser)]
#[command(name = "secateur", version, max_term_width = 110)]
#[command(after_help = "Examples:\n  secateur sessions stats\n  secateur sessions dedupe --dry-run")]
pub(crate) struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The store to use, instead of the one that Hermes would
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) db: Option<PathBuf>,
    /// The Hermes profile to use
    #[arg(short, long, global = true, value_name = "NAME")]
    pub(crate) profile: Option<String>,
    /// Print the result as one JSON value
    #[arg(long, global = true)]
    json: bool,
    /// Go ahead without asking
    #[arg(short, long, global = true)]
    yes: bool,
    /// Log each step to stderr
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Explain, search, shrink and move the sessions of a store
    #[command(subcommand)]
    Sessions(sessions::Command),
    /// Shorten the tool results that go to the model, and get them back
    #[command(subcommand)]
    Context(context::Command),
    #[command(flatten)]
    Setup(setup::Command),
    #[command(flatten)]
    Integrations(integrations::Command),
}

/// Runs the command that the process's arguments name.
pub(crate) fn run() -> Result<()> {
    let arguments = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit());
    ui::start_logging(cli.global.verbose);
    let store_command = match cli.command {
        Command::Sessions(_) | Command::Context(_) => arguments.subcommand().and_then(|(_, group)| group.subcommand()),
        Command::Setup(_) | Command::Integrations(_) => None,
    };
    if let Some((name, flags)) = store_command {
        cli.global.announce(name, flags);
    }
    // Any other command has work to finish, so a closed pipe that stops it is a failure.
    let only_prints = store_command.is_none_or(|(name, _)| LOOKUPS.contains(&name));
    match cli.run() {
        Err(error) if only_prints && failure::is_closed_pipe(&error) => Ok(()),
        outcome => outcome,
    }
}

impl Cli {
    fn run(self) -> Result<()> {
        match self.command {
            Command::Sessions(command) => command.run(&self.global),
            Command::Context(command) => command.run(&self.global),
            Command::Setup(command) => command.run(&self.global),
            Command::Integrations(command) => command.run(&self.global),
        }
    }
}

impl Global {
    pub(crate) fn ui(&self) -> Ui {
        Ui { json: self.json, yes: self.yes }
    }

    /// Names each store that this command will use. If there is none to be found, the command says why.
    fn announce(&self, command: &str, flags: &ArgMatches) {
        let subjects = match flags.try_get_one::<bool>("all_profiles") {
            Ok(Some(true)) => home::profiles_with_a_store().into_iter().flatten().map(home::Profile::subject).collect(),
            // Without `--db`, a replay works in a scratch store.
            _ if command == "replay" && self.db.is_none() => Vec::new(),
            _ => Vec::from_iter(self.subject().ok()),
        };
        for subject in subjects {
            match LOOKUPS.contains(&command) {
                true => drop(subject.announce()),
                false => subject.announce_with_warnings(),
            }
        }
    }

    fn subject(&self) -> Result<Subject> {
        let store = self.store_path()?;
        Ok(Subject { config: config::path(self)?, profile: home::profile_of(&store), store })
    }

    pub(crate) fn store_path(&self) -> Result<PathBuf> {
        self.db.clone().map_or_else(|| Ok(home::find(self.profile.as_deref())?.join("state.db")), Ok)
    }

    pub(crate) fn open_to_read(&self) -> Result<ReadOnlyStore> {
        Ok(ReadOnlyStore::open(self.store_path()?)?)
    }

    /// The journal mode for a store that this command creates.
    pub(crate) fn journal_mode(&self) -> Result<JournalMode> {
        let configured = Config::load(self).ok().and_then(|config| surroundings::configured_journal_mode(&config));
        Ok(configured.unwrap_or_default().made_safe_for(&self.store_path()?))
    }

    pub(crate) fn open_to_write(&self) -> Result<Store> {
        Ok(Store::open(self.store_path()?)?)
    }
}
