//! Reads the MCP server's stdin. `rmcp` silently drops lines that are not JSON, which would leave the client waiting.

use std::io;
use std::sync::mpsc::{self, Receiver};

use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::runtime::Handle;

use crate::commands::serving::lines;

/// Higher than `rmcp`'s own limit of 16 MiB, so that `rmcp` rejects most oversized requests: its reply includes their
/// id.
const MAX_LINE_BYTES: usize = 64 << 20;
const NO_REQUEST: &[u8] = b"{}";

/// Stdin, with each unreadable line replaced by JSON that `rmcp` answers with an error. The receiver gets the error
/// that ended the input early, if one did.
pub(super) fn stdin() -> (DuplexStream, Receiver<io::Error>) {
    let (reader, mut writer) = tokio::io::duplex(1 << 16);
    let (failure, failures) = mpsc::channel();
    let runtime = Handle::current();
    std::thread::spawn(move || {
        for line in lines::bounded(io::stdin().lock(), MAX_LINE_BYTES) {
            let line = line.map_err(|error| failure.send(error)).ok()?;
            let json = line.trimmed().filter(|json| json.is_empty() || is_json(json)).unwrap_or(NO_REQUEST);
            runtime.block_on(writer.write_all(&[json, b"\n"].concat())).ok()?;
        }
        Some(())
    });
    (reader, failures)
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(bytes).is_ok()
}
