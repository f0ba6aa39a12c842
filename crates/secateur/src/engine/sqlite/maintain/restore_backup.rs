//! Putting a backup or a recovered store in place, with its cold file, and keeping what it replaces.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::check::check;
use crate::disk::owner::create_folder;
use crate::disk::suffix::{COLD, JOURNAL, OF_SQLITE, WAL};
use crate::disk::{Draft, beside, folder_of, identity, remove_if_there, unused_name};
use crate::engine::check::{Finding, FindingKind};
use crate::engine::sqlite::cold::pairing::Mismatch;
use crate::engine::sqlite::cold::{self, ColdFile, inspect};
use crate::engine::sqlite::db::{Db, DbWriter};
use crate::engine::sqlite::holders::require_no_holders;
use crate::engine::sqlite::journal::JournalMode;
use crate::engine::sqlite::notes::Note;
use crate::engine::sqlite::open::application_id;
use crate::engine::sqlite::work::rebuild::Rebuild;
use crate::engine::sqlite::work::soundness::require_sound_pages;
use crate::engine::sqlite::work::space;
use crate::error::{Error, ErrorKind, Failure, InFile, Result};
use crate::hermes::cell::Cell;
use crate::progress::{Progress, step};
use crate::remedy::Remedy;

/// The draft's name for the checked copy of the backup, and for the copy of what it replaces.
const NEW: &str = "new";
const OLD: &str = "old";

/// A backup that has been copied to beside the store and checked there. Dropping the plan removes the copy.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct BackupRestorePlan {
    /// What the store will hold. Where the replaced files are kept is filled in by [`restore_backup`].
    pub report: BackupRestoreReport,
    /// The journal mode to use if the store is missing or damaged. By default it is the backup's.
    pub journal_mode: Option<JournalMode>,
    store: PathBuf,
    draft: Draft,
}

impl BackupRestorePlan {
    /// Whether there is a store, or at least its cold file, that the backup would replace.
    pub fn replaces_something(&self) -> bool {
        self.store.exists() || cold::path_for(&self.store).exists()
    }
}

/// What [`restore_backup`] puts in place.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BackupRestoreReport {
    /// The ids of the sessions in the backup, without the frozen ones.
    pub sessions: Vec<String>,
    /// Their rows in `messages`.
    pub rows: u64,
    /// The sessions in the cold file that the store will have.
    pub frozen_sessions: u64,
    /// Whether the store's own cold file stays, because the backup has frozen sessions and no cold file.
    pub keeps_cold_file: bool,
    /// The lesser faults that the backup's check found.
    pub findings: Vec<Finding>,
    /// The frozen sessions that will be missing or damaged afterwards. The rest is restored regardless.
    pub failures: Vec<Failure>,
    /// Whether the backup is known to be of another store than the one that it replaces.
    pub is_of_another_store: bool,
    /// Where the store that was replaced is kept. Its side files are beside it, under the same name.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub replaced: Option<PathBuf>,
    /// Where the cold file of that store is kept, if it had one.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub replaced_cold_file: Option<PathBuf>,
}

/// Copies a backup to beside the store and checks it. The store may be missing or damaged, but nobody may have it open.
///
/// If `backup` is a folder, the backup is the file in it that is named like the store.
pub fn plan_restore_backup(
    store: impl AsRef<Path>,
    backup: impl AsRef<Path>,
    progress: &dyn Progress,
) -> Result<BackupRestorePlan> {
    let (store, backup) = (store.as_ref(), backup.as_ref());
    let store = store.canonicalize().unwrap_or_else(|_| store.to_owned());
    let backup = if backup.is_dir() { backup.join(store.file_name().unwrap_or_default()) } else { backup.to_owned() };
    let backup = backup.canonicalize().in_file(&backup)?;
    if !backup.is_file() || store.exists() && !store.is_file() || identity(&backup).ok() == identity(&store).ok() {
        let message = format!("{} and {} are not two regular files", backup.display(), store.display());
        return Err(Error::invalid(message).with_hint("name a backup, or a store that was recovered"));
    }
    require_no_holders(&backup)?;
    require_unheld_if_there(&store)?;
    create_folder(folder_of(&store)).in_file(&store)?;
    let draft = Draft::beside(&beside(&store, ".restore"))?;
    progress.stage("Copying the backup", None);
    copy_into(&draft, NEW, &backup)?;
    let copy = draft.path(NEW);
    let mut report = examine(&copy, &store, progress).map_err(|error| error.renamed(&copy, &backup))?;
    let texts =
        report.failures.iter_mut().map(|it| &mut it.error).chain(report.findings.iter_mut().map(|it| &mut it.message));
    texts.for_each(|text| *text = text.replace(&*copy.to_string_lossy(), &backup.to_string_lossy()));
    Ok(BackupRestorePlan { report, journal_mode: None, store, draft })
}

