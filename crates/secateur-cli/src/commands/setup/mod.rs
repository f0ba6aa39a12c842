//! Commands that set things up: Hermes's config and shell completions.

mod config;

use std::io::{self, Write};

use anyhow::Result;
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

use crate::commands::{Cli, Global};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Read and change the settings in Hermes's config.yaml that bear on the store
    #[command(subcommand)]
    Config(config::Command),
    /// Print a script that completes commands and flags in your shell
    #[command(
        after_help = "Example:\n  secateur completions bash > ~/.local/share/bash-completion/completions/secateur"
    )]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Config(command) => command.run(global),
            Self::Completions { shell } => {
                // The generator panics if its writer fails, as a closed pipe does.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "secateur", &mut script);
                match global.ui().json {
                    true => global.ui().print(&String::from_utf8_lossy(&script), |_| Ok(())),
                    false => Ok(io::stdout().write_all(&script)?),
                }
            }
        }
    }
}
