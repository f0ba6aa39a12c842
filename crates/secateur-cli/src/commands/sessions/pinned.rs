//! `secateur sessions pinned`.

use anyhow::Result;

use super::shared::profiles::Profiles;
use super::shared::table::table;
use crate::global::Global;

/// List the pinned conversations
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions pinned --json")]
pub(crate) struct Args {
    #[command(flatten)]
    profiles: Profiles,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.profiles.run(global, |global| {
            let sessions = global.open_to_read()?.pinned_sessions()?;
            global.ui().print(&sessions, |out| match sessions.is_empty() {
                true => writeln!(out, "No pinned sessions."),
                false => writeln!(out, "{}", table(&sessions)),
            })
        })
    }
}
