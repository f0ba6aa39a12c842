//! Moving ended sessions to the cold file. A session leaves the store only after it has been read back from there.

mod contents;
mod plan;
mod proof;
mod remove;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::cold::{self, ColdWriter, FrozenSession};
use super::cold_record::Mismatch;
use super::directory::{Directory, Overlap};
use super::ledger::Ledger;
use super::notes::Note;
use super::restore::{Restore, Thawed};
use super::spilled;
use super::steps::Steps;
use super::tables::{MESSAGES, SESSIONS};
use crate::disk::holders::{Holder, holders};
use crate::error::{ErrorKind, Result};
use crate::progress::{Progress, step};
use crate::store::cell::Cell;
use crate::store::row::TIMESTAMPS;
use crate::store::{ReadOnlyStore, Store, now};
use crate::work::rebuild::Rebuild;
use crate::work::space;
use plan::Conversation;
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
    #[serde(serialize_with = "crate::maintain::serialize_paths")]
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
    ledger: Option<&'a Ledger>,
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
    if report.holders.is_empty() {
        // Even a freeze that fails writes the record of the cold file, and closing would then fold in the WAL.
        crate::work::soundness::require_safe_to_fold_wal(path)?;
    }
    if plan.conversations.is_empty() {
        // A run that was killed after its last commit leaves nothing to move, but may have left work files.
        if ColdWriter::open(path)?.is_some() && !report.online {
            let cleared = Rebuild::lock(path, options.work_dir.as_deref(), "", progress).map(drop);
            cleared.unwrap_or_else(|error| tracing::info!("any work files stay for now: {error}"));
        }
        report.staying = staying;
    } else {
        let ledger = {
            let store = ReadOnlyStore::open(path)?;
            require_own_cold_file(&store)?;
            Ledger::read(&store)?
        };
        let cold = ColdWriter::open_or_create(path)?;
        cold.damage().inspect(|damage| tracing::warn!("{damage}"));
        let mut run =
            Run { path, cold, ledger: ledger.as_ref(), progress, written: Vec::new(), moved: Vec::new(), staying };
        let outcome = run.move_conversations(&plan.conversations, report.online, options.work_dir.as_deref());
        let tidied = run.forget_unmoved();
        outcome.and(tidied)?;
        report.rows = run.moved.iter().filter_map(|id| run.cold.get(id)).map(|entry| entry.session.rows).sum();
        (report.sessions, report.staying) = (run.moved, run.staying);
    }
    report.cold_bytes = std::fs::metadata(&report.cold_file).map_or(0, |file| file.len());
    report.bytes_after = space::bytes_on_disk(path)?;
    Ok(report)
}

/// A second file under the same name would leave no way to put the right one back.
fn require_own_cold_file(store: &ReadOnlyStore) -> Result<()> {
    let mismatch = Mismatch { is_older: false, ..Mismatch::between(store, Directory::of(store).cold()?)? };
    mismatch.errors(store).into_iter().next().map_or(Ok(()), |error| Err(error.at("nothing was frozen")))
}

