//! `secateur sessions rename`.

use anyhow::Result;
use serde_json::json;

use crate::commands::shared::resolve_unfrozen;
use crate::global::Global;
use crate::ui::text;

/// Set a session's title
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions rename 20261001_0930 Pruning the roses")]
pub(crate) struct Args {
    /// Its id, or a unique start of it
    session: String,
    /// The title, which no other session may have
    #[arg(required = true)]
    title: Vec<String>,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mut store = global.open_to_write()?;
        let id = resolve_unfrozen(&store, &self.session)?;
        let title = store.rename(&id, &self.title.join(" "))?;
        global.ui().print(&json!({"session_id": id, "title": title}), |out| {
            writeln!(out, "Session '{}' renamed to: {}", text::line(&id), text::line(&title))
        })
    }
}