fn require_unheld_if_there(store: &Path) -> Result<()> {
    if store.exists() { require_no_holders(store) } else { Ok(()) }
}

/// Copies the files of a store byte for byte, and returns the suffixes of those that exist.
fn copy_into(draft: &Draft, name: &str, store: &Path) -> Result<Vec<&'static str>> {
    let mut suffixes = vec![WAL, JOURNAL, COLD, ""];
    suffixes.retain(|suffix| beside(store, suffix).is_file());
    let bytes = suffixes.iter().filter_map(|suffix| beside(store, suffix).metadata().ok()).map(|file| file.len());
    space::require_room(folder_of(draft.folder()), bytes.sum())?;
    for suffix in &suffixes {
        let path = beside(store, suffix);
        io::copy(&mut File::open(&path).in_file(&path)?, &mut draft.create(&format!("{name}{suffix}"))?)
            .in_file(&path)?;
    }
    Ok(suffixes)
}

fn examine(copy: &Path, store: &Path, progress: &dyn Progress) -> Result<BackupRestoreReport> {
    let mut findings = check(copy, progress)?.findings;
    let is_grave = |it: &&Finding| matches!(it.kind, FindingKind::Pages | FindingKind::TableIndex);
    if let Some(finding) = findings.iter().find(is_grave) {
        let message = format!("the backup is damaged ({}); nothing was changed", finding.message);
        return Err(Error::new(ErrorKind::Damaged, message).with_remedy(Remedy::RecoverBackup).at(copy.display()));
    }
    let backup = Db::open(copy)?;
    let keeps_cold_file =
        !cold::path_for(copy).exists() && cold::path_for(store).exists() && !Note::Frozen.all(&backup.conn)?.is_empty();
    let (frozen_sessions, failures) = examine_frozen(&backup, if keeps_cold_file { store } else { copy }, progress)?;
    let is_among_failures = |finding: &Finding| failures.iter().any(|it| finding.message.contains(&it.error));
    findings.retain(|it| !(it.kind == FindingKind::ColdFile && (keeps_cold_file || is_among_failures(it))));
    let mut ids = backup.conn.prepare("SELECT id FROM sessions ORDER BY rowid")?;
    let id = |row: &rusqlite::Row<'_>| Ok(row.get::<_, Cell>(0)?.text().unwrap_or_default().into());
    Ok(BackupRestoreReport {
        sessions: ids.query_map([], id)?.collect::<Result<_, _>>()?,
        rows: backup.conn.query_row("SELECT count(*) FROM messages", [], |row| row.get(0))?,
        frozen_sessions,
        failures,
        is_of_another_store: application_id(copy)
            .zip(application_id(store))
            .is_some_and(|(one, other)| one != other && one != 0 && other != 0),
        keeps_cold_file,
        findings,
        ..BackupRestoreReport::default()
    })
}

/// How many frozen sessions the backup will have with the cold file of `owner`, and what is wrong with them.
fn examine_frozen(backup: &Db, owner: &Path, progress: &dyn Progress) -> Result<(u64, Vec<Failure>)> {
    let cold = match ColdFile::open(&cold::path_for(owner)) {
        Err(error) if error.kind() == ErrorKind::Damaged => return Ok((0, vec![Failure::general(&error)])),
        cold => cold?,
    };
    let mut failures = cold.iter().map(|cold| inspect::verify(cold, progress)).collect::<Result<Vec<_>>>()?.concat();
    for id in Mismatch::between(backup, cold.as_ref())?.missing {
        let message = format!("session {id:?} was frozen when the backup was made, and no cold file has it");
        failures.push(Failure::of(&id, &Error::new(ErrorKind::Damaged, message)));
    }
    Ok((cold.map(|cold| cold.entries("")).transpose()?.map_or(0, |entries| entries.len() as u64), failures))
}

