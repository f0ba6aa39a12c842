//! `secateur sessions backup`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use secateur::maintain::create_folder;

use super::shared::profiles::Profiles;
use crate::errors::require_no_failures;
use crate::global::Global;
use crate::ui::{Bar, text};

/// Write a consistent, compact, checked copy of the store and its cold file, also while Hermes runs
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions backup /mnt/backup/state-2026-10-01.db")]
pub(crate) struct Args {
    /// The file to write, or a folder to write into. The cold file's copy gets the same name with .cold added.
    /// With --all-profiles, each profile gets a folder in it
    output: PathBuf,
    /// Replace an earlier backup of that name
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    profiles: Profiles,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.profiles.run(global, |global| self.run_on_store(global))
    }

    fn run_on_store(&self, global: &Global) -> Result<()> {
        let mut output = self.output.clone();
        if let Some(profile) = global.profile.as_ref().filter(|_| self.profiles.all_profiles) {
            output.push(profile);
            create_folder(&output).with_context(|| format!("{} was not created", output.display()))?;
        }
        let report = global.open_to_read()?.backup(&output, self.force, &Bar::start())?;
        let files: Vec<_> =
            [&report.file].into_iter().chain(&report.cold_file).map(|file| file.to_string_lossy()).collect();
        let (size, files) = (text::size(report.bytes), text::line(&files.join(" and ")));
        global.ui().print(&report, |out| writeln!(out, "Backed up {size} to {files}"))?;
        require_no_failures(&report.failures)
    }
}
