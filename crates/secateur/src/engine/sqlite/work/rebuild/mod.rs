//! Rewriting a whole store: build a compact copy beside it, check the copy, and write it back in one transaction.
//!
//! The copy is called the *draft*. The store is locked exclusively throughout, and only the last step changes it. That
//! step uses SQLite's backup API, so the file keeps its inode and a crash leaves either the old store or the new.

mod copy;
mod omit;
mod search_indexes;
mod verify;
mod work_dir;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use copy::Blueprint;
pub(crate) use omit::Omit;
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use search_indexes::Treatment;
pub(crate) use work_dir::WorkDir;

use super::pool::{Job, unchanged_if_interrupted};
use super::soundness::{require_safe_to_fold_wal, require_sound_pages};
use super::space;
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::db::{Db, Tx};
use crate::engine::sqlite::holders::{is_held, require_no_holders};
use crate::engine::sqlite::journal::remove_wal_on_close;
use crate::engine::sqlite::open::{Access, connect};
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::progress::{Progress, step};

/// Short, because we have just checked for holders: a lock can only belong to a process that opened the store since.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const PAGES_PER_STEP: i32 = 2048;

/// A store under an exclusive lock. Dropping it releases the lock and removes the work files.
pub(crate) struct Rebuild<'a> {
    /// Declared first, so that the work files are removed before the lock is released.
    work_dir: WorkDir,
    store: Db,
    lock: Connection,
    shrinks_in_steps: bool,
    progress: &'a dyn Progress,
}

/// The finished and checked copy.
#[must_use = "the store changes only when the copy is written back"]
pub(crate) struct CompactCopy<'a>(Rebuild<'a>);

impl<'a> Rebuild<'a> {
    /// Fails with [`ErrorKind::Held`] if another process has the store open. The caller must close its own connections
    /// to the store first.
    pub(crate) fn lock(path: &Path, parent_dir: Option<&Path>, progress: &'a dyn Progress) -> Result<Self> {
        require_no_holders_of_store(path)?;
        require_safe_to_fold_wal(path)?;
        let lock = match lock_exclusively(path) {
            Err(error) if error.kind() == ErrorKind::Busy => {
                require_no_holders(path)?;
                let place = format!("{} is open in a process that cannot be seen from here", path.display());
                return Err(error.at(place).with_hint("stop that process, and try again"));
            }
            outcome => outcome.in_file(path)?,
        };
        let work_dir = WorkDir::open(path, parent_dir)?;
        Ok(Self { store: work_dir.read_store()?, work_dir, lock, shrinks_in_steps: false, progress })
    }

    /// Has the copy use `auto_vacuum = INCREMENTAL`, unless the store has chosen a mode of its own.
    pub(crate) fn shrinking_in_steps(self, shrinks_in_steps: bool) -> Self {
        Self { shrinks_in_steps, ..self }
    }

    /// Replaces the store's contents with those of another file that has the same page size and no WAL.
    pub(crate) fn overwrite_with(self, file: &Path) -> Result<()> {
        let source = self.work_dir.read(&file.canonicalize()?)?;
        self.write_back_from(&source, || Ok(()))
    }

    fn write_back_from(mut self, source: &Db, last_step: impl FnOnce() -> Result<()>) -> Result<()> {
        let path = self.work_dir.store_path().to_owned();
        let bytes = source.size_bytes()?;
        space::require_room(crate::disk::folder_of(&path), bytes + bytes / 100)?;
        require_no_holders(&path)?;
        last_step()?;
        restore(&source.conn, &mut self.lock, self.progress).map_err(unchanged_if_interrupted).in_file(&path)?;
        fold_in_wal(&self.lock).in_file(&path)
    }

    /// A read-only connection to the original store.
    pub(crate) fn store(&self) -> &Db {
        &self.store
    }

    pub(crate) fn work_dir(&self) -> &WorkDir {
        &self.work_dir
    }

