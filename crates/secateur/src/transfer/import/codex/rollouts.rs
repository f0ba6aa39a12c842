//! Finding the files of a Codex thread by their names.
//!
//! A thread starts in `rollout-TIME-THREAD.jsonl`. Each revert continues it in `rollout-TIME-THREAD_ROLLOUT.jsonl`.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::transfer::import::source::{self, Event};

const FOLDERS: [&str; 2] = ["sessions", "archived_sessions"];
const TIME_CHARS: usize = "2026-01-01T00-00-00-".len();

/// The rollout files in one Codex home, or in one plain folder.
#[derive(Default)]
pub(crate) struct Rollouts {
    /// By thread id and then by rollout id. Ids grow with time.
    threads: HashMap<String, BTreeMap<String, PathBuf>>,
    thread_of_rollout: HashMap<String, String>,
    /// The names that the user has given to threads.
    names: HashMap<String, String>,
}

impl Rollouts {
    /// The Codex home that a rollout file is in, or else its folder. `None` for a file with another kind of name.
    pub(crate) fn root_of(file: &Path) -> Option<PathBuf> {
        ids_in(file)?;
        let file = std::path::absolute(file).ok()?;
        let sessions = file.ancestors().take(5).find(|folder| FOLDERS.iter().any(|name| folder.ends_with(name)));
        Some(sessions.unwrap_or(&file).parent()?.to_owned())
    }

    pub(crate) fn under(root: &Path) -> Self {
        let mut rollouts = Self::default();
        let walks =
            FOLDERS.map(|name| WalkDir::new(root.join(name))).into_iter().chain([WalkDir::new(root).max_depth(1)]);
        // While Codex packs a file, both forms exist. The plain one sorts first, and is the one to read.
        for file in walks.flat_map(|walk| walk.sort_by_file_name()).flatten() {
            if let Some((thread, rollout)) = ids_in(file.path()) {
                rollouts.thread_of_rollout.insert(rollout.to_owned(), thread.to_owned());
                let files = rollouts.threads.entry(thread.to_owned()).or_default();
                files.entry(rollout.to_owned()).or_insert_with(|| file.path().to_owned());
            }
        }
        // Names are optional, and a damaged line costs only its own.
        _ = source::each_value(&root.join("session_index.jsonl"), &(), |event| {
            if let Event::Value(value) = event {
                let entry = value.object().unwrap_or_default();
                rollouts.names.extend(entry.text("id").zip(entry.text("thread_name")));
            }
            Ok(())
        });
        rollouts
    }

    /// The id of the thread that a file belongs to, by its name.
    pub(crate) fn thread_in(file: &Path) -> Option<&str> {
        ids_in(file).map(|(thread, _)| thread)
    }

    /// A thread's files, the oldest first.
    pub(crate) fn files_of(&self, thread: &str) -> Vec<PathBuf> {
        self.threads.get(thread).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub(crate) fn name_of(&self, thread: &str) -> Option<&str> {
        self.names.get(thread).map(String::as_str)
    }

    pub(super) fn file(&self, rollout: &str) -> Option<&Path> {
        Some(self.threads.get(self.thread_of_rollout.get(rollout)?)?.get(rollout)?)
    }
}

/// The thread id and the rollout id in a file's name.
fn ids_in(file: &Path) -> Option<(&str, &str)> {
    let (stem, ending) = file.file_name()?.to_str()?.strip_prefix("rollout-")?.split_once(".jsonl")?;
    let ids = stem.get(TIME_CHARS..).filter(|ids| !ids.is_empty() && ["", ".zst", ".gz"].contains(&ending))?;
    Some(ids.split_once('_').unwrap_or((ids, ids)))
}
