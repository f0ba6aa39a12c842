//! Prints which store a command uses, and warns about risks such as replication, file sync or an unsafe journal mode.

use std::path::{Path, PathBuf};

use secateur::maintain::{JournalMode, Surroundings, surroundings};

use crate::config::Config;
use crate::ui::{self, text};

/// `hermes update` takes a snapshot before updating, but skips files larger than this.
const SNAPSHOT_LIMIT: u64 = 1 << 30;

/// A store that a command is about to use.
pub(crate) struct Subject {
    pub(crate) store: PathBuf,
    pub(crate) config: PathBuf,
    pub(crate) profile: Option<String>,
}

impl Subject {
    /// Names the store on stderr, and warns if Hermes keeps its sessions elsewhere.
    pub(crate) fn announce(&self) -> Config {
        let store = std::path::absolute(&self.store).unwrap_or_else(|_| self.store.clone());
        let profile = self.profile.as_ref().map(|name| format!(" (profile {name})")).unwrap_or_default();
        ui::store(text::line(&format!("{}{profile}", store.display())));
        // Ignore config errors here: a command that needs the config reports them itself.
        let config = Config::read(self.config.clone()).unwrap_or_else(|_| Config::defaults());
        let provider = config.effective("persistence.provider");
        if let Some(provider) = provider.as_str().filter(|name| !["", "sqlite"].contains(&name.trim())) {
            ui::warn(format_args!(
                "persistence.provider is {provider:?} in {}, so this file may not be the store that Hermes uses",
                self.config.display()
            ));
        }
        config
    }

    /// Like `announce`, but also prints the maintenance warnings. Errors in the store itself are left to the command.
    pub(crate) fn announce_with_warnings(&self) {
        let config = self.announce();
        if let Some(found) = self.store.is_file().then(|| surroundings(&self.store).ok()).flatten() {
            warnings(&found, &config, &self.store).into_iter().for_each(ui::warn);
        }
    }
}

/// `database.journal_mode`, if the config sets it.
pub(crate) fn configured_journal_mode(config: &Config) -> Option<JournalMode> {
    let key = "database.journal_mode";
    config.stored(key).map(|_| if config.effective(key) == "delete" { JournalMode::Delete } else { JournalMode::Wal })
}

fn warnings(found: &Surroundings, config: &Config, store: &Path) -> Vec<String> {
    let mut warnings = Vec::from_iter(journal_warning(found, configured_journal_mode(config), store));
    for replicator in &found.replicators {
        warnings.push(format!(
            "{replicator} replicates this store, or once did. Stop it before a dedupe, optimize or freeze, which \
             rewrite every page, and start it from a new snapshot afterwards. It does not replicate the cold file, \
             and replicas keep deleted text"
        ));
    }
    for program in &found.file_synchronisers {
        warnings.push(format!(
            "{program} synchronises this folder. It copies the store and its side files one by one, which can damage \
             them; exclude them, and synchronise a `secateur sessions backup` instead"
        ));
    }
    if found.file_bytes > SNAPSHOT_LIMIT && !takes_full_backup_before_update(config) {
        warnings.push(format!(
            "at {} this store is over the 1 GiB that `hermes update` includes in its snapshot; run \
             `secateur sessions backup` before you update Hermes",
            text::size(found.file_bytes)
        ));
    }
    if found.is_from_hermes_0_19 {
        warnings.push(
            "this store is from Hermes 0.19 or earlier, whose /retry deletes a session's archived rows, and with them \
             the originals of pruned results; update Hermes, or keep backups"
                .into(),
        );
    }
    warnings
}

fn journal_warning(found: &Surroundings, configured: Option<JournalMode>, store: &Path) -> Option<String> {
    let convert = |mode| {
        format!("stop Hermes and run `secateur sessions set-journal-mode {mode} --db {}`", text::shell_word(store))
    };
    match (found.journal_mode, &found.shared_file_system, configured) {
        (JournalMode::Wal, Some(file_system), _) => Some(format!(
            "the store is in WAL mode on a shared mount ({file_system}), which can corrupt it; set \
             database.journal_mode to delete, then {}",
            convert(JournalMode::Delete)
        )),
        (actual, None, Some(wanted)) if actual != wanted => Some(format!(
            "database.journal_mode is {wanted}, but the store is in {actual} mode and stays so; to change it, {}",
            convert(wanted)
        )),
        _ => None,
    }
}

fn takes_full_backup_before_update(config: &Config) -> bool {
    config.stored("updates.pre_update_backup").is_some_and(|mode| {
        mode == true
            || mode.as_str().is_some_and(|mode| ["full", "zip", "true"].contains(&&*mode.trim().to_lowercase()))
    })
}
