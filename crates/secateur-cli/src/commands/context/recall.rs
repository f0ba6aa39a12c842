//! `secateur context recall`.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use secateur::Handle;
use serde_json::json;

use crate::global::Global;
use crate::ui::text;

/// Print the original body behind a stub, or the messages behind a summary
///
/// Into a file or a pipe it is written byte for byte, with nothing added. On a terminal, control characters are
/// spelled out.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur context recall 20261001_0930 recall:3fa94c07d1e2b856 > build.log")]
pub(crate) struct Args {
    /// The session's id, or a unique start of it
    session: String,
    /// The handle in the stub or the summary, with or without `recall:`
    handle: Handle,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let store = global.open_to_read()?;
        let body = store.recall(&store.locate(&self.session)?.id, self.handle)?;
        let mut stdout = io::stdout().lock();
        if global.ui().json || stdout.is_terminal() {
            let content = String::from_utf8_lossy(&body);
            let result = json!({"handle": self.handle, "content": content});
            return global.ui().print(&result, |out| writeln!(out, "{}", text::block(&content)));
        }
        stdout.write_all(&body)?;
        Ok(stdout.flush()?)
    }
}
