//! `secateur context show` and `recall`.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use secateur::{Handle, Message};
use serde_json::json;
use serde_json::value::RawValue;

use crate::commands::Global;
use crate::ui::text;

/// Print the live transcript as OpenAI chat messages, one a line
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur context show 20261001_0930 | tail -n 3")]
pub(crate) struct ShowArgs {
    /// The session's id, or a unique start of it
    session: String,
}

/// Print the original body behind a stub
///
/// Into a file or a pipe it is written byte for byte, with nothing added. On a terminal, control characters are
/// spelled out.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur context recall 20261001_0930 recall:3fa94c07d1e2b856 > build.log")]
pub(crate) struct RecallArgs {
    /// The session's id, or a unique start of it
    session: String,
    /// The handle at the end of the stub, with or without `recall:`
    handle: Handle,
}

impl ShowArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let store = global.open_to_read()?;
        let messages = store.with_session(&self.session, |store, id| store.messages(id))?;
        let lines = messages.iter().map(spell_message).collect::<Result<Vec<_>, _>>()?;
        global.ui().print(&lines, |out| lines.iter().try_for_each(|line| writeln!(out, "{}", text::json(line.get()))))
    }
}

impl RecallArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let store = global.open_to_read()?;
        let body = store.recall_anywhere(&store.locate(&self.session)?.id, self.handle)?;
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

/// A message with its lone surrogates. Only if Python's `NaN` would make that no JSON is it written roughly.
pub(crate) fn spell_message(message: &Message) -> serde_json::Result<Box<RawValue>> {
    RawValue::from_string(message.to_json()).or_else(|_| serde_json::value::to_raw_value(message))
}
