//! Where Claude Code and Codex keep their logs.

use std::env;
use std::path::PathBuf;

use anyhow::Result;

use crate::failure::failed;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum Agent {
    /// Claude Code, in CLAUDE_CONFIG_DIR or ~/.claude
    #[value(alias = "claude-code")]
    Claude,
    /// Codex, in CODEX_HOME or ~/.codex
    Codex,
}

impl Agent {
    pub(super) fn log_folders(self) -> Result<Vec<PathBuf>> {
        let (name, variable, usual, folders): (_, _, _, &[&str]) = match self {
            Self::Claude => ("Claude Code", "CLAUDE_CONFIG_DIR", ".claude", &["projects"]),
            Self::Codex => ("Codex", "CODEX_HOME", ".codex", &["sessions", "archived_sessions"]),
        };
        let named = env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
        let home = named.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(usual));
        let found: Vec<_> = folders.iter().map(|folder| home.join(folder)).filter(|folder| folder.is_dir()).collect();
        if found.is_empty() {
            let message = format!("{name} has no logs in {}", home.display());
            return Err(failed(message, format!("set {variable} to its folder, or name the logs")));
        }
        Ok(found)
    }
}
