//! `secateur context restore`.

use crate::commands::shared::resolve_unattended;
use crate::global::Global;
use crate::ui::{self, text};
use anyhow::Result;
use secateur::Handle;

/// Put originals, or the messages that a compaction folded, back in the live transcript
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur context restore 20261001_0930 recall:3fa94c07d1e2b856")]
pub(crate) struct Args {
    /// The session's id, or a unique start of it
    session: String,
    /// The handle of one stub, with or without `recall:` [default: every stub]
    handle: Option<Handle>,
    /// Undo the latest compaction that `fit` made, and leave the stubs as they are
    #[arg(long, conflicts_with = "handle")]
    compaction: bool,
    /// Go ahead although the session is open and another process holds the store
    #[arg(long)]
    force: bool,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mut store = global.open_to_write()?;
        let session_id = resolve_unattended(&store, &self.session, self.force)?;
        let (report, noun) = match self.compaction {
            true => (store.restore_compaction(&session_id)?, "message"),
            false => (store.restore(&session_id, self.handle)?, "tool result"),
        };
        for handle in &report.missing {
            ui::warn(format_args!("the stub {handle} stays, as its original is no longer in the store"));
        }
        global.ui().print(&report, |out| writeln!(out, "Restored {}.", text::counted(report.restored, noun)))
    }
}
