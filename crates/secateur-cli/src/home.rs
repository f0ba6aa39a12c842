//! Finding Hermes's home folder.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// The folder that holds the profile's `state.db` and `config.yaml`.
pub(crate) fn find(profile: Option<&str>) -> Result<PathBuf> {
    let named = std::env::var_os("HERMES_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let root = named.or_else(|| Some(std::env::home_dir()?.join(".hermes"))).context("there is no home folder")?;
    Ok(match profile {
        None | Some("default") => root,
        Some(name) => root.join("profiles").join(name),
    })
}