    /// Builds and checks a copy without the rows in `omit`. `compact_bytes` is its expected size, which is used to
    /// check for free disk space.
    ///
    /// `adjust` may then change the copy's rows, through a connection on which the store's triggers fire and foreign
    /// keys are off. It must not add, edit or delete messages.
    pub(crate) fn copy(
        self,
        omit: Omit,
        compact_bytes: u64,
        adjust: impl FnOnce(&Tx<'_>) -> Result<()>,
    ) -> Result<CompactCopy<'a>> {
        let treatment = match omit.messages.is_empty() && omit.sessions.is_empty() {
            true => Treatment::Merge,
            false => Treatment::Refill,
        };
        self.build(omit, treatment, compact_bytes, adjust)
    }

    /// Rewrites the store with every row, which drops its free pages and merges its search indexes.
    pub(crate) fn compact(self) -> Result<()> {
        let compact_bytes = space::bytes_in_use(&self.store)?;
        self.copy(Omit::default(), compact_bytes, |_| Ok(()))?.write_back(|| Ok(()))
    }

    /// Removes the work files that a killed run has left beside the store.
    pub(crate) fn clear_work_files(path: &Path) -> Result<()> {
        WorkDir::clear(path, None)
    }

    /// Cleans up after a run that was killed after its write-back: removes the work files and checkpoints the WAL.
    pub(crate) fn clear_leftovers(path: &Path, parent_dir: Option<&Path>) -> Result<()> {
        WorkDir::clear(path, parent_dir)?;
        let mut store = open_paired(path)?;
        if !is_held(path) {
            require_safe_to_fold_wal(path)?;
            store.take_over_wal();
        }
        Ok(())
    }

    /// Builds a copy of every row, with new search indexes in the current layout.
    pub(crate) fn copy_with_new_indexes(
        self,
        compact_bytes: u64,
        adjust: impl FnOnce(&Tx<'_>) -> Result<()>,
    ) -> Result<CompactCopy<'a>> {
        self.build(Omit::default(), Treatment::Replace, compact_bytes, adjust)
    }

    /// Refuses, before any work is done, a store from which rows cannot be removed safely.
    pub(crate) fn require_removable_rows(&self) -> Result<()> {
        Blueprint::read(&self.store, Treatment::Refill).map(drop)
    }

    fn build(
        self,
        omit: Omit,
        treatment: Treatment,
        compact_bytes: u64,
        adjust: impl FnOnce(&Tx<'_>) -> Result<()>,
    ) -> Result<CompactCopy<'a>> {
        let (work_dir, progress, omit) = (&self.work_dir, self.progress, &Arc::new(omit));
        let shrinks_in_steps = self.shrinks_in_steps;
        let blueprint = &Blueprint::read(&self.store, treatment)?;
        space::require_room_to_rewrite(work_dir.store_path(), work_dir.folder(), compact_bytes)?;
        let rows: u64 = self.store.conn.query_row("SELECT count(*) FROM messages", [], |row| row.get(0))?;

        let refilled = blueprint.indexes.iter().filter(|index| index.is_refilled());

        let passes = 1 + refilled.clone().count() as u64;
        progress.stage("Copying the rows and indexing them", Some(rows * passes));
        let copying: [Job<'_>; 2] = [
            Box::new(|| copy::tables(work_dir, blueprint, omit, shrinks_in_steps)),
            Box::new(|| require_sound_pages(&work_dir.read_store()?, || Ok(()))),
        ];
        // With a new layout, the search indexes are defined only in the draft, so it must be built before them.
        let from_draft = treatment == Treatment::Replace;
        let source = &if from_draft { work_dir.draft_path() } else { work_dir.store_path().to_owned() };
        let indexing = blueprint.indexes.iter().map(|index| match treatment {
            Treatment::Refill => Box::new(|| index.build_by_filtering(work_dir, omit, blueprint.at_nul)) as Job<'_>,
            _ => Box::new(|| index.build(work_dir, source, omit, blueprint.at_nul)),
        });
        if from_draft {
            work_dir.run(progress, copying.into())?;
            work_dir.run(progress, indexing.collect())?;
        } else if treatment == Treatment::Refill {
            // The longest jobs start first.
            work_dir.run(progress, copying.into_iter().chain(indexing).collect())?;
        } else {
            work_dir.run(progress, indexing.chain(copying).collect())?;
        }

        progress.stage("Assembling the copy", None);
        // Verify these tables now, before `adjust` changes them. `messages` is verified later, with the indexes.
        let adjustable: Vec<_> = blueprint.copied_tables().filter(|&table| table != "messages").collect();
        let assemble: Job<'_> = Box::new(|| {
            verify::rows(work_dir, &adjustable, omit)?;
            blueprint.indexes.iter().try_for_each(|index| index.install(work_dir))
        });
        work_dir.run(progress, vec![assemble])?;
        copy::finish(work_dir, blueprint, adjust)?;

        progress.stage("Checking the copy", None);
        let mut are_sound = Vec::from_iter(refilled.map(|index| (index, false)));
        let mut checks = Vec::<Job<'_>>::new();
        for (index, is_sound) in &mut are_sound {
            checks.push(Box::new(|| index.matches_its_text(work_dir, blueprint.at_nul).map(|it| *is_sound = it)));
        }
        checks.push(Box::new(|| verify::rows(work_dir, &["messages"], omit)));
        work_dir.run(progress, checks)?;
        for (index, _) in are_sound.into_iter().filter(|(_, is_sound)| !is_sound) {
            progress.stage("Indexing the text again, as the old index did not match it", None);
            work_dir.run(progress, vec![Box::new(|| index.mend(work_dir, blueprint.at_nul))])?;
        }
        Ok(CompactCopy(self))
    }
}

