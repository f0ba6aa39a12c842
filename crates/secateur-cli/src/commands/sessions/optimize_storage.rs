//! `secateur sessions optimize-storage`.

use super::shared::phrases::size_change;
use super::shared::profiles::Profiles;
use super::shared::rewrite::{RewriteFlags, note_pending};
use crate::global::Global;
use crate::ui::{self, Bar};
use anyhow::Result;
use secateur::maintain::optimize_storage;

/// Replace the search indexes of an older Hermes, which keep their own copies of all text
///
/// No message changes. It is safe to interrupt and run again, and it finishes a migration that Hermes left half done.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions optimize-storage")]
pub(crate) struct Args {
    /// Work in place and leave the freed pages in the file, which needs far less free space
    #[arg(long, conflicts_with = "work_dir")]
    no_vacuum: bool,
    #[command(flatten)]
    place: RewriteFlags,
    #[command(flatten)]
    profiles: Profiles,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.profiles.run(global, |global| self.run_on_store(global))
    }

    fn run_on_store(&self, global: &Global) -> Result<()> {
        let mut options = self.place.options();
        options.keep_free_pages = self.no_vacuum;
        let report = optimize_storage(global.store_path()?, &options, &Bar::start())?;
        global.ui().print(&report, |out| match report.upgraded {
            true => {
                writeln!(out, "Replaced the search indexes: {}.", size_change(report.bytes_before, report.bytes_after))
            }
            false => writeln!(out, "The search indexes already have the current layout."),
        })?;
        note_pending(&report);
        if report.upgraded {
            ui::note(
                "Hermes 0.19 still reads and writes this store, but its `sessions repair` would damage these indexes",
            );
        }
        if report.upgraded && self.no_vacuum {
            ui::hint("`secateur sessions optimize` returns the freed pages to the disk");
        }
        Ok(())
    }
}
