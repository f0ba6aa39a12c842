//! `secateur sessions check`.

use anyhow::Result;
use secateur::maintain::{self};

use super::shared::findings::{next_step, write_findings};
use super::shared::phrases::OLD_INDEXES;
use super::shared::profiles::Profiles;
use crate::failure::failed;
use crate::global::Global;
use crate::ui::{self, Bar, text};

const NEVER_CHECKED: &str =
    "not checked: undo files and backups; times and JSON in tables other than sessions and messages";

/// Look for damage in the pages, the indexes, the text of every table and the cold file; nothing is changed
///
/// The exit status is 1 if anything is found.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions check --json")]
pub(crate) struct Args {
    #[command(flatten)]
    profiles: Profiles,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.profiles.run(global, Self::run_on_store)
    }

    pub(super) fn run_on_store(global: &Global) -> Result<()> {
        let is_file = !global.is_on_server();
        // A file may be too damaged to open.
        let report = match is_file {
            true => maintain::check(global.store_path()?, &Bar::start())?,
            false => maintain::check_store(&global.open_to_read()?, &Bar::start())?,
        };
        report.notes.iter().for_each(ui::note);
        if is_file {
            ui::note(NEVER_CHECKED);
        }
        global.ui().print(&report, |out| match report.findings.is_empty() {
            true => writeln!(out, "The store is sound."),
            false => write_findings(out, "", &report.findings),
        })?;
        match report.findings.len() as u64 {
            0 if is_file && maintain::needs_storage_upgrade(&global.open_to_read()?)? => {
                ui::hint(OLD_INDEXES);
                Ok(())
            }
            0 => Ok(()),
            count => Err(failed(format!("found {}", text::counted(count, "problem")), next_step(&report.findings))),
        }
    }
}
