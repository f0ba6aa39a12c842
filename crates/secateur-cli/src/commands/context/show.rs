//! `secateur context show`.

use crate::commands::shared::spell_message;
use crate::global::Global;
use crate::ui::text;
use anyhow::Result;

/// Print the live transcript as JSON, one message a line
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur context show 20261001_0930 | tail -n 3")]
pub(crate) struct Args {
    /// The session's id, or a unique start of it
    session: String,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let store = global.open_to_read()?;
        let messages = store.with_session(&self.session, |store, id| store.messages(id))?;
        let lines = messages.iter().map(spell_message).collect::<Result<Vec<_>, _>>()?;
        global.ui().print(&lines, |out| lines.iter().try_for_each(|line| writeln!(out, "{}", text::json(line.get()))))
    }
}
