//! `secateur context prune` and `restore`.

use anyhow::Result;
use secateur::maintain::holders;
use secateur::{Handle, PruneReport, ReadOnlyStore};

use super::policy::PolicyFlags;
use crate::commands::Global;
use crate::config::Config;
use crate::failure::failed;
use crate::ui::{self, text};

/// Replace a session's old, bulky tool results with one-line stubs
///
/// Only the changed rows are written. Each original stays searchable, and `recall` and `restore` bring it back.
/// A setting that no flag gives is taken from Hermes's config, and failing that from the defaults below.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur context prune 20261001_0930 --prune-tokens 12000")]
pub(crate) struct PruneArgs {
    /// The session's id, or a unique start of it
    session: String,
    /// Show the stubs that would be written, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead although the session is open and another process holds the store
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// Put one or all originals back in the live transcript
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur context restore 20261001_0930 recall:3fa94c07d1e2b856")]
pub(crate) struct RestoreArgs {
    /// The session's id, or a unique start of it
    session: String,
    /// The handle of one stub, with or without `recall:` [default: every stub]
    handle: Option<Handle>,
    /// Go ahead although the session is open and another process holds the store
    #[arg(long)]
    force: bool,
}

impl PruneArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let config = Config::load(global)?;
        config.complaints(&["compression"]).into_iter().for_each(ui::warn);
        let policy = self.policy.over(config.policy());
        let (report, stubs) = if self.dry_run {
            let store = global.open_to_read()?;
            let plan = store.session(&Global::thawed_session(&store, &self.session)?)?.plan(&policy, None);
            (PruneReport::from(&plan), plan.edits)
        } else {
            let mut store = global.open_to_write()?;
            let mut session = store.session(&resolve_unattended(&store, &self.session, self.force)?)?;
            (session.prune(&mut store, &policy, None)?, Vec::new())
        };
        global.ui().print(&report, |out| {
            let (before, after) = (text::count(report.tokens_before), text::count(report.tokens_after));
            if let Some(reason) = report.reason {
                return writeln!(out, "Nothing to prune at {before} tokens: {reason}.");
            }
            stubs.iter().try_for_each(|edit| writeln!(out, "{}", text::line(&edit.replacement.text())))?;
            let verb = if self.dry_run { "Would prune" } else { "Pruned" };
            writeln!(out, "{verb} {}: {before} -> {after} tokens.", text::counted(report.edits, "tool result"))
        })
    }
}

impl RestoreArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mut store = global.open_to_write()?;
        let session_id = resolve_unattended(&store, &self.session, self.force)?;
        let report = store.restore(&session_id, self.handle)?;
        for handle in &report.missing {
            ui::warn(format_args!("the stub {handle} stays, as its original is no longer in the store"));
        }
        global.ui().print(&report, |out| writeln!(out, "Restored {}.", text::counted(report.restored, "tool result")))
    }
}

/// The session's id, unless an agent may hold it in memory: that agent would publish its own copy over our edit.
fn resolve_unattended(store: &ReadOnlyStore, session: &str, force: bool) -> Result<String> {
    let id = Global::thawed_session(store, session)?;
    if !force
        && store.session_info(&id)?.ended_at.is_none()
        && let Some(holder) = holders(store.path())?.first()
    {
        let message = format!("session {id:?} is open and {holder} holds the store; nothing was changed");
        return Err(failed(message, "stop that process, or add --force if it is not working on this session"));
    }
    Ok(id)
}
