//! Repairing a store's schema, indexes, counters and display order. No message's content is ever changed.

mod schema;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::check::check;
use crate::disk::folder_of;
use crate::engine::check::{Finding, FindingKind};
use crate::engine::edits::Edits;
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::db::{DbWriter, Tx};
use crate::engine::sqlite::derived::{self, Design};
use crate::engine::sqlite::holders::require_no_holders;
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::maintain::check::misplaced_row;
use crate::engine::sqlite::open::{Access, connect};
use crate::engine::sqlite::schema::quoted;
use crate::engine::sqlite::trigram::{self, AtNul};
use crate::engine::sqlite::work::space;
use crate::engine::sqlite::work::throttle::Throttle;
use crate::engine::sqlite::writer::SqliteWriter;
use crate::error::{InFile, Result};
use crate::progress::{Progress, step};
use crate::setters::setters;

/// Options for [`repair`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RepairOptions {
    /// Skip the backup that is normally made before the schema is repaired.
    pub no_backup: bool,
}

setters!(RepairOptions {
    with_no_backup => no_backup: bool,
});

/// What a repair did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RepairReport {
    /// The faults that were repaired.
    pub repaired: Vec<Finding>,
    /// The faults that remain.
    pub findings: Vec<Finding>,
    /// The copy of the store that was taken before its schema was touched.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub backup: Option<PathBuf>,
}

/// Checks the store, puts right what is repairable, and checks it again.
///
/// A store with damaged pages is not written at all. Work on the schema or an index fails with
/// [`Held`](crate::ErrorKind::Held) while another process has the store open.
pub fn repair(path: impl AsRef<Path>, options: &RepairOptions, progress: &dyn Progress) -> Result<RepairReport> {
    let path = path.as_ref();
    let mut report = RepairReport { findings: check(path, progress)?.findings, ..RepairReport::default() };
    // Two rounds, because the sessions are not checked until a faulty table index has been repaired.
    for _ in 0..2 {
        if !can_be_repaired(&report.findings) {
            break;
        }
        report.backup = report.backup.or(mend(path, &report.findings, options, progress)?);
        let earlier = std::mem::replace(&mut report.findings, check(path, progress)?.findings);
        let remaining: BTreeSet<_> = report.findings.iter().map(|finding| &finding.message).collect();
        report.repaired.extend(earlier.into_iter().filter(|finding| !remaining.contains(&finding.message)));
    }
    Ok(report)
}

fn can_be_repaired(found: &[Finding]) -> bool {
    let is_beyond_us = |it: &Finding| it.kind == FindingKind::Pages || it.kind == FindingKind::Schema && !it.repairable;
    found.iter().any(|finding| finding.repairable) && !found.iter().any(is_beyond_us)
}

/// Repairs the faults in `found`. Returns the path of the backup, if one was made.
fn mend(path: &Path, found: &[Finding], options: &RepairOptions, progress: &dyn Progress) -> Result<Option<PathBuf>> {
    if found.iter().any(|finding| finding.repairable && finding.session_id.is_none()) {
        require_no_holders(path)?;
    }
    let has = |kind| found.iter().any(|finding| finding.kind == kind);
    // Infer how the trigram index treats NUL from the last writer's SQLite version. Do it now, since our first write
    // replaces that version in the file's header.
    let last_writers_way = trigram::foreign_writers_way(&connect(path, Access::Read).in_file(path)?);
    let mut backup = None;
    if has(FindingKind::Schema) {
        backup = (!options.no_backup).then(|| schema::back_up(path, progress)).transpose()?;
        schema::remove_duplicates(path).in_file(path)?;
    }
    let mut store = open_paired(path)?;
    rebuild_indexes(&mut store, found, last_writers_way, progress).in_file(path)?;
    rederive_sessions(&mut store, found, progress).in_file(path)?;
    // Leaked pages may be all that is left of a lost table, so vacuum them away only if there is a backup.
    if backup.is_some() && has(FindingKind::LeakedPages) {
        space::require_room(folder_of(path), space::needed_to_rewrite(space::bytes_in_use(&store)?))?;
        store.conn.execute_batch("VACUUM").in_file(path)?;
    }
    Ok(backup)
}

fn rebuild_indexes(
    store: &mut DbWriter,
    found: &[Finding],
    last_writers_way: Option<AtNul>,
    progress: &dyn Progress,
) -> Result<()> {
    let faults = found.iter().filter(|finding| finding.repairable && finding.session_id.is_none());
    let (mismatched, others): (Vec<_>, Vec<_>) = faults.partition(|finding| finding.kind == FindingKind::TableIndex);
    if mismatched.is_empty() && others.is_empty() {
        return Ok(());
    }
    let is_named = |index: &&str| others.iter().any(|finding| finding.object.as_deref() == Some(index));
    let design = Design::of(store)?;
    match last_writers_way {
        _ if !is_named(&TRIGRAM_INDEX) => {}
        Some(way) => store.use_trigram(way),
        None => drop(store.settle_new_trigram()?),
    }
    progress.stage("Rebuilding the indexes", None);
    store.write(|tx| {
        for (_, definition) in derived::missing_table_indexes(&tx.conn)? {
            tx.conn.execute_batch(&definition)?;
        }
        for index in mismatched.iter().filter_map(|finding| finding.object.as_deref()) {
            tx.conn.execute_batch(&format!("REINDEX {}", quoted(index)))?;
        }
        for index in [WORD_INDEX, TRIGRAM_INDEX].into_iter().filter(is_named) {
            derived::rebuild_search_index(tx, design, index)?;
            tx.conn.execute("DELETE FROM state_meta WHERE key IN ('fts_stale', 'fts_rebuild_deferral')", [])?;
            step(progress, 0)?;
        }
        Ok(())
    })
}

fn rederive_sessions(store: &mut DbWriter, found: &[Finding], progress: &dyn Progress) -> Result<()> {
    let mut throttle = Throttle::new(progress);
    for finding in found {
        match (finding.kind, finding.session_id.as_deref()) {
            (FindingKind::Counters, Some(id)) => {
                throttle.write(store, |tx| SqliteWriter::on(tx).recount(id).map(drop))?
            }
            (FindingKind::Display, Some(id)) => throttle.write(store, |tx| forget_display(tx, id))?,
            _ => {}
        }
    }
    Ok(())
}

/// Clears the display columns of the misplaced row, which makes Hermes recompute them for the whole session.
fn forget_display(tx: &Tx<'_>, session_id: &str) -> Result<()> {
    let forget = "UPDATE messages SET display_identity = NULL, display_order = NULL WHERE id = ?1";
    Ok(tx.conn.execute(forget, [misplaced_row(tx, session_id)?]).map(drop)?)
}