/// Keeps a copy of the store and its side files, and then puts the checked backup in their place.
///
/// A sound store keeps its inode and journal mode. One that SQLite cannot safely write is replaced as a file.
pub fn restore_backup(plan: BackupRestorePlan, progress: &dyn Progress) -> Result<BackupRestoreReport> {
    let BackupRestorePlan { mut report, journal_mode, store, draft } = plan;
    require_unheld_if_there(&store)?;
    progress.stage("Keeping what is replaced", None);
    let before = stamps(&store);
    let suffixes = copy_into(&draft, OLD, &store)?;
    if !suffixes.is_empty() {
        let kept = unused_name(&store, ".replaced-", "");
        suffixes.iter().try_for_each(|it| draft.publish(&format!("{OLD}{it}"), &beside(&kept, it), true))?;
        report.replaced_cold_file = suffixes.contains(&COLD).then(|| beside(&kept, COLD));
        report.replaced = (suffixes != [COLD]).then_some(kept);
    }
    step(progress, 0)?;
    let new = draft.path(NEW);
    let (page_size, own_mode) = settings_of(&new)?;
    let current = sound_settings_of(&store).filter(|(size, _)| *size == page_size);
    fold_logs(&new, current.map_or(journal_mode.unwrap_or(own_mode).made_safe_for(&store), |(_, mode)| mode))?;
    require_unheld_if_there(&store)?;
    if stamps(&store) != before {
        let message = format!("{} was written meanwhile; nothing was replaced", store.display());
        return Err(Error::new(ErrorKind::Stale, message).with_hint("stop Hermes, and try again"));
    }
    if current.is_some() {
        Rebuild::lock(&store, None, progress)?.overwrite_with(&new)?;
    } else {
        // SQLite would replay the old logs into the new file.
        OF_SQLITE.iter().try_for_each(|suffix| remove_if_there(&beside(&store, suffix)))?;
        draft.publish(NEW, &store, true)?;
        Rebuild::clear_work_files(&store)?;
    }
    if cold::path_for(&new).exists() {
        draft.publish(&format!("{NEW}{COLD}"), &cold::path_for(&store), true)?;
    } else if !report.keeps_cold_file {
        remove_if_there(&cold::path_for(&store))?;
    }
    Ok(report)
}

/// The size and time of the store and of its WAL, which change with any write. An empty WAL is as good as none.
fn stamps(store: &Path) -> [Option<(u64, std::time::SystemTime)>; 2] {
    let stamp = |file: fs::Metadata| Some((file.len(), file.modified().ok()?)).filter(|_| file.len() > 0);
    ["", WAL].map(|suffix| stamp(beside(store, suffix).metadata().ok()?))
}

/// A store's page size and journal mode.
fn settings_of(path: &Path) -> Result<(u32, JournalMode)> {
    let store = Db::open(path)?;
    Ok((store.conn.pragma_query_value(None, "page_size", |row| row.get(0))?, store.journal_mode()?))
}

/// `None` for a store that is missing or damaged, or that has the journal of a killed writer.
fn sound_settings_of(path: &Path) -> Option<(u32, JournalMode)> {
    let has_journal = beside(path, JOURNAL).metadata().is_ok_and(|journal| journal.len() > 0);
    let store = Some(path).filter(|_| !has_journal).and_then(|path| Db::open(path).ok())?;
    require_sound_pages(&store, || Ok(())).and_then(|()| settings_of(path)).ok()
}

/// Leaves a private copy as one file, in this journal mode.
fn fold_logs(copy: &Path, mode: JournalMode) -> Result<()> {
    let mut store = DbWriter::open(copy)?;
    store.take_over_wal();
    Ok(store.conn.execute_batch(&format!("PRAGMA journal_mode = DELETE; PRAGMA journal_mode = {mode}"))?)
}
