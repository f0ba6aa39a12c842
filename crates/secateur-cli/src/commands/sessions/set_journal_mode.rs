//! `secateur sessions set-journal-mode`.

use anyhow::Result;
use secateur::maintain::{JournalMode, set_journal_mode};
use serde_json::json;

use super::shared::profiles::Profiles;
use crate::global::Global;
use crate::ui;

/// Switch the store between a write-ahead log and a rollback journal, with Hermes stopped
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions set-journal-mode delete")]
pub(crate) struct Args {
    /// `delete` is the rollback journal, which is also safe on a shared mount
    #[arg(value_parser = ["delete", "wal"], ignore_case = true)]
    mode: String,
    /// Go ahead if other processes can neither be seen nor ruled out
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    profiles: Profiles,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mode = if self.mode.eq_ignore_ascii_case("wal") { JournalMode::Wal } else { JournalMode::Delete };
        self.profiles.run(global, |global| {
            let earlier = set_journal_mode(global.store_path()?, mode, self.force)?;
            let result = json!({"journal_mode": mode.to_string(), "journal_mode_before": earlier.to_string()});
            global.ui().print(&result, |out| match earlier == mode {
                true => writeln!(out, "The journal mode is {mode} already."),
                false => writeln!(out, "Journal mode: {earlier} -> {mode}."),
            })?;
            if mode == JournalMode::Wal && earlier != mode {
                ui::note("a WAL is safe only if Hermes's SQLite is 3.51.3 or later; `hermes doctor` warns if it is not");
            }
            if global.is_in_hermes_home() && global.journal_mode()? != mode {
                ui::hint(format_args!(
                    "Hermes's config asks for the other mode; `secateur config set database.journal_mode {mode}` keeps this one"
                ));
            }
            Ok(())
        })
    }
}
