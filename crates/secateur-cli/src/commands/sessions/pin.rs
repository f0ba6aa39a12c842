//! `secateur sessions pin` and `unpin`.

use anyhow::Result;
use serde_json::json;

use crate::commands::shared::resolve_unfrozen;
use crate::errors;
use crate::failure::failed;
use crate::global::Global;
use crate::ui::text;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Their ids, or a unique start of each
    #[arg(required = true, value_name = "SESSION")]
    sessions: Vec<String>,
}

impl Args {
    /// As in Hermes, an id that is not found does not keep the others from being pinned.
    pub(crate) fn run(self, global: &Global, pinned: bool) -> Result<()> {
        let mut store = global.open_to_write()?;
        let resolve = |typed: &String| resolve_unfrozen(&store, typed).map_err(|error| errors::report(&error)).ok();
        let ids: Vec<_> = self.sessions.iter().filter_map(resolve).collect();
        store.set_pinned(&ids, pinned)?;
        let verb = if pinned { "Pinned" } else { "Unpinned" };
        global.ui().print(&json!({"sessions": ids}), |out| {
            ids.iter().try_for_each(|id| writeln!(out, "{verb} session '{}'.", text::line(id)))
        })?;
        match (self.sessions.len() - ids.len()) as u64 {
            0 => Ok(()),
            count => {
                Err(failed(format!("left as before: {}", text::counted(count, "session")), "see the errors above"))
            }
        }
    }
}
