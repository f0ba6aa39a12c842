//! Explaining a store's size, and predicting what each operation would free.

mod bulk;
mod forecast;
mod ledger;
mod packing;
pub(crate) mod report;
mod rows;
mod scenarios;
mod segments;
pub(crate) mod side_files;
mod survey;
mod trees;

use std::fs;

use report::Stats;
use serde::Deserialize;

use crate::engine::lookups::Lookups;
use crate::engine::sqlite::cold;
use crate::engine::sqlite::cold::inspect;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::maintain::storage::needs_storage_upgrade;
use crate::engine::sqlite::reader::SqliteReader;
use crate::engine::sqlite::work::space;
use crate::error::{InFile, Result};
use crate::hermes::cell::Cell;
use crate::hermes::columns::HermesRelease;
use crate::hermes::lineage::{Family, Members};
use crate::hermes::retention::RETENTION_NOTICE_DAYS;
use crate::progress::Progress;
use crate::setters::setters;
use crate::tidy_log::Log;

const FREE_PAGES: &str = "free pages";

/// How much [`stats`](crate::maintain::stats) reads, and the settings of Hermes that it warns about. The defaults are
/// those of Hermes 0.22.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StatsOptions {
    /// Skip the scan of the messages. Report only the counts, the free pages and what retention would delete.
    pub quick: bool,
    /// `sessions.retention_days`, or `None` if `sessions.auto_prune` is off.
    pub retention_days: Option<u64>,
    /// `sessions.max_resume_messages`, or `None` if there is no cap.
    pub resume_cap: Option<u64>,
}

setters!(StatsOptions {
    with_quick => quick: bool,
    with_retention_days => retention_days: some u64,
    with_resume_cap => resume_cap: some u64,
});

impl Default for StatsOptions {
    fn default() -> Self {
        Self { quick: false, retention_days: Some(90), resume_cap: Some(20_000) }
    }
}

/// Gathers a store's statistics. Unless `options.quick` is set, it scans the whole store on two threads. Read-only.
pub(crate) fn stats(store: &Db, options: &StatsOptions, progress: &dyn Progress) -> Result<Stats> {
    let mut stats = Stats::default();
    let family = store.read(|| {
        count(store, &mut stats)?;
        measure(store, &mut stats)?;
        let family = SqliteReader::of(store).family()?;
        foresee_retention(store, &family, options, &mut stats)?;
        Ok(family)
    });
    let family = family.in_file(store.path())?;
    count_frozen(store, &mut stats);
    if !options.quick {
        survey::complete(store, &family, options, &mut stats, progress)?;
    }
    Ok(stats)
}

fn count(store: &Db, stats: &mut Stats) -> Result<()> {
    let mut groups = store.conn.prepare("SELECT source, archived IS NOT 0, count(*) FROM sessions GROUP BY 1, 2")?;
    for group in groups.query_map([], |row| <(Cell, bool, u64)>::try_from(row))? {
        match group? {
            (_, true, sessions) => stats.archived_sessions += sessions,
            (source, false, sessions) => {
                stats.sessions += sessions;
                *stats.sources.entry(source.text().unwrap_or_default().into()).or_default() += sessions;
            }
        }
    }
    let rows = |clauses: &str| {
        store.conn.query_row(&format!("SELECT count(*) FROM messages {clauses}"), [], |row| row.get::<_, u64>(0))
    };
    // Hermes 0.22 has a partial index of the live rows, which SQLite's query planner does not choose by itself.
    let live = rows("INDEXED BY idx_messages_session_uid WHERE active = 1").or_else(|_| rows("WHERE active = 1"))?;
    (stats.rows, stats.live_rows) = (rows("")?, live + rows("WHERE active IS NULL")?);
    Ok(())
}

/// An unreadable cold file is only a warning, so that the rest is still reported.
fn count_frozen(store: &Db, stats: &mut Stats) {
    let frozen = inspect::frozen_sessions(store).inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default();
    (stats.frozen_sessions, stats.frozen_rows) = (frozen.len() as u64, frozen.iter().map(|session| session.rows).sum());
    stats.cold_bytes = fs::metadata(cold::path_for(store.path())).map_or(0, |file| file.len());
}

fn measure(store: &Db, stats: &mut Stats) -> Result<()> {
    let (on_disk, in_use) = (fs::metadata(store.path())?.len(), space::bytes_in_use(store)?);
    stats.file_bytes = on_disk.max(store.size_bytes()?);
    stats.parts = report::parts([("in use", in_use), (FREE_PAGES, stats.file_bytes - in_use)]);
    stats.disk_bytes = space::bytes_on_disk(store.path())?;
    stats.wal_bytes = stats.disk_bytes.saturating_sub(on_disk);
    stats.reclaimable_bytes = stats.disk_bytes.saturating_sub(in_use);
    stats.last_tidy = Log::read_only(store.path()).last_run();
    stats.side_files = side_files::beside(store.path());
    stats.needs_storage_upgrade = needs_storage_upgrade(store)?;
    stats.deletes_by_default = store.schema()?.release() == HermesRelease::V22;
    // Every release of Hermes creates this table on opening a store, and we never do.
    stats.opened_by_hermes = store.schema()?.has_table("async_delegations");
    Ok(())
}

fn foresee_retention(store: &Db, family: &Family, options: &StatsOptions, stats: &mut Stats) -> Result<()> {
    let Some(days) = options.retention_days.map(|days| days as f64) else { return Ok(()) };
    let ids = |members: &Members| members.iter().map(|&at| family.sessions[at].id.clone()).collect();
    let retention = SqliteReader::of(store).retention()?;
    let past = retention.idle_for(family, days);
    stats.near_retention = ids(&(&retention.idle_for(family, days - RETENTION_NOTICE_DAYS as f64) - &past));
    stats.past_retention = ids(&past);
    Ok(())
}
