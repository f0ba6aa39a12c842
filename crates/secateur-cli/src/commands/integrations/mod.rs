//! Commands that serve agents: the Hermes plugin, JSON-RPC and MCP.

mod lines;
mod mcp;
mod page;
mod plugin;
mod rpc;

use anyhow::Result;
use clap::Subcommand;

use crate::commands::Global;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Have Hermes prune in place, so that its store stops growing
    #[command(subcommand)]
    Plugin(plugin::Command),
    Rpc(rpc::Args),
    Mcp(mcp::Args),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Plugin(command) => command.run(global),
            Self::Rpc(args) => args.run(global),
            Self::Mcp(args) => args.run(global),
        }
    }
}
