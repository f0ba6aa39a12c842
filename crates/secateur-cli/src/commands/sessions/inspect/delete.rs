//! `secateur sessions delete` and `prune`.

use anyhow::Result;
use secateur::ErrorKind;
use secateur::deletion::DeletePlan;
use secateur::maintain::holders;

use super::selection::{confirm, note_spared, print_selection};
use super::{FilterFlags, when};
use crate::commands::Global;
use crate::failure::failed;
use crate::ui::{self, Bar, text};

/// Delete one session for good, frozen or not, with its subagents' sessions
///
/// The other segments of its conversation stay, and so do its branches.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions delete 20261001_0930 --dry-run")]
pub(crate) struct DeleteArgs {
    /// The session's id, or a unique start of it
    session: String,
    /// List what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// Delete whole sessions for good: by default those that ended and have been idle for 90 days
///
/// `sessions freeze` frees the same space and keeps them; `context prune` shortens tool results. Any filter lifts the
/// 90 days. Open, pinned and archived sessions stay, as does every segment of a conversation whose continuation stays.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions prune --source cron --older-than 30d --dry-run")]
pub(crate) struct PruneArgs {
    /// List the sessions that match, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete archived sessions
    #[arg(long)]
    include_archived: bool,
    /// Also delete pinned sessions
    #[arg(long)]
    include_pinned: bool,
    /// Instead delete gateway sessions that were opened and never used, by default after 30 days
    #[arg(long)]
    never_active: bool,
    /// Go ahead although another process holds the store
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl DeleteArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let store = global.open_to_read()?;
        let located = store.locate(&self.session);
        if !self.dry_run && located.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            global.open_to_write()?.tidy_cold_file()?;
        }
        let plan = store.plan_delete(&located?.id)?;
        drop(store);
        for pinned in plan.sessions.iter().filter(|session| session.pinned) {
            ui::warn(format_args!("session {} is pinned", pinned.id));
        }
        carry_out(global, &plan, self.dry_run)
    }
}

impl PruneArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        ui::note("this deletes whole sessions for good; `secateur sessions freeze` frees the space and keeps them");
        let plan = self.plan(global)?;
        note_spared(plan.spared);
        if !self.dry_run && !self.force && !plan.sessions.is_empty() {
            let names: Vec<_> = holders(global.store_path()?)?.iter().map(ToString::to_string).collect();
            if !names.is_empty() {
                let message = format!("the store is open in {}; nothing was deleted", names.join(" and "));
                return Err(failed(message, "stop Hermes first, or add --force, which holds up its writes meanwhile"));
            }
        }
        carry_out(global, &plan, self.dry_run)
    }

    fn plan(&self, global: &Global) -> Result<DeletePlan> {
        let (mut filter, store) = (self.filter.to_filter()?, global.open_to_read()?);
        (filter.include_archived, filter.include_pinned) = (self.include_archived, self.include_pinned);
        if self.never_active {
            filter.active_before.get_or_insert(when::days_ago(30.0));
            return Ok(store.plan_delete_never_active(&filter)?);
        }
        if self.filter.is_empty() {
            filter.active_before = Some(when::days_ago(90.0));
        }
        Ok(store.plan_delete_matching(&filter)?)
    }
}

fn carry_out(global: &Global, plan: &DeletePlan, dry_run: bool) -> Result<()> {
    for stubs in &plan.stranded {
        let count = text::counted(stubs.handles.len() as u64, "stub");
        ui::warn(format_args!("session {} stays, but loses the original text behind {count}", stubs.session_id));
        ui::hint(format_args!("`secateur context restore {}` first puts that text back in it", stubs.session_id));
    }
    let sessions = plan.all();
    if dry_run || sessions.is_empty() {
        return print_selection(global, &sessions, "Would delete");
    }
    confirm(global, "Delete", &sessions)?;
    let report = global.open_to_write()?.delete_sessions(plan, &Bar::start())?;
    print_selection(global, &report.sessions, "Deleted")?;
    if !plan.sessions.is_empty() {
        ui::hint("the file keeps its size until `secateur sessions optimize` returns the space");
    }
    Ok(())
}
