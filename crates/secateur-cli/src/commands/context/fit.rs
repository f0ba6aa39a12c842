//! `secateur context fit`.

use anyhow::Result;
use secateur::Fit;

use super::policy::PolicyFlags;
use crate::commands::shared::{resolve_unattended, resolve_unfrozen};
use crate::global::Global;
use crate::ui::{self, text};

/// Bring a session's live transcript within a budget of tokens
///
/// It prunes if that leaves room to go on, and otherwise folds the older messages into a summary, without a model.
/// Everything stays searchable, and `restore --compaction` puts the folded messages back.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur context fit 20261001_0930 --budget 48000")]
pub(crate) struct Args {
    /// The session's id, or a unique start of it
    session: String,
    /// The most tokens that the live transcript may have
    #[arg(long, value_name = "N")]
    budget: u64,
    /// Say what would be done, and change nothing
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
        let fit = Fit::new(self.budget).with_policy(self.policy.over(config.policy()));
        let report = if self.dry_run {
            let store = global.open_to_read()?;
            store.session(&resolve_unfrozen(&store, &self.session)?)?.plan_fit(&store, &fit)?
        } else {
            let mut store = global.open_to_write()?;
            let mut session = store.session(&resolve_unattended(&store, &self.session, self.force)?)?;
            session.fit(&mut store, &fit)?
        };
        global.ui().print(&report, |out| {
            let (before, after) = (text::count(report.tokens_before), text::count(report.tokens_after));
            let (fold, shorten) = if self.dry_run { ("Would fold", "Would shorten") } else { ("Folded", "Shortened") };
            if report.compacted {
                writeln!(out, "{fold} {} into a summary.", text::counted(report.folded, "message"))?;
            }
            if report.edits > 0 {
                writeln!(out, "{shorten} {}.", text::counted(report.edits, "tool result"))?;
            }
            match report.compacted || report.edits > 0 {
                true => writeln!(out, "{before} -> {after} tokens."),
                false => writeln!(out, "The transcript is within the budget, at {before} tokens."),
            }
        })
    }
}
