//! The file in which `tidy` notes its last run and the backups that it made. See `docs/formats/store.md`.
//!
//! It lies beside the store, so that it can record a failure to open the store, and outlives a restore.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::disk::{Draft, beside};
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::time::now;

pub(crate) const SUFFIX: &str = ".tidy.json";
const VERSION: u32 = 1;
const DRAFT: &str = "log";

/// The last run of [`tidy`](crate::maintain::tidy) on a store.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LastTidy {
    /// When it began, in Unix seconds.
    pub started_at: f64,
    /// When it ended. `None` if it is still running or was killed.
    pub ended_at: Option<f64>,
    /// Its first failure.
    pub error: Option<String>,
    /// What it left undone, and why.
    pub warnings: Vec<String>,
    /// How much smaller the store became.
    pub bytes_freed: u64,
}

/// A backup that a tidy made.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OwnBackup {
    /// Its absolute path in Base64, since a path need not be UTF-8.
    path: String,
    /// Its size and modification time. `None` until it is complete.
    pub(crate) stamp: Option<(u64, i64)>,
    /// When it was begun, in Unix seconds.
    pub(crate) made_at: f64,
    #[serde(flatten)]
    pub(crate) contents: Contents,
    /// Why it must stay. Once set it is never cleared, since a store that has lost text grows again.
    pub(crate) stays_because: Option<String>,
}

/// What a store or a backup holds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Contents {
    /// The store's token, if it has one.
    pub(crate) store: Option<String>,
    /// The sessions that are not frozen, and their messages.
    pub(crate) sessions: u64,
    pub(crate) messages: u64,
    pub(crate) frozen_sessions: u64,
}

fn stamp_of(file: &Path) -> Option<(u64, i64)> {
    fs::symlink_metadata(file).ok().filter(fs::Metadata::is_file).map(|found| (found.len(), found.mtime()))
}

impl OwnBackup {
    pub(crate) fn planned(file: &Path) -> Self {
        Self { path: BASE64_STANDARD.encode(file.as_os_str().as_bytes()), made_at: now(), ..Self::default() }
    }

    pub(crate) fn made(self, contents: Contents) -> Self {
        Self { stamp: stamp_of(&self.path()), contents, ..self }
    }

    pub(crate) fn path(&self) -> PathBuf {
        OsStr::from_bytes(&BASE64_STANDARD.decode(&self.path).unwrap_or_default()).into()
    }

    /// `None` if the file is gone or was written to, or if its run was killed. It is then never removed.
    pub(crate) fn if_unchanged(&self) -> Option<Self> {
        (self.stamp.is_some() && self.stamp == stamp_of(&self.path())).then(|| self.clone())
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Entries {
    v: u32,
    last_run: Option<LastTidy>,
    /// The oldest first.
    backups: Vec<OwnBackup>,
}

#[derive(Debug)]
pub(crate) struct Log {
    file: PathBuf,
    entries: Entries,
    /// Its lock keeps a second tidy out. Without one, nothing is saved.
    draft: Option<Draft>,
}

impl Log {
    /// A log that is missing or unreadable counts as empty, so that no backup is removed on its word.
    pub(crate) fn read_only(store: &Path) -> Self {
        let file = beside(&store.canonicalize().unwrap_or_else(|_| store.to_owned()), SUFFIX);
        let json = file.is_file().then(|| fs::read(&file).ok()).flatten().unwrap_or_default();
        Self { file, entries: serde_json::from_slice(&json).unwrap_or_default(), draft: None }
    }

    pub(crate) fn lock(store: &Path) -> Result<Self> {
        let draft = Draft::beside(&Self::read_only(store).file).map_err(|error| match error.kind() {
            ErrorKind::Busy => Error::new(ErrorKind::Busy, format!("another tidy is running on {}", store.display()))
                .with_hint("wait for it to finish"),
            _ => error,
        })?;
        let log = Self { draft: Some(draft), ..Self::read_only(store) };
        if log.entries.v > VERSION {
            let message =
                format!("{} has version {}, and this Secateur reads {VERSION}", log.file.display(), log.entries.v);
            return Err(Error::new(ErrorKind::Unsupported, message).with_hint("upgrade Secateur"));
        }
        Ok(log)
    }

    pub(crate) fn last_run(self) -> Option<LastTidy> {
        self.entries.last_run
    }

    pub(crate) fn backups(&self) -> &[OwnBackup] {
        &self.entries.backups
    }

    pub(crate) fn save_run(&mut self, run: &LastTidy) -> Result<()> {
        self.entries.last_run = Some(run.clone());
        self.save()
    }

    pub(crate) fn save_backups(&mut self, backups: Vec<OwnBackup>) -> Result<()> {
        self.entries.backups = backups;
        self.save()
    }

    fn save(&mut self) -> Result<()> {
        let Some(draft) = &self.draft else { return Ok(()) };
        self.entries.v = VERSION;
        crate::disk::remove_if_there(&draft.path(DRAFT))?;
        let json = format!("{:#}\n", serde_json::json!(self.entries));
        draft.create(DRAFT)?.write_all(json.as_bytes()).in_file(&self.file)?;
        draft.publish(DRAFT, &self.file, true)
    }
}
