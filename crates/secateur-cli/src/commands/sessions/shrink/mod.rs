//! Commands that make a store smaller without losing a message.

mod dedupe;
mod optimize;
mod undo;

use anyhow::Result;
use clap::Subcommand;

use crate::commands::Global;
use crate::ui::text;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Dedupe(dedupe::Args),
    Undo(undo::Args),
    Optimize(optimize::Args),
    OptimizeStorage(optimize::StorageArgs),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Dedupe(args) => args.run(global),
            Self::Undo(args) => args.run(global),
            Self::Optimize(args) => args.run(global),
            Self::OptimizeStorage(args) => args.run(global),
        }
    }
}

/// Such as `81.9 MB -> 29.6 MB (52.3 MB freed)`.
fn size_change(before: u64, after: u64) -> String {
    let verb = if after > before { "more" } else { "freed" };
    format!("{} -> {} ({} {verb})", text::size(before), text::size(after), text::size(before.abs_diff(after)))
}
