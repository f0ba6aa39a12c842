//! Shrinking a store's file by merging its search indexes and dropping its free pages.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use crate::disk::folder_of;
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::db::{Db, DbWriter};
use crate::engine::sqlite::holders;
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::maintain::shrink::shrinks_in_steps;
use crate::engine::sqlite::work::rebuild::Rebuild;
use crate::engine::sqlite::work::soundness::require_safe_to_fold_wal;
use crate::engine::sqlite::work::space;
use crate::error::{Error, InFile, Result};
use crate::progress::{Progress, step};
use crate::remedy::Remedy;
use crate::setters::setters;

/// Short, because other writers are locked out while the last checkpoint waits for a reader.
const READER_PATIENCE: Duration = Duration::from_secs(1);

/// Options for [`optimize`] and [`optimize_storage`](crate::maintain::optimize_storage).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct OptimizeOptions {
    /// Where to build the compact copy. By default beside the store.
    pub work_dir: Option<PathBuf>,
    /// If other processes have the store open, work in place instead of refusing. Their writes wait meanwhile.
    pub force: bool,
    /// Work in place, and leave the freed pages in the file.
    pub keep_free_pages: bool,
}

setters!(OptimizeOptions {
    with_work_dir => work_dir: some_into PathBuf,
    with_force => force: bool,
    with_keep_free_pages => keep_free_pages: bool,
});

/// What an optimization did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OptimizeReport {
    /// The size of the store's file plus its WAL before the run.
    pub bytes_before: u64,
    /// The size that the store will have once its WAL is checkpointed.
    pub bytes_after: u64,
    /// The extra disk space in use until that checkpoint, because another process is still using the WAL.
    pub bytes_pending: u64,
    /// Whether the search indexes were brought to the current layout.
    pub upgraded: bool,
}

impl OptimizeReport {
    pub(super) fn measure(path: &Path, bytes_before: u64, upgraded: bool) -> Result<Self> {
        let bytes_after = Db::open(path)?.size_bytes()?;
        let bytes_pending = space::bytes_on_disk(path)?.saturating_sub(bytes_after);
        Ok(Self { bytes_before, bytes_after, bytes_pending, upgraded })
    }
}

impl OptimizeOptions {
    /// Whether the work happens in the store itself rather than in a copy.
    pub(super) fn works_in_place(&self, path: &Path) -> Result<bool> {
        if self.keep_free_pages && !self.force {
            holders::require_no_holders(path).map_err(offer_force)?;
        }
        let in_place = self.keep_free_pages || self.force && holders::is_held(path);
        if in_place {
            require_safe_to_fold_wal(path)?;
        }
        Ok(in_place)
    }
}

/// Merges the search indexes' segments, drops the free pages and empties the WAL. No row changes.
pub fn optimize(path: impl AsRef<Path>, options: &OptimizeOptions, progress: &dyn Progress) -> Result<OptimizeReport> {
    let path = path.as_ref();
    let bytes_before = space::measure_store(path)?;
    if options.works_in_place(path)? {
        in_place(&mut open_paired(path)?, options, progress)?;
    } else {
        Rebuild::lock(path, options.work_dir.as_deref(), progress)
            .and_then(|rebuild| rebuild.shrinking_in_steps(true).compact())
            .map_err(offer_force)?;
    }
    OptimizeReport::measure(path, bytes_before, false)
}

/// Optimizes with SQLite's own VACUUM. Unlike a [`Rebuild`], this works while other processes have the store open.
pub(crate) fn in_place(store: &mut DbWriter, options: &OptimizeOptions, progress: &dyn Progress) -> Result<()> {
    let path = store.path().to_owned();
    if !options.keep_free_pages {
        space::require_room(folder_of(&path), space::needed_to_rewrite(space::bytes_in_use(store)?))?;
    }
    progress.stage("Merging the search indexes", None);
    let schema = store.schema()?;
    for index in [WORD_INDEX, TRIGRAM_INDEX].into_iter().filter(|index| schema.has_table(index)) {
        store
            .write(|tx| Ok(tx.conn.execute_batch(&format!("INSERT INTO {index} ({index}) VALUES ('optimize')"))?))?;
        step(progress, 0)?;
    }
    if !options.keep_free_pages {
        progress.stage("Vacuuming", None);
        if !shrinks_in_steps(store)? {
            store.conn.execute_batch("PRAGMA auto_vacuum = INCREMENTAL").in_file(&path)?;
        }
        store.conn.execute_batch("VACUUM").in_file(&path)?;
    }
    store.try_to_empty_wal(READER_PATIENCE).map(drop).in_file(&path)
}

pub(super) fn offer_force(error: Error) -> Error {
    error.if_held(Remedy::StopOrForce)
}
