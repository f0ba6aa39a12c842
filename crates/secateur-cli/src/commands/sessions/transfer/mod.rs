//! Commands that move sessions out of a store and back.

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
