//! The command tree, and the flags that every command takes.

mod context;
mod integrations;
mod sessions;
mod setup;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use secateur::maintain::JournalMode;
use secateur::{ReadOnlyStore, Store};

use crate::config::Config;
use crate::home;
use crate::surroundings;
use crate::ui::{self, Ui};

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

impl Cli {
    pub(crate) fn run(self) -> Result<()> {
        ui::start_logging(self.global.verbose);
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
