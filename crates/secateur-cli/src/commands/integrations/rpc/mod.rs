//! `secateur rpc`: the library as JSON-RPC 2.0, one message a line.

mod connection;
mod fault;
mod methods;
mod protocol;

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;

use super::lines;
use crate::commands::Global;
use connection::Connection;

/// Rises only if a method or field changes its meaning. Additions leave it alone.
const PROTOCOL_VERSION: u32 = 1;
/// JSON can spell a byte in six, so this admits any tool result of 50 MB.
const MAX_REQUEST_BYTES: usize = 320 << 20;
/// Hermes puts off its maintenance while anyone has the store open, so only a burst of calls shares a connection.
const LINGER: Duration = Duration::from_millis(100);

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
        let mut connection = Connection::new(global.store_path()?);
        let (sender, requests) = mpsc::sync_channel(0);
        std::thread::spawn(move || {
            lines::bounded(io::stdin().lock(), MAX_REQUEST_BYTES).try_for_each(|line| sender.send(line).ok())
        });
        let mut stdout = io::stdout().lock();
        loop {
            let next = match requests.recv_timeout(LINGER) {
                Err(RecvTimeoutError::Timeout) => {
                    connection.release();
                    requests.recv().ok()
                }
                received => received.ok(),
            };
            let Some(line) = next else { return Ok(()) };
            let call = |method: &str, params: &str| methods::call(&mut connection, method, params);
            if let Some(mut reply) = protocol::answer(&line?, call) {
                reply.push('\n');
                stdout.write_all(reply.as_bytes())?;
                stdout.flush()?;
            }
        }
    }
}
