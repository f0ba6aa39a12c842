//! `secateur sessions optimize` and `optimize-storage`.

use std::path::PathBuf;

use anyhow::Result;
use secateur::maintain::{OptimizeOptions, OptimizeReport, needs_storage_upgrade, optimize, optimize_storage};

use super::size_change;
use crate::commands::Global;
use crate::ui::{self, Bar, text};

/// Merge the search indexes, return free pages to the disk and empty the WAL
///
/// No row changes. The work needs free space of about twice the resulting size.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions optimize --work-dir /mnt/spare")]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,
}

/// Replace the search indexes of an older Hermes, which keep their own copies of all text
///
/// No message changes. It is safe to interrupt and run again, and it finishes a migration that Hermes left half done.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions optimize-storage")]
pub(crate) struct StorageArgs {
    /// Work in place and leave the freed pages in the file, which needs far less free space
    #[arg(long, conflicts_with = "work_dir")]
    no_vacuum: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(Debug, clap::Args)]
struct Place {
    /// Build the compact copy in this folder, such as one on another disk
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// If other processes hold the store, work in place beside them; their writes wait, and may time out
    #[arg(long)]
    force: bool,
}

impl Place {
    fn options(self) -> OptimizeOptions {
        let mut options = OptimizeOptions::default();
        (options.work_dir, options.force) = (self.work_dir, self.force);
        options
    }
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let report = optimize(global.store_path()?, &self.place.options(), &Bar::start())?;
        global.ui().print(&report, |out| {
            writeln!(out, "Optimized: {}.", size_change(report.bytes_before, report.bytes_after))
        })?;
        note_pending(&report);
        if needs_storage_upgrade(&global.open_to_read()?)? {
            ui::hint("the search indexes have an old layout; `secateur sessions optimize-storage` replaces them");
        }
        Ok(())
    }
}

impl StorageArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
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

fn note_pending(report: &OptimizeReport) {
    if report.bytes_pending > 0 {
        ui::note(format_args!(
            "the store and its WAL take {} more than that until the other processes have closed it",
            text::size(report.bytes_pending)
        ));
    }
}
