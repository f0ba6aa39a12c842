//! `secateur sessions unarchive`.

use crate::commands::shared::resolve_unfrozen;
use crate::global::Global;
use crate::ui::text;
use anyhow::Result;
use serde_json::json;

/// Bring archived sessions back into the lists
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions unarchive 20261001_0930")]
pub(crate) struct Args {
    /// Their ids, or a unique start of each; `list --all` shows them
    #[arg(required = true, value_name = "SESSION")]
    sessions: Vec<String>,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mut store = global.open_to_write()?;
        let ids =
            self.sessions.iter().map(|session| resolve_unfrozen(&store, session)).collect::<Result<Vec<_>, _>>()?;
        store.set_archived(&ids, false)?;
        let count = text::counted(ids.len() as u64, "session");
        global.ui().print(&json!({"sessions": ids}), |out| writeln!(out, "Not archived any more: {count}."))
    }
}
