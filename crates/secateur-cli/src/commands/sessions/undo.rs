//! `secateur sessions undo`.

use std::path::PathBuf;

use anyhow::Result;
use secateur::maintain::{Unrestored, undo};

use crate::failure::failed;
use crate::global::Global;
use crate::ui::{Bar, text};

const IDS_SHOWN: usize = 10;

/// Put back the rows that a dedupe removed, with their ids and all their columns
///
/// It also works after later appends and prunes, and running it twice is harmless.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions undo ~/.hermes/state.db.dedupe-20261001-093000.undo")]
pub(crate) struct Args {
    /// The undo file that `sessions dedupe` wrote
    file: PathBuf,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let report = undo(global.store_path()?, &self.file, &Bar::start())?;
        global.ui().print(&report, |out| match report.rows_present {
            0 => writeln!(out, "Restored {}.", text::counted(report.rows_restored, "row")),
            present => writeln!(
                out,
                "Restored {}; {} already there.",
                text::counted(report.rows_restored, "row"),
                text::count(present)
            ),
        })?;
        if report.unrestored.is_empty() {
            return Ok(());
        }
        let sessions: String = report.unrestored.iter().map(describe).collect();
        Err(failed(
            format!("these rows stay removed, as their session or their text is no longer in the store:{sessions}"),
            "if a session is frozen, thaw it and run the undo again",
        ))
    }
}

fn describe(rows: &Unrestored) -> String {
    let ids: Vec<_> = rows.message_ids.iter().take(IDS_SHOWN).map(i64::to_string).collect();
    let more = if rows.message_ids.len() > IDS_SHOWN { ", ..." } else { "" };
    let count = text::counted(rows.message_ids.len() as u64, "row");
    format!("\n  session {:?}: {count} ({}{more})", rows.session_id, ids.join(", "))
}
