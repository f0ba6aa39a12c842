//! The backup that a tidy makes, and the removal of its older ones.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use super::TidyOptions;
use super::report::{Step, StepOutcome};
use crate::disk::owner::create_folder;
use crate::disk::{Draft, unused_name};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::maintain::backup::{backup_within, remove_backup};
use crate::engine::sqlite::maintain::contents;
use crate::engine::sqlite::maintain::upkeep::Condition;
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::progress::Progress;
use crate::read_only_store::ReadOnlyStore;
use crate::remedy::Remedy;
use crate::tidy_log::{Contents, Log, OwnBackup};

/// Without a WAL, Hermes cannot commit while the store is read. It gives up an ordinary write after 20 seconds.
const LONGEST_BLOCKING_READ: Duration = Duration::from_secs(10);
/// An older backup stays if the store now has less than this share of its sessions, or of its messages.
const LEAST_SHARE_LEFT: f64 = 0.75;

pub(super) fn back_up(
    path: &Path,
    options: &TidyOptions,
    condition: &Condition,
    log: &mut Log,
    progress: &dyn Progress,
    step: &mut Step,
) -> Result<()> {
    let Some(folder) = &options.backup_to else {
        step.outcome = StepOutcome::NotAsked;
        return Ok(());
    };
    if !options.dry_run {
        create_folder(folder).in_file(folder)?;
    }
    let folder = folder.canonicalize().or_else(|_| std::path::absolute(folder))?;
    // The stores of several profiles have one name, and may share the folder.
    let place = blake3::hash(path.canonicalize()?.as_os_str().as_bytes()).to_hex();
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let start_of_name = folder.join(format!("{stem}-{}", &place[..8]));
    let file = unused_name(&start_of_name, "-", ".db");
    let store = ReadOnlyStore::open(path)?;
    let db = store.file()?.db();
    // A killed run may have left the draft of a backup that it never finished.
    log.backups()
        .iter()
        .filter(|it| it.stamp.is_none() && !options.dry_run)
        .for_each(|it| Draft::clear_beside(&it.path()));
    let mut own: Vec<_> = log.backups().iter().filter_map(OwnBackup::if_unchanged).collect();
    if options.dry_run {
        note_losses(db, &contents::count(db, db)?, &mut own)?;
    } else {
        let new = OwnBackup::planned(&file);
        log.save_backups([own.clone(), vec![new.clone()]].concat())?;
        let limit = (condition.is_held && !condition.has_wal).then_some(LONGEST_BLOCKING_READ);
        let Some((report, contents)) = backup_within(db, &file, limit, progress)? else {
            step.outcome = StepOutcome::LeftOut;
            step.warnings.push(
                "no backup was made: the store has no WAL, and reading it would hold up Hermes's writes for too long; \
                 run this while Hermes is stopped, or switch the store to a WAL"
                    .into(),
            );
            return Ok(());
        };
        step.bytes = report.bytes;
        note_losses(db, &contents, &mut own)?;
        log.save_backups([own.clone(), vec![new.made(contents)]].concat())?;
        if let Some(failure) = report.failures.first() {
            step.written = Some(file);
            let message = format!("the new backup is incomplete, so the older ones stay: {}", failure.error);
            return Err(Error::new(ErrorKind::Damaged, message).with_remedy(Remedy::ReplaceOrAcceptColdFile));
        }
    }
    step.written = Some(file);
    // A copy of a profile has a copy of its log, which lists the original's backups.
    own.retain(|backup| backup.path().as_os_str().as_bytes().starts_with(start_of_name.as_os_str().as_bytes()));
    own.truncate(own.len().saturating_sub(options.keep.saturating_sub(1)));
    for old in own {
        if let Some(reason) = &old.stays_because {
            step.warnings
                .push(format!("{} stays, as {reason}. Remove it yourself if that was meant", old.path().display()));
        } else if let Some(Err(error)) = (!options.dry_run).then(|| remove_backup(db, &old.path())) {
            step.warnings.push(error.to_string());
        } else {
            step.removed.push(old.path());
        }
    }
    Ok(())
}

/// Marks each backup that may be the last copy of much. All are looked at in every run, before the store grows again.
fn note_losses(db: &Db, now: &Contents, backups: &mut [OwnBackup]) -> Result<()> {
    for backup in backups.iter_mut().filter(|backup| backup.stays_because.is_none()) {
        backup.stays_because = loss_since(db, now, backup)?;
    }
    Ok(())
}

fn loss_since(db: &Db, now: &Contents, backup: &OwnBackup) -> Result<Option<String>> {
    let then = &backup.contents;
    if then.store.is_some() && then.store != now.store {
        return Ok(Some("another store has since taken the place of the one that it is of".into()));
    }
    let has_shrunk = |now: u64, then: u64| (now as f64) < then as f64 * LEAST_SHARE_LEFT;
    let shrunk = |what, now, then| {
        has_shrunk(now, then).then(|| format!("the store has lost much since: {then} {what} became {now}"))
    };
    // The frozen sessions are counted apart, since an old store's many would hide the loss of all its recent ones.
    let (mut sessions, mut messages) = (now.sessions, now.messages);
    if has_shrunk(sessions, then.sessions) || has_shrunk(messages, then.messages) {
        let moved = contents::frozen_since(db, backup.made_at)?;
        (sessions, messages) = (sessions + moved.0, messages + moved.1);
    }
    let all = |contents: &Contents| contents.sessions + contents.frozen_sessions;
    Ok(shrunk("sessions", all(now), all(then))
        .or_else(|| shrunk("sessions that were not frozen", sessions, then.sessions))
        .or_else(|| shrunk("messages", messages, then.messages)))
}
