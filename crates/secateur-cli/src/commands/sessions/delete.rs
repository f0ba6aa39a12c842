//! `secateur sessions delete`.

use anyhow::Result;
use secateur::ErrorKind;

use super::shared::deletion::DeletionFlags;
use crate::global::Global;
use crate::ui::{self};

/// Delete sessions for good, frozen or not, with their subagents' sessions
///
/// The other segments of a conversation stay, and so do its branches. They keep the originals behind their stubs.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions delete 20261001_0930 --dry-run")]
pub(crate) struct Args {
    /// Each session's id, or a unique start of it
    #[arg(value_name = "SESSION", required = true)]
    sessions: Vec<String>,
    #[command(flatten)]
    how: DeletionFlags,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let store = global.open_to_read()?;
        let located: Result<Vec<_>, _> =
            self.sessions.iter().map(|typed| store.locate(typed).map(|it| it.id)).collect();
        if !self.how.dry_run && located.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            global.open_to_write()?.tidy_cold_file()?;
        }
        let plan = store.plan_delete_several(&located?)?;
        drop(store);
        for pinned in plan.all().iter().filter(|session| session.pinned) {
            ui::warn(format_args!("session {} is pinned", pinned.id));
        }
        self.how.carry_out(global, plan)
    }
}
