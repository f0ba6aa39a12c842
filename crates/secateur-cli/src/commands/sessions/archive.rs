//! `secateur sessions archive`.

use anyhow::Result;
use secateur::catalog::SessionEntry;

use super::shared::filter::FilterFlags;
use super::shared::selection::{confirm, note_spared, print_selection};
use crate::failure::misused;
use crate::global::Global;

/// Hide ended sessions from lists; nothing is deleted or freed
///
/// A conversation is judged by its last segment and hidden as a whole. Pinned sessions stay in the lists.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions archive --source cron --older-than 2w")]
pub(crate) struct Args {
    /// List the sessions that match, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        if self.filter.is_empty() {
            let hint = "give a filter, such as --older-than 30d or --source cron";
            return Err(misused("with no filter this would archive every ended session", hint));
        }
        let filter = self.filter.to_filter()?;
        let mut plan = global.open_to_read()?.plan_archive(&filter)?;
        note_spared(plan.spared);
        if !self.dry_run && !plan.sessions.is_empty() {
            confirm(global, "Archive", &plan.sessions)?;
            let ids: Vec<_> = plan.sessions.iter().map(|session: &SessionEntry| &session.id).collect();
            global.open_to_write()?.set_archived(&ids, true)?;
            plan.sessions.iter_mut().for_each(|session| session.archived = true);
        }
        print_selection(global, &plan.sessions, if self.dry_run { "Would archive" } else { "Archived" })
    }
}
