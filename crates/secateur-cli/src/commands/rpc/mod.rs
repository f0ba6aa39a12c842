//! `secateur rpc`: the library as JSON-RPC 2.0, one message a line.

mod cache;
mod concurrent;
mod connection;
mod fault;
mod linger;
mod methods;
mod protocol;
mod schedule;

use std::io;
use std::sync::Arc;

use anyhow::Result;
use secateur::maintain::JournalMode;

use super::serving::lines;
use super::serving::source::Source;
use crate::global::Global;
use cache::Cache;
use connection::{Connection, Shared};
use linger::Lingering;

/// Incremented only when a method or field changes its meaning, not when one is added.
const PROTOCOL_VERSION: u32 = 1;
/// Large enough for any 50 MB tool result, since a JSON escape takes up to six bytes for one.
const MAX_REQUEST_BYTES: usize = 320 << 20;

/// Serve the store as JSON-RPC 2.0 on stdin and stdout
///
/// Requests and replies are one a line. The server ends with its input, and has the store open only while requests
/// keep coming. The Python package runs it as a child process.
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Example:
  echo '{"jsonrpc": "2.0", "id": 1, "method": "search", "params": {"query": "timeout"}}' | secateur rpc"#)]
pub(crate) struct Args {
    /// Work on several requests at once, and reply as each ends. Those on one session keep their order
    #[arg(long)]
    concurrent: bool,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let journal_mode = if global.is_on_server() { JournalMode::default() } else { global.journal_mode()? };
        let shared = Arc::new(Shared { source: Source::new(global.address()?), journal_mode, cache: Cache::default() });
        let lines = lines::bounded(io::stdin().lock(), MAX_REQUEST_BYTES).map(|line| line.map_err(lines::unreadable));
        if self.concurrent {
            return concurrent::serve(&shared, lines);
        }
        let connection = Lingering::new(Connection::new(shared));
        for line in lines {
            let call = |method: &str, params: &str| connection.with(|store| methods::call(store, method, params));
            protocol::send(protocol::answer(&line?, call))?;
        }
        Ok(())
    }
}
