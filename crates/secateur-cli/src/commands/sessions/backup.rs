//! `secateur sessions backup`.

use std::path::PathBuf;

use anyhow::Result;

use crate::errors::require_no_failures;
use crate::global::Global;
use crate::ui::{Bar, text};

/// Write a consistent, compact, checked copy of the store and its cold file, also while Hermes runs
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions backup /mnt/backup/state-2026-10-01.db")]
pub(crate) struct Args {
    /// The file to write, or a folder to write into. The cold file's copy gets the same name with .cold added
    output: PathBuf,
    /// Replace an earlier backup of that name
    #[arg(long)]
    force: bool,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let report = global.open_to_read()?.backup(&self.output, self.force, &Bar::start())?;
        let files: Vec<_> =
            [&report.file].into_iter().chain(&report.cold_file).map(|file| file.to_string_lossy()).collect();
        let (size, files) = (text::size(report.bytes), text::line(&files.join(" and ")));
        global.ui().print(&report, |out| writeln!(out, "Backed up {size} to {files}"))?;
        require_no_failures(&report.failures)
    }
}
