//! `secateur context`.

mod edit;
mod plot;
mod policy;
mod read;
mod replay;

use anyhow::Result;
use clap::Subcommand;

use super::Global;
pub(crate) use read::spell_message;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Replay(replay::Args),
    Prune(edit::PruneArgs),
    Show(read::ShowArgs),
    Recall(read::RecallArgs),
    Restore(edit::RestoreArgs),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Replay(args) => args.run(global),
            Self::Prune(args) => args.run(global),
            Self::Show(args) => args.run(global),
            Self::Recall(args) => args.run(global),
            Self::Restore(args) => args.run(global),
        }
    }
}
