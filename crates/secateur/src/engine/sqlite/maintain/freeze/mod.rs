//! Moving ended sessions to the cold file. A session leaves the store only after it has been read back from there.

mod contents;
mod plan;
mod proof;
mod remove;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use plan::Conversation;
pub(crate) use plan::plan_freeze;
pub use plan::{FreezePlan, Staying};
use serde::Serialize;

use super::put_back::{PutBack, Thawed};
use crate::engine::sqlite::cold::directory::{Directory, Overlap};
use crate::engine::sqlite::cold::pairing::Mismatch;
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::cold::{self, ColdWriter, FrozenSession, pairing};
use crate::engine::sqlite::db::{Db, DbWriter};
use crate::engine::sqlite::holders::{Holder, holders};
use crate::engine::sqlite::ledger::Ledger;
use crate::engine::sqlite::notes::Note;
use crate::engine::sqlite::spilled;
use crate::engine::sqlite::tables::{MESSAGES, SESSIONS};
use crate::engine::sqlite::work::rebuild::Rebuild;
use crate::engine::sqlite::work::space;
use crate::engine::sqlite::work::steps::Steps;
use crate::error::{ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::limits::TIMESTAMPS;
use crate::hermes::title::title_in;
use crate::progress::{Progress, step};
use crate::remedy::Remedy;
use crate::setters::setters;
use crate::time::now;

const CHANGED: &str = "it changed while it was being frozen";

/// Options for [`freeze`](crate::transfer::freeze).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FreezeOptions {
    /// Where to build the compact copy of the store. By default beside it.
    pub work_dir: Option<PathBuf>,
    /// Work in short transactions even if nobody else has the store open. That needs the least free space.
    pub online: bool,
}

setters!(FreezeOptions {
    with_work_dir => work_dir: some_into PathBuf,
    with_online => online: bool,
});

/// What a freeze did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FreezeReport {
    /// The ids of the sessions that are now frozen.
    pub sessions: Vec<String>,
    /// The number of their rows in `messages`.
    pub rows: u64,
    /// The selected sessions that were not frozen, with the reasons.
    pub staying: Vec<Staying>,
    /// The cold file's path.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub cold_file: PathBuf,
    /// The cold file's size.
    pub cold_bytes: u64,
    /// The size of the store's file plus its WAL before the run.
    pub bytes_before: u64,
    /// The same size after the run.
    pub bytes_after: u64,
    /// Whether the freeze ran online. If so, the file does not shrink until the next
    /// [`optimize`](crate::maintain::optimize).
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
    /// The sessions that this run has written to the cold file. `moved` lists those that it has removed from the store.
    written: Vec<String>,
    moved: Vec<String>,
    staying: Vec<Staying>,
}

/// Moves the planned sessions to the cold file. `prepare` runs after the store has passed its checks, and only if there
/// is something to move.
pub(crate) fn freeze(
    path: &Path,
    plan: &FreezePlan,
    options: &FreezeOptions,
    progress: &dyn Progress,
    prepare: impl FnOnce() -> Result<()>,
) -> Result<FreezeReport> {
    let staying = plan.staying.clone();
    let bytes_before = space::measure_store(path)?;
    let mut report = FreezeReport {
        cold_file: cold::path_for(path),
        bytes_before,
        holders: holders(path)?,
        ..FreezeReport::default()
    };
    report.online = options.online || !report.holders.is_empty();
    if report.holders.is_empty() {
        // Even a failed freeze writes to the store, to record its cold file, and closing then checkpoints the WAL.
        crate::engine::sqlite::work::soundness::require_safe_to_fold_wal(path)?;
    }
    if plan.conversations.is_empty() {
        // A run that was killed after its last commit leaves nothing to move, but may have left work files.
        if ColdWriter::open(path)?.is_some() && !report.online {
            let cleared = Rebuild::lock(path, options.work_dir.as_deref(), progress).map(drop);
            cleared.unwrap_or_else(|error| tracing::info!("any work files stay for now: {error}"));
        }
        report.staying = staying;
    } else {
        let ledger = {
            let store = Db::open(path)?;
            require_own_cold_file(&store)?;
            Ledger::read(&store)?
        };
        prepare()?;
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

/// Refuses to freeze if the store's cold file is missing or belongs to another store. Newly frozen sessions would go
/// into a different file of the same name, and the right one could no longer be moved back.
fn require_own_cold_file(store: &Db) -> Result<()> {
    let directory = Directory::of(store);
    let is_foreign = Mismatch::between(store, directory.cold()?)?.is_foreign;
    let faults = pairing::faults(store, directory.cold()?)?;
    faults
        .missing
        .or(faults.mismatch.filter(|_| is_foreign))
        .map_or(Ok(()), |error| Err(error.at("nothing was frozen")))
}

impl Run<'_> {
    fn move_conversations(&mut self, planned: &[Conversation], online: bool, work_dir: Option<&Path>) -> Result<()> {
        let conversations = self.write_conversations(planned)?;
        if online {
            return self.remove_in_steps(&conversations);
        }
        if !remove::has_unknown_delete_triggers(&Db::open(self.path)?)? {
            let removed = self.remove_by_rewrite(&conversations, work_dir);
            return removed.map_err(|error| error.if_held(Remedy::StopOrWorkOnline));
        }
        self.remove_in_steps(&conversations)?;
        match Rebuild::lock(self.path, work_dir, self.progress).and_then(Rebuild::compact) {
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
        let mut store = open_paired(self.path)?;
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
        pairing::commit(&mut store, &mut self.cold).map(|()| written)
    }

    /// If the cold file has an earlier copy of this session, restores any rows of it that the store lacks, so that it
    /// can be overwritten safely. Returns the reason if it cannot be.
    fn make_way_for(&self, store: &mut DbWriter, id: &str) -> Result<Option<String>> {
        let Some(entry) = self.cold.get(id) else { return Ok(None) };
        let restore = match PutBack::prepare(store, &self.cold, entry, &Thawed::new()) {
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

    /// Writes one session to the cold file. Returns false if it has been deleted, reopened or pinned since planning.
    fn write_session(&mut self, store: &Db, id: &str, tie: Option<&String>) -> Result<bool> {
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
                about.source = text("source").unwrap_or_default();
                about.title = title_in(cell("title").as_ref(), cell("model_config").as_ref());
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

    /// Drops the frozen copy of each session that this run wrote but did not start to remove from the store.
    fn forget_unmoved(&mut self) -> Result<()> {
        if self.cold.has_changes() {
            return Ok(());
        }
        let moved: HashSet<_> = self.moved.iter().collect();
        let candidates: Vec<_> = self.written.iter().filter(|id| !moved.contains(id)).collect();
        if candidates.is_empty() {
            return Ok(());
        }
        let mut store = open_paired(self.path)?;
        for id in candidates {
            // The note is set when the session's first row is deleted, and cleared when its last row is restored.
            if Note::Frozen.get(&store, id)?.is_none() {
                self.cold.remove([id]);
            }
        }
        pairing::commit(&mut store, &mut self.cold)
    }
}
