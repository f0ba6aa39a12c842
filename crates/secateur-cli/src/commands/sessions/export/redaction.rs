//! What `--redact` knows of this user's secrets, and what it says afterwards.

use std::collections::BTreeMap;
use std::{env, fs, io};

use anyhow::Result;
use secateur::transfer::Redaction;

use crate::failure::failed;
use crate::global::Global;
use crate::home;
use crate::ui::{self, text};

/// The paths of the user's home and of Hermes's, and the values in the `.env` files of Hermes's home and the store's
/// folder.
pub(super) fn known_secrets(global: &Global) -> Result<Redaction> {
    let hermes_homes = Vec::from_iter(home::find(global.profile.as_deref()).into_iter().chain(home::root()));
    let users_home = env::home_dir();
    let is_elsewhere = |folder: &&std::path::PathBuf| users_home.as_ref().is_none_or(|home| !folder.starts_with(home));
    let homes = users_home.iter().chain(hermes_homes.iter().filter(is_elsewhere));
    let mut redaction = homes.fold(Redaction::default(), Redaction::with_home);
    let beside_store = global.store_path().ok().map(|store| store.with_file_name(".env"));
    for file in hermes_homes.iter().map(|folder| folder.join(".env")).chain(beside_store).filter(|file| !file.is_dir())
    {
        redaction = match fs::read(&file) {
            Ok(bytes) => redaction.with_dotenv(&String::from_utf8_lossy(&bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => redaction,
            Err(error) => {
                let message =
                    format!("{}: {error}; its values could not be masked, so nothing was written", file.display());
                return Err(failed(message, "run this as a user who can read that file"));
            }
        };
    }
    Ok(redaction)
}

pub(super) fn note_masked(counts: &BTreeMap<String, u64>) {
    let listed = Vec::from_iter(counts.iter().map(|(kind, &count)| format!("{kind}: {}", text::count(count))));
    ui::note(format_args!("masked {}", if listed.is_empty() { "nothing".to_owned() } else { listed.join("; ") }));
    ui::warn("no scan for secrets is complete, and images are not scanned: read the export before you share it");
}
