//! `secateur sessions`.

mod inspect;
mod search;
mod shrink;
mod transfer;

use anyhow::Result;
use clap::Subcommand;

use super::Global;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Inspect(inspect::Command),
    Search(search::Args),
    #[command(flatten)]
    Shrink(shrink::Command),
    #[command(flatten)]
    Transfer(transfer::Command),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Inspect(command) => command.run(global),
            Self::Search(args) => args.run(global),
            Self::Shrink(command) => command.run(global),
            Self::Transfer(command) => command.run(global),
        }
    }
}
