//! Commands that explain, list, check and tidy a store.

mod archive;
mod check;
mod delete;
mod filter;
mod list;
mod selection;
mod show;
mod stats;
mod when;

use anyhow::Result;
use clap::Subcommand;

use crate::commands::Global;
pub(crate) use filter::FilterFlags;
pub(super) use list::table;
pub(super) use selection::confirm;
pub(super) use when::days_ago;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Stats(stats::Args),
    List(list::Args),
    Show(show::Args),
    Archive(Box<archive::ArchiveArgs>),
    Unarchive(archive::UnarchiveArgs),
    Delete(delete::DeleteArgs),
    Prune(Box<delete::PruneArgs>),
    Check(check::CheckArgs),
    Repair(check::RepairArgs),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Stats(args) => args.run(global),
            Self::List(args) => args.run(global),
            Self::Show(args) => args.run(global),
            Self::Archive(args) => args.run(global),
            Self::Unarchive(args) => args.run(global),
            Self::Delete(args) => args.run(global),
            Self::Prune(args) => args.run(global),
            Self::Check(args) => args.run(global),
            Self::Repair(args) => args.run(global),
        }
    }
}
