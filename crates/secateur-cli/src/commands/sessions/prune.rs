//! `secateur sessions prune`.

use super::shared::deletion::DeletionFlags;
use super::shared::filter::FilterFlags;
use super::shared::selection::note_spared;
use crate::failure::failed;
use crate::global::Global;
use crate::ui::{self, text};
use crate::when;
use anyhow::Result;
use secateur::deletion::DeletePlan;
use secateur::maintain::holders;

/// Delete whole sessions for good: by default those that ended and have been idle for 90 days
///
/// `sessions freeze` frees the same space and keeps them; `context prune` shortens tool results. Any filter lifts the
/// 90 days. Open, pinned and archived sessions stay, as does every segment of a conversation whose continuation stays.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions prune --source cron --older-than 30d --dry-run")]
pub(crate) struct Args {
    #[command(flatten)]
    how: DeletionFlags,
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

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        ui::note("this deletes whole sessions for good; `secateur sessions freeze` frees the space and keeps them");
        let plan = self.plan(global)?;
        note_spared(plan.spared);
        if !plan.listed_with_others.is_empty() {
            let ids = text::line(&plan.listed_with_others.join(", "));
            ui::note(format_args!(
                "left alone as Hermes lists each as one conversation with a session that stays: {ids}"
            ));
        }
        if !self.how.dry_run && !self.force && !global.is_on_server() && !plan.sessions.is_empty() {
            let names: Vec<_> = holders(global.store_path()?)?.iter().map(ToString::to_string).collect();
            if !names.is_empty() {
                let message = format!("the store is open in {}; nothing was deleted", names.join(" and "));
                return Err(failed(message, "stop Hermes first, or add --force, which holds up its writes meanwhile"));
            }
        }
        self.how.carry_out(global, plan)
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
