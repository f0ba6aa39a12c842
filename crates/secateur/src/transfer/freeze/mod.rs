//! Moving ended sessions to the cold file. A session leaves the store only after it has been read back from there.

pub(super) mod plan;
mod proof;
mod remove;

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::cold::{self, ColdWriter, FrozenSession};
use super::place;
use super::tables::{MESSAGES, SESSIONS, layout};
use super::thaw::restore::Restore;
use crate::disk::holders::{Holder, holders};
use crate::error::{ErrorKind, Result};
use crate::progress::{Progress, step};
use crate::store::cell::Cell;
use crate::store::row::TIMESTAMPS;
use crate::store::{ReadOnlyStore, Store, now};
use crate::transfer::steps::Steps;
use crate::work::rebuild::Rebuild;
use crate::work::space;
pub use plan::{FreezePlan, Staying};

const CHANGED: &str = "it changed while it was being frozen";

/// How [`freeze`] goes about it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FreezeOptions {
    /// Where to build the compact copy of the store. By default beside it.
    pub work_dir: Option<PathBuf>,
    /// Work in short transactions even if nobody else has the store open. That needs the least free space.
    pub online: bool,
}

/// What a freeze did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FreezeReport {
    /// The ids of the sessions that are now frozen.
    pub sessions: Vec<String>,
    /// Their rows of `messages`.
    pub rows: u64,
    /// The sessions that were asked for, but stay.
    pub staying: Vec<Staying>,
    /// The cold file.
    pub cold_file: PathBuf,
    /// Its size.
    pub cold_bytes: u64,
    /// The store's file and its WAL, before.
    pub bytes_before: u64,
    /// The same, after.
    pub bytes_after: u64,
    /// Whether the freed pages are still in the store's file, until the next [`optimize`](crate::maintain::optimize).
    pub online: bool,
    /// The other processes that had the store open.
    pub holders: Vec<Holder>,
}

/// A freeze in progress.
struct Run<'a> {
    path: &'a Path,
    cold: ColdWriter,
    progress: &'a dyn Progress,
    /// The sessions that this run has written to the cold file, and those of them that have left the store.
    written: Vec<String>,
    moved: Vec<String>,
    staying: Vec<Staying>,
}

/// Moves the planned sessions to the cold file. One that has been resumed, pinned or changed since stays.
///
/// If no other process has the store open, it is rewritten without them and shrinks; this process must then have no
/// connection to it either. Otherwise they are removed in short transactions.
pub fn freeze(
    path: impl AsRef<Path>,
    plan: &FreezePlan,
    options: &FreezeOptions,
    progress: &dyn Progress,
) -> Result<FreezeReport> {
    let (path, staying) = (path.as_ref(), plan.staying.clone());
    let bytes_before = space::measure_store(path)?;
    let mut report = FreezeReport {
        cold_file: cold::path_for(path),
        bytes_before,
        holders: holders(path)?,
        ..FreezeReport::default()
    };
    report.online = options.online || !report.holders.is_empty();
    if plan.chains.is_empty() {
        // A run that was killed after its last commit leaves nothing to move, but may have left work files.
        if ColdWriter::open(path)?.is_some() && !report.online {
            let cleared = Rebuild::lock(path, options.work_dir.as_deref(), "", progress).map(drop);
            cleared.unwrap_or_else(|error| tracing::info!("any work files stay for now: {error}"));
        }
        report.staying = staying;
    } else {
        let cold = ColdWriter::open_or_create(path)?;
        cold.damage().inspect(|damage| tracing::warn!("{damage}"));
        let mut run = Run { path, cold, progress, written: Vec::new(), moved: Vec::new(), staying };
        let outcome = run.move_chains(&plan.chains, report.online, options.work_dir.as_deref());
        let tidied = run.forget_unmoved();
        outcome.and(tidied)?;
        report.rows = run.moved.iter().filter_map(|id| run.cold.get(id)).map(|entry| entry.session.rows).sum();
        (report.sessions, report.staying) = (run.moved, run.staying);
    }
    report.cold_bytes = std::fs::metadata(&report.cold_file).map_or(0, |file| file.len());
    report.bytes_after = space::bytes_on_disk(path)?;
    Ok(report)
}

