//! `secateur rpc`: the library as JSON-RPC 2.0, one message a line.

mod connection;
mod fault;
mod linger;
mod methods;
mod protocol;

use std::io::{self, Write};

use anyhow::Result;

use super::serving::lines;
use crate::global::Global;
use connection::Connection;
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
pub(crate) struct Args {}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let connection = Lingering::new(Connection::new(global.store_path()?, global.journal_mode()?));
        let mut stdout = io::stdout().lock();
        for line in lines::bounded(io::stdin().lock(), MAX_REQUEST_BYTES) {
            let call = |method: &str, params: &str| connection.with(|store| methods::call(store, method, params));
            if let Some(mut reply) = protocol::answer(&line.map_err(lines::unreadable)?, call) {
                reply.push('\n');
                stdout.write_all(reply.as_bytes())?;
                stdout.flush()?;
            }
        }
        Ok(())
    }
}
