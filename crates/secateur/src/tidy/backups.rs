//! The backup that a tidy makes, and the removal of its older ones.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use super::TidyOptions;
use super::report::{Step, StepOutcome};
use crate::disk::owner::create_folder;
use crate::disk::{Draft, unused_name};
use crate::engine::sqlite::maintain::backup::{backup_within, remove_backup};
use crate::engine::sqlite::maintain::upkeep::{Condition, count_contents};
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::progress::Progress;
use crate::read_only_store::ReadOnlyStore;
use crate::remedy::Remedy;
use crate::tidy_log::{Log, OwnBackup};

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
    let file = unused_name(&folder.join(format!("{stem}-{}", &place[..8])), "-", ".db");
    let store = ReadOnlyStore::open(path)?;
    let db = store.file()?.db();
    // A killed run may have left the draft of a backup that it never finished.
    log.backups()
        .iter()
        .filter(|it| it.stamp.is_none() && !options.dry_run)
        .for_each(|it| Draft::clear_beside(&it.path()));
    let mut own: Vec<_> = log.backups().iter().filter_map(OwnBackup::if_unchanged).collect();
    let (sessions, messages) = if options.dry_run {
        count_contents(db)?
    } else {
        log.save_backups([own.clone(), vec![OwnBackup::planned(&file)]].concat())?;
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
        log.save_backups([own.clone(), vec![OwnBackup::made(&file, contents)]].concat())?;
        if let Some(failure) = report.failures.first() {
            step.written = Some(file);
            let message = format!("the new backup is incomplete, so the older ones stay: {}", failure.error);
            return Err(Error::new(ErrorKind::Damaged, message).with_remedy(Remedy::ReplaceOrAcceptColdFile));
        }
        contents
    };
    step.written = Some(file);
    own.retain(|backup| backup.path().parent() == Some(&folder));
    own.truncate(own.len().saturating_sub(options.keep.saturating_sub(1)));
    for old in own {
        let has_shrunk = |now: u64, then: u64| (now as f64) < then as f64 * LEAST_SHARE_LEFT;
        if has_shrunk(sessions, old.sessions) || has_shrunk(messages, old.messages) {
            step.warnings.push(format!(
                "the store has lost much since {}, which therefore stays: it has {} sessions and {} messages, and the \
                 store {sessions} and {messages}. Remove it yourself if the loss was meant",
                old.path().display(),
                old.sessions,
                old.messages
            ));
        } else if let Some(Err(error)) = (!options.dry_run).then(|| remove_backup(db, &old.path())) {
            step.warnings.push(error.to_string());
        } else {
            step.removed.push(old.path());
        }
    }
    Ok(())
}