impl Run<'_> {
    fn move_chains(&mut self, chains: &[Vec<String>], online: bool, work_dir: Option<&Path>) -> Result<()> {
        let chains = self.write_chains(chains)?;
        if online {
            return self.remove_in_steps(&chains);
        }
        if !remove::has_unknown_delete_triggers(&ReadOnlyStore::open(self.path)?)? {
            return self.remove_by_rewrite(&chains, work_dir);
        }
        self.remove_in_steps(&chains)?;
        match Rebuild::lock(self.path, work_dir, "stop it first", self.progress).and_then(Rebuild::compact) {
            Err(error) if matches!(error.kind(), ErrorKind::Held | ErrorKind::DiskFull) => {
                tracing::warn!(
                    "the sessions are frozen, but the store keeps its size until the next optimize: {error}"
                );
                Ok(())
            }
            optimized => optimized,
        }
    }

    /// Copies the chains to the cold file and syncs it. Returns those that are there in full.
    fn write_chains(&mut self, chains: &[Vec<String>]) -> Result<Vec<Vec<String>>> {
        let (mut store, mut written) = (Store::open(self.path)?, Vec::new());
        self.progress.stage("Writing the cold file", Some(chains.len() as u64));
        for chain in chains {
            let mut obstacle = None;
            for id in chain {
                obstacle = obstacle.or(self.merge_earlier_copy(&mut store, id)?);
                if obstacle.is_none() && !store.read(|| self.write_session(&store, id))? {
                    obstacle = Some(CHANGED.to_owned());
                }
            }
            match obstacle {
                Some(reason) => self.staying.extend(Staying::all(chain, &reason)),
                None => written.push(chain.clone()),
            }
            step(self.progress, 1)?;
        }
        self.cold.commit().map(|()| written)
    }

    /// After a kill a session may be in both places. The store first gets the rows that only the cold file has, so
    /// that the new frozen copy can replace the old one. Returns the reason if that cannot be done.
    fn merge_earlier_copy(&self, store: &mut Store, id: &str) -> Result<Option<String>> {
        let Some(entry) = self.cold.get(id) else { return Ok(None) };
        let merged = self.cold.with(entry, |frozen| {
            let restore = Restore::prepare(store, frozen, false)?;
            if restore.id != id {
                return Ok(Some("another session is frozen under its id; thaw that one first".to_owned()));
            }
            restore.run(store, &mut Steps::new(self.progress)).map(|_| None)
        });
        match merged {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                Ok(Some(format!("an earlier copy is in the way: {error}")))
            }
            merged => merged,
        }
    }

    /// False if the session is no longer one to freeze.
    fn write_session(&mut self, store: &ReadOnlyStore, id: &str) -> Result<bool> {
        let tables = layout(store)?;
        let mut about = FrozenSession { id: id.to_owned(), frozen_at: now(), ..FrozenSession::default() };
        let mut writer = self.cold.begin(&tables);
        let mut add = |at: usize, cells: Vec<Cell>| {
            let cell = |name| tables[at].get(&cells, name);
            let text = |name| cell(name).text().map(String::from);
            let time = |name| cell(name).number().filter(|time| TIMESTAMPS.contains(time));
            about.bytes += cells.iter().filter_map(Cell::bytes).map(|bytes| bytes.len() as u64).sum::<u64>();
            if at == SESSIONS {
                (about.source, about.title) = (text("source").unwrap_or_default(), text("title"));
                (about.parent_id, about.started_at) = (text("parent_session_id"), time("started_at"));
            } else if at == MESSAGES {
                about.rows += 1;
                about.last_message_at = about.last_message_at.into_iter().chain(time("timestamp")).reduce(f64::max);
            }
            writer.add_row(at, &cells)?;
            step(self.progress, 0)
        };
        if !proof::each_head_row(store, &tables, id, &mut add)? {
            return Ok(false);
        }
        tables[MESSAGES].each_row(store, &id, |cells| add(MESSAGES, cells))?;
        writer.finish(about)?;
        self.written.push(id.to_owned());
        Ok(true)
    }

    /// Drops the frozen copy of each session that, for whatever reason, is still whole in the store.
    fn forget_unmoved(&mut self) -> Result<()> {
        if self.cold.has_uncommitted() {
            return Ok(());
        }
        let (store, mut unmoved) = (ReadOnlyStore::open(self.path)?, Vec::new());
        let moved: std::collections::HashSet<_> = self.moved.iter().collect();
        for id in self.written.iter().filter(|id| !moved.contains(id)) {
            if place::has_whole(&store, id)? {
                unmoved.push(id);
            }
        }
        self.cold.remove(unmoved)
    }
}