impl Run<'_> {
    fn move_conversations(&mut self, planned: &[Conversation], online: bool, work_dir: Option<&Path>) -> Result<()> {
        let conversations = self.write_conversations(planned)?;
        if online {
            return self.remove_in_steps(&conversations);
        }
        if !remove::has_unknown_delete_triggers(&ReadOnlyStore::open(self.path)?)? {
            return self.remove_by_rewrite(&conversations, work_dir);
        }
        self.remove_in_steps(&conversations)?;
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

    /// Copies the conversations to the cold file and syncs it. Returns those that are there in full.
    fn write_conversations<'p>(&mut self, planned: &'p [Conversation]) -> Result<Vec<&'p Conversation>> {
        let mut store = Store::open(self.path)?;
        let mut ready = Vec::new();
        for conversation in planned {
            let mut obstacle = None;
            for id in conversation.ids() {
                obstacle = obstacle.or(self.make_way_for(&mut store, id)?);
            }
            match obstacle {
                Some(reason) => self.staying.extend(Staying::all(conversation.ids(), &reason)),
                None => ready.push(conversation),
            }
        }
        self.adopt_originals(&mut store, &ready)?;
        self.progress.stage("Writing the cold file", Some(ready.len() as u64));
        let mut written = Vec::new();
        for conversation in ready {
            let tie = conversation.ids().next().filter(|_| conversation.is_tied);
            let mut is_whole = true;
            for id in conversation.ids() {
                is_whole = is_whole && store.read(|| self.write_session(&store, id, tie))?;
            }
            match is_whole {
                true => written.push(conversation),
                false => self.staying.extend(Staying::all(conversation.ids(), CHANGED)),
            }
            step(self.progress, 1)?;
        }
        store.commit_cold(&mut self.cold).map(|()| written)
    }

    /// An earlier frozen copy may be replaced only once the store has all of it. Returns the reason if it may not.
    fn make_way_for(&self, store: &mut Store, id: &str) -> Result<Option<String>> {
        let Some(entry) = self.cold.get(id) else { return Ok(None) };
        let restore = match Restore::prepare(store, &self.cold, entry, &Thawed::new()) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                return Ok(Some(format!("an earlier copy is in the way: {error}")));
            }
            restore => restore?,
        };
        match restore.identity.overlap {
            _ if restore.identity.name != id => {
                Ok(Some("another session is frozen under its id, or another version of it; thaw that one first".into()))
            }
            Overlap::Nothing => Ok(Some(CHANGED.into())),
            Overlap::Part | Overlap::Everything => restore.run(store, &mut Steps::new(self.progress)).map(|_| None),
        }
    }

    /// Hermes can delete an ancestor while a session is frozen, so each takes along the originals that it needs.
    fn adopt_originals(&self, store: &mut Store, conversations: &[&Conversation]) -> Result<()> {
        let directory = Directory::with_cold(store, Some(&self.cold));
        let twins = store.read(|| {
            let family = directory.family(&mut Vec::new())?;
            let numbered =
                conversations.iter().enumerate().flat_map(|(number, it)| it.ids().map(move |id| (id, number)));
            let conversation_of: HashMap<_, _> =
                numbered.filter_map(|(id, number)| Some((family.position(id)?, number))).collect();
            let is_cut = |child, parent| conversation_of.get(&child) != conversation_of.get(&parent);
            let parted = conversation_of
                .keys()
                .copied()
                .filter(|&at| family.parent(at).is_some_and(|parent| is_cut(at, parent)));
            let heirs = crate::catalog::reach(parted.collect(), |at| {
                family.children(at).filter(|child| conversation_of.contains_key(child))
            });
            directory.twins_for(&directory.inherited_across(&family, &heirs, is_cut)?)
        })?;
        let mut steps = Steps::new(self.progress);
        twins.values().try_for_each(|twins| steps.write(store, |tx| tx.add_twins(twins).map(drop)))
    }

    /// False if the session is no longer one to freeze.
    fn write_session(&mut self, store: &ReadOnlyStore, id: &str, tie: Option<&String>) -> Result<bool> {
        let stored_tables = contents::tables(store, self.ledger)?;
        let files = spilled::named_by(&store.conn, id)?;
        let mut tables = stored_tables.clone();
        if !files.is_empty() {
            tables.push(spilled::table());
        }
        let mut about = FrozenSession {
            id: id.to_owned(),
            frozen_at: now(),
            conversation: tie.cloned(),
            ..FrozenSession::default()
        };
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
        if !contents::each_head_row(store, self.ledger, &stored_tables, id, &mut add)? {
            return Ok(false);
        }
        for name in files {
            spilled::read(self.path, &name)?.map(|cells| add(stored_tables.len(), cells)).transpose()?;
        }
        tables[MESSAGES].each_row(store, &id, |cells| add(MESSAGES, cells))?;
        writer.finish(about)?;
        self.written.push(id.to_owned());
        Ok(true)
    }

    /// Drops the frozen copy of each session that, for whatever reason, is still whole in the store.
    fn forget_unmoved(&mut self) -> Result<()> {
        if self.cold.has_changes() {
            return Ok(());
        }
        let moved: HashSet<_> = self.moved.iter().collect();
        let candidates: Vec<_> = self.written.iter().filter(|id| !moved.contains(id)).collect();
        if candidates.is_empty() {
            return Ok(());
        }
        let mut store = Store::open(self.path)?;
        for id in candidates {
            // The note is written with the first row that leaves the store, and cleared with the last that returns.
            if Note::Frozen.get(&store, id)?.is_none() {
                self.cold.remove([id]);
            }
        }
        store.commit_cold(&mut self.cold)
    }
}
