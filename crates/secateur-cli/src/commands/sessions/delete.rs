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
    #[arg(value_name = "SESSION", required_unless_present = "owner")]
    sessions: Vec<String>,
    /// Instead delete every session of this user
    #[arg(long, value_name = "USER", conflicts_with = "sessions")]
    owner: Option<String>,
    #[command(flatten)]
    how: DeletionFlags,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let store = global.open_to_read()?;
        let located: Result<Vec<_>, _> =
            self.sessions.iter().map(|typed| store.locate(typed).map(|it| it.id)).collect();
        let is_gone = located.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if is_gone && !self.how.dry_run && !global.is_on_server() {
            global.open_to_write()?.tidy_cold_file()?;
        }
        let plan = match &self.owner {
            Some(owner) => store.plan_delete_owner(owner)?,
            None => store.plan_delete_several(&located?)?,
        };
        drop(store);
        for pinned in plan.all().iter().filter(|session| session.pinned) {
            ui::warn(format_args!("session {} is pinned", pinned.id));
        }
        self.how.carry_out(global, plan)
    }
}
