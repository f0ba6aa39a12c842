//! `secateur sessions list`.

use anyhow::Result;
use secateur::catalog::Listing;

use super::shared::profiles::Profiles;
use super::shared::table::table;
use crate::global::Global;
use crate::ui::{self};

/// List conversations, the latest first
///
/// A conversation that went on under new ids shows as its last segment. Archived sessions and subagents are left out.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions list --source telegram --limit 50")]
pub(crate) struct Args {
    /// Only from this source, such as cli, cron or telegram
    #[arg(long)]
    source: Option<String>,
    /// The most to show; a negative number shows all
    #[arg(long, default_value_t = 20, value_name = "N", allow_negative_numbers = true)]
    limit: isize,
    /// Only those whose repository or working folder contains this
    #[arg(long, value_name = "TEXT")]
    workspace: Option<String>,
    /// Only those of this user
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    /// Also archived and hidden sessions, subagents, and each segment of a conversation
    #[arg(long)]
    all: bool,
    /// List the frozen sessions instead
    #[arg(long)]
    frozen: bool,
    #[command(flatten)]
    profiles: Profiles,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.profiles.run(global, |global| self.run_on_store(global))
    }

    fn run_on_store(&self, global: &Global) -> Result<()> {
        let limit = usize::try_from(self.limit).unwrap_or(usize::MAX);
        let mut listing =
            Listing::default().with_all(self.all).with_frozen(self.frozen).with_limit(limit.saturating_add(1));
        listing.source.clone_from(&self.source);
        listing.workspace.clone_from(&self.workspace);
        listing.owner.clone_from(&self.owner);
        let store = global.open_to_read()?;
        let mut sessions = store.list_sessions(&listing)?;
        let has_more = sessions.len() > limit;
        sessions.truncate(limit);
        global.ui().print(&sessions, |out| match sessions.is_empty() {
            true => writeln!(out, "No sessions found."),
            false => writeln!(out, "{}", table(&sessions)),
        })?;
        if has_more {
            ui::hint(format_args!("there are more; --limit {} shows further ones", limit.max(10).saturating_mul(2)));
        } else if !self.frozen && store.cold_path().exists() {
            ui::hint("--frozen lists the frozen sessions");
        }
        Ok(())
    }
}
