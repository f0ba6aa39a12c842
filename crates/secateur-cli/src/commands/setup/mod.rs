//! Commands that set things up: Hermes's config and shell completions.

use anyhow::Result;
use clap::Subcommand;

use crate::commands::Global;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) fn run(self, _global: &Global) -> Result<()> {
        match self {}
    }
}