impl CompactCopy<'_> {
    /// Replaces the store's contents with the copy's.
    ///
    /// `last_step` runs once nothing but the write itself can still fail.
    pub(crate) fn write_back(self, last_step: impl FnOnce() -> Result<()>) -> Result<()> {
        let draft = self.0.work_dir.read_draft()?;
        self.0.write_back_from(&draft, last_step)
    }
}

/// Checks that the file is a writable store first, so that a wrong file is not reported as being in use.
fn require_no_holders_of_store(path: &Path) -> Result<()> {
    Db::open(path)?.schema()?.require_writable()?;
    require_no_holders(path)
}

fn lock_exclusively(path: &Path) -> Result<Connection> {
    drop(open_paired(path)?);
    let conn = connect(path, Access::Write)?;
    conn.busy_timeout(LOCK_PATIENCE)?;
    conn.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; BEGIN EXCLUSIVE; COMMIT")?;
    if conn.is_readonly(rusqlite::MAIN_DB)? {
        return Err(
            Error::new(ErrorKind::ReadOnly, "the store is read-only").with_hint("check the permissions of the file")
        );
    }
    // Our read connections use `immutable=1` and ignore the WAL, so everything must be in the main file.
    fold_in_wal(&conn)?;
    remove_wal_on_close(&conn, true)?;
    Ok(conn)
}

fn fold_in_wal(conn: &Connection) -> Result<()> {
    match conn.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
        false => Ok(()),
        true => {
            Err(Error::new(ErrorKind::Busy, "another connection is reading the store")
                .with_hint("close it and try again"))
        }
    }
}

/// Copies the draft over the store. An early return drops the `Backup`, which rolls the store back.
fn restore(draft: &Connection, store: &mut Connection, progress: &dyn Progress) -> Result<()> {
    progress.stage("Writing the store", Some(draft.query_row("PRAGMA page_count", [], |row| row.get(0))?));
    let backup = Backup::new(draft, store)?;
    loop {
        match backup.step(PAGES_PER_STEP)? {
            StepResult::Done => return Ok(()),
            StepResult::More => step(progress, PAGES_PER_STEP as u64)?,
            _ => return Err(Error::new(ErrorKind::Busy, "the store is locked; nothing was changed")),
        }
    }
}
