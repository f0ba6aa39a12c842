//! Returning free pages to the disk in short steps, beside a running Hermes.
//!
//! That needs `auto_vacuum = INCREMENTAL`, which a store gets from one rewrite and which Hermes leaves alone.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::db::{Db, DbWriter, Tx};
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::work::steps::Steps;
use crate::error::{InFile, Result};
use crate::progress::Progress;

/// How long one transaction should take. The number of pages in a step follows from the last one's time.
const STEP_TIME: Duration = Duration::from_millis(40);
const FIRST_STEP_PAGES: u32 = 64;
/// Other writers are locked out while the last checkpoint waits for a reader.
const READER_PATIENCE: Duration = Duration::from_millis(200);

pub(crate) fn shrinks_in_steps(store: &Db) -> Result<bool> {
    Ok(store.conn.pragma_query_value(None, "auto_vacuum", |row| row.get::<_, u8>(0))? != 0)
}

/// Returns the free pages. With `merges_indexes` it first merges the search indexes, which drops deleted rows' terms.
pub(crate) fn shrink(path: &Path, merges_indexes: bool, progress: &dyn Progress) -> Result<()> {
    let mut store = open_paired(path)?;
    let mut steps = Steps::new(progress);
    let schema = store.schema()?;
    let mut repeat = |work: &mut dyn FnMut(&Tx<'_>, u32) -> Result<bool>| {
        let mut pages = FIRST_STEP_PAGES;
        loop {
            let (has_more, time) = steps.write(&mut store, |tx| {
                let started = Instant::now();
                Ok((work(tx, pages)?, started.elapsed()))
            })?;
            if !has_more {
                return Ok(());
            }
            pages = if time > STEP_TIME { pages / 2 } else { pages + pages / 4 }.clamp(16, 4096);
        }
    };
    for index in [WORD_INDEX, TRIGRAM_INDEX].into_iter().filter(|index| merges_indexes && schema.has_table(index)) {
        progress.stage("Merging the search indexes", None);
        // A negative count starts a merge of all segments, and a positive one carries it on.
        let mut sign = -1;
        let merged: Result<()> = repeat(&mut |tx, pages| {
            let before = tx.conn.total_changes();
            let merge = format!("INSERT INTO {index} ({index}, rank) VALUES ('merge', ?1)");
            tx.conn.execute(&merge, [std::mem::replace(&mut sign, 1) * i64::from(pages)])?;
            Ok(tx.conn.total_changes() - before > 1)
        });
        merged.in_file(path)?;
    }
    progress.stage("Returning the free pages", None);
    repeat(&mut |tx, pages| {
        let before = free_pages(tx)?;
        tx.conn
            .prepare(&format!("PRAGMA incremental_vacuum({pages})"))?
            .query_map([], |_| Ok(()))?
            .try_for_each(|row| row)?;
        Ok((1..before).contains(&free_pages(tx)?))
    })
    .in_file(path)?;
    // The file is cut at a checkpoint.
    empty_wal(&store)
}

/// Empties the WAL, unless another process is reading from it.
pub(crate) fn empty_wal(store: &DbWriter) -> Result<()> {
    // A passive checkpoint does the copying without locking writers out.
    store.conn.execute_batch("PRAGMA wal_checkpoint(PASSIVE)").in_file(store.path())?;
    store.try_to_empty_wal(READER_PATIENCE).map(drop).in_file(store.path())
}

pub(crate) fn free_pages(store: &Db) -> Result<u64> {
    Ok(store.conn.pragma_query_value(None, "freelist_count", |row| row.get(0))?)
}
