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
mod pin;
mod pinned;
mod prune;
mod recover;
mod rename;
mod repair;
mod restore;
mod search;
mod set_journal_mode;
mod shared;
mod show;
mod stats;
mod thaw;
mod tidy;
mod unarchive;
mod undo;

use anyhow::Result;
use clap::Subcommand;

use crate::global::Global;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Stats(stats::Args),
    Tidy(tidy::Args),
    List(list::Args),
    Show(show::Args),
    Rename(rename::Args),
    /// Keep sessions from being deleted, archived or frozen in bulk, by Hermes's retention too
    #[command(after_help = "Example:\n  secateur sessions pin 20261001_0930")]
    Pin(pin::Args),
    /// Remove the pin from sessions
    #[command(after_help = "Example:\n  secateur sessions unpin 20261001_0930")]
    Unpin(pin::Args),
    Pinned(pinned::Args),
    Archive(Box<archive::Args>),
    Unarchive(unarchive::Args),
    Delete(delete::Args),
    Prune(Box<prune::Args>),
    Check(check::Args),
    Repair(repair::Args),
    Recover(recover::Args),
    Search(Box<search::Args>),
    Dedupe(dedupe::Args),
    Undo(undo::Args),
    Optimize(optimize::Args),
    OptimizeStorage(optimize_storage::Args),
    Freeze(Box<freeze::Args>),
    Thaw(Box<thaw::Args>),
    Export(Box<export::Args>),
    Import(import::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    SetJournalMode(set_journal_mode::Args),
}

impl Command {
    fn needs_a_file(&self) -> bool {
        use Command::*;
        matches!(
            self,
            Tidy(_)
                | Repair(_)
                | Dedupe(_)
                | Undo(_)
                | Optimize(_)
                | OptimizeStorage(_)
                | Freeze(_)
                | Thaw(_)
                | Backup(_)
                | Restore(_)
                | SetJournalMode(_)
        )
    }

    pub(crate) fn run(self, global: &Global) -> Result<()> {
        if global.is_on_server() && self.needs_a_file() {
            global.store_path()?;
        }
        match self {
            Self::Stats(args) => args.run(global),
            Self::Tidy(args) => args.run(global),
            Self::Rename(args) => args.run(global),
            Self::Pinned(args) => args.run(global),
            Self::Recover(args) => args.run(global),
            Self::Restore(args) => args.run(global),
            Self::SetJournalMode(args) => args.run(global),
            Self::Pin(args) => args.run(global, true),
            Self::Unpin(args) => args.run(global, false),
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
