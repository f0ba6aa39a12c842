//! `secateur context prune`.

use anyhow::Result;
use secateur::PruneReport;

use super::policy::PolicyFlags;
use crate::commands::shared::{resolve_unattended, resolve_unfrozen};
use crate::global::Global;
use crate::ui::{self, text};

/// Replace a session's old, bulky tool results with one-line stubs
///
/// Only the changed rows are written. Each original stays searchable, and `recall` and `restore` bring it back.
/// A setting that no flag gives is taken from Hermes's config, and failing that from the defaults below.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur context prune 20261001_0930 --prune-tokens 12000")]
pub(crate) struct Args {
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

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let config = global.config()?;
        config.complaints(&["compression"]).into_iter().for_each(ui::warn);
        let policy = self.policy.over(config.policy());
        let (report, stubs) = if self.dry_run {
            let store = global.open_to_read()?;
            let plan = store.session(&resolve_unfrozen(&store, &self.session)?)?.plan(&policy, None);
            (PruneReport::from(&plan), plan.edits)
        } else {
            let mut store = global.open_to_write()?;
            let mut session = store.session(&resolve_unattended(&store, &self.session, self.force)?)?;
            (session.prune(&mut store, &policy, None)?, Vec::new())
        };
        if let Some(window) = policy.context_window.filter(|_| report.over_window) {
            ui::warn(format_args!(
                "the transcript is still larger than the context window of {} tokens",
                text::count(window)
            ));
            ui::hint("`secateur context fit` brings it within a budget");
        }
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
