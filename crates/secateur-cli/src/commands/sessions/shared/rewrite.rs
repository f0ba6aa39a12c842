//! The flags and notes that `optimize` and `optimize-storage` share.

use crate::ui::{self, text};
use secateur::maintain::{OptimizeOptions, OptimizeReport};
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
pub(crate) struct RewriteFlags {
    /// Build the compact copy in this folder, such as one on another disk
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// If other processes hold the store, work in place beside them; their writes wait, and may time out
    #[arg(long)]
    force: bool,
}

impl RewriteFlags {
    pub(crate) fn options(&self) -> OptimizeOptions {
        let mut options = OptimizeOptions::default().with_force(self.force);
        options.work_dir.clone_from(&self.work_dir);
        options
    }
}

pub(crate) fn note_pending(report: &OptimizeReport) {
    if report.bytes_pending > 0 {
        ui::note(format_args!(
            "the store and its WAL take {} more than that until the other processes have closed it",
            text::size(report.bytes_pending)
        ));
    }
}
