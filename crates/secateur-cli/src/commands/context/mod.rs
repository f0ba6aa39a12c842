//! `secateur context`.

mod fit;
mod plot;
mod policy;
mod prune;
mod recall;
mod replay;
mod restore;
mod show;

use anyhow::Result;
use clap::Subcommand;

use crate::global::Global;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Replay(replay::Args),
    Prune(prune::Args),
    Fit(fit::Args),
    Show(show::Args),
    Recall(recall::Args),
    Restore(restore::Args),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Replay(args) => args.run(global),
            Self::Prune(args) => args.run(global),
            Self::Fit(args) => args.run(global),
            Self::Show(args) => args.run(global),
            Self::Recall(args) => args.run(global),
            Self::Restore(args) => args.run(global),
        }
    }
}
