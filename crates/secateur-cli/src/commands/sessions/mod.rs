//! `secateur sessions`.

mod archive;
mod backup;
mod check;
mod dedupe;
mod delete;
mod export;
mod freeze;
mod import;
mod list;
mod optimize;
mod optimize_storage;
mod prune;
mod repair;
mod search;
mod shared;
mod show;
mod stats;
mod thaw;
mod unarchive;
mod undo;

use anyhow::Result;
use clap::Subcommand;

use crate::global::Global;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Stats(stats::Args),
    List(list::Args),
    Show(show::Args),
    Archive(Box<archive::Args>),
    Unarchive(unarchive::Args),
    Delete(delete::Args),
    Prune(Box<prune::Args>),
    Check(check::Args),
    Repair(repair::Args),
    Search(search::Args),
    Dedupe(dedupe::Args),
    Undo(undo::Args),
    Optimize(optimize::Args),
    OptimizeStorage(optimize_storage::Args),
    Freeze(Box<freeze::Args>),
    Thaw(Box<thaw::Args>),
    Export(Box<export::Args>),
    Import(import::Args),
    Backup(backup::Args),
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
            Self::Search(args) => args.run(global),
            Self::Dedupe(args) => args.run(global),
            Self::Undo(args) => args.run(global),
            Self::Optimize(args) => args.run(global),
            Self::OptimizeStorage(args) => args.run(global),
            Self::Freeze(args) => args.run(global),
            Self::Thaw(args) => args.run(global),
            Self::Export(args) => args.run(global),
            Self::Import(args) => args.run(global),
            Self::Backup(args) => args.run(global),
        }
    }
}
