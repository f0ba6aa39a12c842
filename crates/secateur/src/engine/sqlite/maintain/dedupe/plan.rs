//! The dedupe plan for a whole store, with estimates of the space and time involved.

use serde::Serialize;

use super::DedupeOptions;
use super::session::{Copies, SessionPlan, Tally};
use super::session_rows::SessionRows;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::work::pool::Pool;
use crate::engine::sqlite::work::space;
use crate::error::{InFile, Result};
use crate::hermes::cell::Cell;
use crate::progress::Progress;

/// The approximate size of a row's uids, display columns and b-tree index entries, which [`Tally::bytes`] leaves out.
const ROW_OVERHEAD_BYTES: u64 = 400;
/// How fast two cores scan the store (`READ_RATE`) and write the compact copy (`REWRITE_RATE`), in bytes per second.
const READ_RATE: f64 = 200e6;
const REWRITE_RATE: f64 = 50e6;
/// How many rows per second an online dedupe deletes.
const ONLINE_RATE: f64 = 3000.0;

/// What a dedupe would do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DedupePlan {
    /// The totals for the whole store.
    #[serde(flatten)]
    pub copies: Copies,
    /// The sessions that have copies of any class, those with the most bytes to free first.
    pub sessions: Vec<SessionCopies>,
    /// An estimate of the file's size once the rows are removed and the space is returned.
    pub compact_bytes: u64,
    /// The free disk space that the dedupe needs, in bytes.
    pub space_needed: u64,
    /// A rough estimate of how long it will take.
    pub seconds: f64,
    #[serde(skip)]
    pub(crate) withdrawn_originals: Vec<i64>,
    #[serde(skip)]
    pub(super) options: DedupeOptions,
}

/// The copies in one session.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SessionCopies {
    /// The session's id. It may have no row in `sessions`, if the messages are orphans.
    pub session_id: String,
    /// The totals for this session.
    #[serde(flatten)]
    pub copies: Copies,
    #[serde(skip)]
    pub(crate) removed_ids: Vec<i64>,
    #[serde(skip)]
    withdrawn_originals: Vec<i64>,
}

/// Finds the copies in a store, session by session, and changes nothing.
pub(crate) fn plan_dedupe(store: &Db, options: &DedupeOptions, progress: &dyn Progress) -> Result<DedupePlan> {
    let (sessions, rows) = sessions_by_size(store).in_file(store.path())?;
    progress.stage("Looking for copies", Some(rows));
    let (pool, path) = (Pool::default(), store.path());
    // One snapshot for each session, as a long read would hold up the writers of a store that has no WAL.
    let copies = |store: &Db, session: &Cell| {
        Ok(store.read(|| SessionPlan::read(&SessionRows::of(store, session)?, options, &pool))?.summary())
    };
    let sessions = pool.map(progress, &sessions, || Db::open(path), copies).in_file(path)?;
    DedupePlan::of(store, sessions, options)
}

/// Every session id in `messages`, those with the most rows first, and the total number of rows.
pub(super) fn sessions_by_size(store: &Db) -> Result<(Vec<Cell>, u64)> {
    let mut sizes = store.conn.prepare("SELECT session_id, count(*) FROM messages GROUP BY 1 ORDER BY 2 DESC, 1")?;
    let (sessions, rows): (_, Vec<u64>) =
        sizes.query_map([], |row| row.try_into())?.collect::<Result<Vec<(Cell, u64)>, _>>()?.into_iter().unzip();
    Ok((sessions, rows.iter().sum()))
}

impl SessionPlan {
    pub(super) fn summary(&self) -> SessionCopies {
        let removed_ids = self.removals.iter().map(|removal| removal.id).collect();
        let withdrawn_originals = self.withdrawn_originals.clone();
        SessionCopies { session_id: self.name(), copies: self.copies, removed_ids, withdrawn_originals }
    }
}

impl DedupePlan {
    pub(super) fn of(store: &Db, sessions: Vec<SessionCopies>, options: &DedupeOptions) -> Result<Self> {
        let mut plan = Self::without_estimates(sessions, options);
        plan.estimate(store).map(|()| plan)
    }

    pub(super) fn without_estimates(mut sessions: Vec<SessionCopies>, options: &DedupeOptions) -> Self {
        let mut copies = Copies::default();
        sessions.iter().for_each(|session| copies += session.copies);
        let withdrawn_originals =
            sessions.iter_mut().flat_map(|it| std::mem::take(&mut it.withdrawn_originals)).collect();
        sessions.retain(|it| it.copies.redundant.rows + it.copies.restamped.rows + it.copies.live_copies.rows > 0);
        sessions.sort_by(|a, b| (b.copies.removed.bytes, &a.session_id).cmp(&(a.copies.removed.bytes, &b.session_id)));
        let options = options.clone();
        Self { copies, sessions, compact_bytes: 0, space_needed: 0, seconds: 0.0, withdrawn_originals, options }
    }

    /// Fills in the sizes and the duration. This reads every table but `messages`.
    pub(super) fn estimate(&mut self, store: &Db) -> Result<()> {
        let (copies, options) = (self.copies, &self.options);
        let used = space::bytes_in_use(store)?;
        let compact_bytes = used.saturating_sub(bytes_freed(store, used, copies.all, copies.removed)?);
        let (space_needed, rewriting) = match (copies.removed.rows, options.online) {
            (0, _) => (0, 0.0),
            (rows, true) => (rows * ROW_OVERHEAD_BYTES, rows as f64 / ONLINE_RATE),
            (_, false) => (space::needed_to_rewrite(compact_bytes), compact_bytes as f64 / REWRITE_RATE),
        };
        self.compact_bytes = compact_bytes;
        self.space_needed = space_needed;
        self.seconds = used as f64 / READ_RATE + rewriting;
        Ok(())
    }
}

/// Estimates the bytes freed, assuming that `messages` and each search index shrink in proportion to the text removed.
fn bytes_freed(store: &Db, used: u64, all: Tally, removed: Tally) -> Result<u64> {
    if removed.rows == 0 {
        return Ok(0);
    }
    let schema = store.schema()?;
    let share = |measure: fn(Tally) -> u64| measure(removed) as f64 / measure(all).max(1) as f64;
    let (mut elsewhere, mut freed) = (0, 0.0);
    for table in schema.tables.keys().filter(|table| *table != "messages") {
        let bytes = space::bytes_of_table(store, table)?;
        elsewhere += bytes;
        freed += bytes as f64
            * match table.strip_prefix(WORD_INDEX) {
                None => 0.0,
                Some(part) if part.starts_with("_cjk") => 0.0,
                Some(_) if schema.has_inline_indexes() => share(|tally| tally.bytes),
                Some(_) if table.starts_with(TRIGRAM_INDEX) => share(|tally| tally.trigram_bytes),
                Some(_) => share(|tally| tally.word_bytes),
            };
    }
    Ok((freed + used.saturating_sub(elsewhere) as f64 * share(|tally| tally.bytes + tally.rows * ROW_OVERHEAD_BYTES))
        as u64)
}
