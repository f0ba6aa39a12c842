//! `secateur completions`.

use std::io::{self, Write};

use anyhow::Result;
use clap_complete::Shell;

use crate::global::Global;

/// Print a script that completes commands and flags in your shell
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur completions bash > ~/.local/share/bash-completion/completions/secateur")]
pub(crate) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Args {
    pub(crate) fn run(self, global: &Global, mut commands: clap::Command) -> Result<()> {
        // Generate into a buffer: the generator panics on a write error, such as a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut commands, "secateur", &mut script);
        match global.ui().json {
            true => global.ui().print(&String::from_utf8_lossy(&script), |_| Ok(())),
            false => Ok(io::stdout().write_all(&script)?),
        }
    }
}
