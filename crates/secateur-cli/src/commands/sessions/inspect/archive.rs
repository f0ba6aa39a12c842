//! `secateur sessions archive` and `unarchive`.

use anyhow::Result;
use secateur::catalog::SessionEntry;
use serde_json::json;

use super::FilterFlags;
use super::selection::{confirm, note_spared, print_selection};
use crate::commands::Global;
use crate::failure::misused;
use crate::ui::text;

/// Hide ended sessions from lists; nothing is deleted or freed
///
/// A conversation is judged by its last segment and hidden as a whole. Pinned sessions stay in the lists.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions archive --source cron --older-than 2w")]
pub(crate) struct ArchiveArgs {
    /// List the sessions that match, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

/// Bring archived sessions back into the lists
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions unarchive 20261001_0930")]
pub(crate) struct UnarchiveArgs {
    /// Their ids, or a unique start of each; `list --all` shows them
    #[arg(required = true, value_name = "SESSION")]
    sessions: Vec<String>,
}

impl ArchiveArgs {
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

impl UnarchiveArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mut store = global.open_to_write()?;
        let ids = self
            .sessions
            .iter()
            .map(|session| Global::thawed_session(&store, session))
            .collect::<Result<Vec<_>, _>>()?;
        store.set_archived(&ids, false)?;
        let count = text::counted(ids.len() as u64, "session");
        global.ui().print(&json!({"sessions": ids}), |out| writeln!(out, "Not archived any more: {count}."))
    }
}
