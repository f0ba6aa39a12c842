//! `secateur sessions optimize`.

use anyhow::Result;
use secateur::maintain::{needs_storage_upgrade, optimize};

use super::shared::phrases::{OLD_INDEXES, size_change};
use super::shared::profiles::Profiles;
use super::shared::rewrite::{RewriteFlags, note_pending};
use crate::global::Global;
use crate::ui::{self, Bar};

/// Merge the search indexes, return free pages to the disk and empty the WAL
///
/// No row changes. The work needs free space of about twice the resulting size.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions optimize --work-dir /mnt/spare")]
pub(crate) struct Args {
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
        let report = optimize(global.store_path()?, &self.place.options(), &Bar::start())?;
        global.ui().print(&report, |out| {
            writeln!(out, "Optimized: {}.", size_change(report.bytes_before, report.bytes_after))
        })?;
        note_pending(&report);
        if needs_storage_upgrade(&global.open_to_read()?)? {
            ui::hint(OLD_INDEXES);
        }
        Ok(())
    }
}
