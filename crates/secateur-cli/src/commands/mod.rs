//! The command tree. Each command has a file or a folder of its own name.

mod completions;
mod config;
mod context;
mod mcp;
mod plugin;
mod rpc;
mod serving;
mod sessions;
mod shared;

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::global::Global;
use crate::{failure, home, ui};

/// Commands that only print stored data. They skip the maintenance warnings.
const LOOKUPS: [&str; 6] = ["list", "pinned", "show", "search", "export", "recall"];

/// Explain, shrink and maintain a Hermes Agent state.db without losing a word
#[derive(Parser)]
#[command(name = "secateur", version, max_term_width = 110)]
#[command(after_help = "Examples:\n  secateur sessions stats\n  secateur sessions tidy --dry-run")]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Explain, search, shrink and move the sessions of a store
    #[command(subcommand)]
    Sessions(sessions::Command),
    /// Shorten the tool results that go to the model, and get them back
    #[command(subcommand)]
    Context(context::Command),
    /// Read and change the settings in Hermes's config.yaml that bear on the store
    #[command(subcommand)]
    Config(config::Command),
    Completions(completions::Args),
    /// Have Hermes prune in place, so that its store stops growing
    #[command(subcommand)]
    Plugin(plugin::Command),
    Rpc(rpc::Args),
    Mcp(mcp::Args),
}

/// Runs the command that the process's arguments name.
pub(crate) fn run() -> Result<()> {
    let arguments = Cli::command().get_matches();
    let mut cli = Cli::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit());
    ui::start_logging(cli.global.verbose);
    let leaf = arguments.subcommand().and_then(|(_, group)| group.subcommand());
    let store_command = leaf.filter(|_| matches!(cli.command, Command::Sessions(_) | Command::Context(_)));
    store_command.iter().try_for_each(|(_, flags)| require_no_url_as_file(flags))?;
    let on_all_profiles = leaf.is_some_and(|(_, flags)| is_on_all_profiles(flags));
    // clap would miss this conflict if the global flag came before the command.
    if on_all_profiles && (cli.global.db.is_some() || cli.global.profile.is_some()) {
        return Err(failure::misused("--all-profiles cannot go with --db or --profile", "leave one of them out"));
    }
    ui::suggest_commands_with(cli.global.store_flag());
    // The settings and the plugin are Hermes's, wherever an agent's own store may be.
    if !on_all_profiles && !matches!(cli.command, Command::Config(_) | Command::Plugin(_)) {
        cli.global.read_environment();
    }
    let handles_damage =
        matches!(cli.command, Command::Sessions(sessions::Command::Recover(_) | sessions::Command::Restore(_)));
    if let Some((name, flags)) = store_command {
        announce(&cli.global, name, flags, handles_damage);
    }
    // A closed pipe is harmless if the command only prints. Any other command may have left work unfinished.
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
            Command::Config(command) => command.run(&self.global),
            Command::Completions(args) => args.run(&self.global, Self::command()),
            Command::Plugin(command) => command.run(&self.global),
            Command::Rpc(args) => args.run(&self.global),
            Command::Mcp(args) => args.run(&self.global),
        }
    }
}

/// The error about such a file would show the URL's password.
fn require_no_url_as_file(flags: &ArgMatches) -> Result<()> {
    let files = flags.ids().filter(|id| *id != "db").flat_map(|id| flags.try_get_many::<PathBuf>(id.as_str()));
    match files.flatten().flatten().any(|file| secateur::is_url(&file.to_string_lossy())) {
        true => Err(failure::misused("a URL is given in place of a file", "name the store with --db or SECATEUR_DB")),
        false => Ok(()),
    }
}

fn is_on_all_profiles(flags: &ArgMatches) -> bool {
    matches!(flags.try_get_one::<bool>("all_profiles"), Ok(Some(true)))
}

/// Prints the path of each store that the command will use. If none is found, the command itself reports that.
fn announce(global: &Global, command: &str, flags: &ArgMatches, handles_damage: bool) {
    let subjects = match is_on_all_profiles(flags) {
        true => home::profiles_with_a_store().into_iter().flatten().map(home::Profile::subject).collect(),
        // Without `--db`, a replay works in a scratch store.
        _ if command == "replay" && global.db.is_none() => Vec::new(),
        _ => Vec::from_iter(global.subject().ok()),
    };
    for mut subject in subjects {
        if is_on_all_profiles(flags) {
            ui::suggest_commands_with(subject.profile.as_ref().and_then(|name| global.for_profile(name).store_flag()));
        }
        if let Some(source) = (command == "recover").then(|| flags.get_one::<PathBuf>("source")).flatten() {
            subject.profile = home::profile_of(source);
            subject.store.clone_from(source);
            // What is recovered from a profile's store belongs in that profile.
            if let Some(name) = subject.profile.as_ref().filter(|_| global.store_flag().is_none()) {
                ui::suggest_commands_with(global.for_profile(name).store_flag());
            }
        }
        // Looking for warnings opens the store with SQLite, which `recover` and `restore` must not do to a damaged one.
        match LOOKUPS.contains(&command) || handles_damage {
            true => drop(subject.announce()),
            false => subject.announce_with_warnings(),
        }
    }
}
