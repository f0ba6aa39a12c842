//! One store, what it must hold, and the check after each step.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use secateur::{Handle, Store};
use serde_json::Value;
use tempfile::TempDir;

use crate::place;
use crate::snapshot::{self, Version, Words, message_of, words_in};

pub(crate) type Checked<T> = Result<T, Box<dyn std::error::Error>>;
/// Whether the action found something to do.
pub(crate) type Outcome = Checked<bool>;
pub(crate) type Action = fn(&mut Life) -> Outcome;

pub(crate) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Checked<()> {
    if holds { Ok(()) } else { Err(otherwise().into()) }
}

pub(crate) struct Life {
    folder: TempDir,
    pub(crate) path: PathBuf,
    pub(crate) random: Rng,
    /// What the current step chose, for the report of a failure.
    pub(crate) details: Vec<String>,
    serial: u32,
    /// The sessions as the last step left them. A step edits this to say what it wrote or meant to remove.
    pub(crate) versions: Vec<Version>,
    /// Every transcript that a writer has left, by identity. No other may ever be live.
    pub(crate) transcripts: BTreeMap<String, Vec<Vec<Value>>>,
    /// The words that were written to each session, by identity. An export may add those of its ancestors.
    pub(crate) written: BTreeMap<String, Words>,
    pub(crate) originals: BTreeMap<Handle, String>,
    /// For each summary, the words that it may lead to.
    pub(crate) summarized: BTreeMap<String, Words>,
    /// Every id that a session has had.
    pub(crate) ids: BTreeSet<String>,
    /// The stubs that a branch began with, each with the branch's identity.
    pub(crate) inherited: BTreeSet<(String, Handle)>,
    /// The messages that only deleted sessions had.
    pub(crate) deleted: BTreeSet<String>,
    /// Originals that were only in a file that the user replaced.
    pub(crate) thrown_away: BTreeSet<Handle>,
    pub(crate) backup: Option<(PathBuf, Vec<Version>)>,
    pub(crate) undo_files: Vec<PathBuf>,
    /// The store and its cold file are from different times, so a command may refuse to work on them.
    pub(crate) mismatched: bool,
    /// The user has put a backup in place, which may have taken away an ancestor of a frozen session.
    pub(crate) has_replaced_a_file: bool,
}

impl Life {
    pub(crate) fn new() -> Self {
        // In memory, a commit waits for no disk.
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let path = place::create(folder.path().join("state.db")).unwrap();
        Self {
            folder,
            path,
            random: Rng::with_seed(0),
            details: Vec::new(),
            serial: 0,
            versions: Vec::new(),
            transcripts: BTreeMap::new(),
            written: BTreeMap::new(),
            originals: BTreeMap::new(),
            summarized: BTreeMap::new(),
            ids: BTreeSet::new(),
            inherited: BTreeSet::new(),
            deleted: BTreeSet::new(),
            thrown_away: BTreeSet::new(),
            backup: None,
            undo_files: Vec::new(),
            mismatched: false,
            has_replaced_a_file: false,
        }
    }

    pub(crate) fn next_number(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn new_path(&mut self, kind: &str) -> PathBuf {
        let name = format!("{kind}{}", self.next_number());
        self.folder.path().join(name)
    }

    pub(crate) fn store(&self) -> secateur::Result<Store> {
        place::open(&self.path)
    }

    pub(crate) fn pick(&mut self, wanted: impl Fn(&Version) -> bool) -> Option<Version> {
        let candidates = Vec::from_iter(self.versions.iter().filter(|version| wanted(version)));
        let version = self.random.choice(candidates)?.clone();
        self.details.push(format!(
            "{} ({}{})",
            version.id,
            version.identity,
            if version.frozen { ", frozen" } else { "" }
        ));
        Some(version)
    }

    pub(crate) fn flip(&mut self, meaning: &str) -> bool {
        let heads = self.random.bool();
        if heads {
            self.details.push(meaning.to_owned());
        }
        heads
    }

    pub(crate) fn take_step(&mut self, action: Action, seed: u64) -> Outcome {
        self.random = Rng::with_seed(seed);
        self.details.clear();
        let outcome = action(self);
        if matches!(outcome, Ok(false)) {
            return outcome;
        }
        let found = self.check(&self.path, &self.versions)?;
        self.versions = found;
        outcome
    }

    /// The words that a session would hold if it had never been pruned.
    pub(crate) fn behind_stubs(&self, version: &Version) -> impl Iterator<Item = String> {
        let handles = version.handles.iter().filter(|handle| !self.thrown_away.contains(handle));
        handles.flat_map(|handle| words_in(&self.originals[handle]))
    }

    pub(crate) fn behind_summaries(&self, version: &Version) -> impl Iterator<Item = String> {
        version.summaries.iter().flat_map(|summary| self.summarized[summary].iter().cloned())
    }

    /// Requires that the store at `path` has all of `expected` and nothing deleted, and returns what it has.
    pub(crate) fn check(&self, path: &Path, expected: &[Version]) -> Checked<Vec<Version>> {
        let found = snapshot::take(path)?;
        for version in expected {
            let Version { id, identity, .. } = version;
            let same = Vec::from_iter(found.iter().filter(|other| other.identity == *identity));
            require(!same.is_empty(), || format!("session {id} ({identity}) is not exported"))?;
            let mut own = version.words.intersection(&self.written[identity]);
            let lost = own.find(|word| same.iter().all(|it| !it.words.contains(*word)));
            require(lost.is_none(), || format!("session {id} ({identity}) lacks {lost:?}"))?;
            let lost = self.behind_stubs(version).find(|word| found.iter().all(|it| !it.words.contains(word)));
            require(lost.is_none(), || format!("the original {lost:?} of a stub of {id} ({identity}) is gone"))?;
            require(same.iter().any(|other| other.live == version.live), || {
                format!("the transcript of {id} ({identity}) has changed")
            })?;
        }
        let store = place::open_to_read(path)?;
        for version in &found {
            let Version { id, identity, .. } = version;
            let back = version.words.iter().find(|word| self.deleted.contains(message_of(word)));
            require(back.is_none(), || format!("session {id} ({identity}) has the deleted {back:?}"))?;
            require(self.transcripts[identity].contains(&version.live), || {
                format!("session {id} ({identity}) has a transcript that nobody wrote")
            })?;
            // An id names the session in the store. A frozen namesake's stubs are recalled once it is thawed.
            if version.frozen && found.iter().filter(|other| other.id == *id).count() > 1 {
                continue;
            }
            for handle in version.stubs().filter(|handle| !self.thrown_away.contains(handle)) {
                let body = store.recall_anywhere(id, handle).map_err(|error| format!("a stub is stranded: {error}"))?;
                require(body == self.originals[&handle].as_bytes(), || format!("{handle} recalls another body"))?;
            }
            for handle in version.summarized().filter(|_| !self.has_replaced_a_file) {
                store.recall_anywhere(id, handle).map_err(|error| format!("a summary is stranded: {error}"))?;
            }
        }
        Ok(found)
    }
}
