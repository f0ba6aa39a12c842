//! The statistics of a store on PostgreSQL.

use anyhow::Result;
use secateur::maintain::{self, Stats, StatsOptions};
use serde::Serialize;

use crate::global::Global;
use crate::ui::text;

#[derive(Serialize)]
struct Report {
    store: String,
    #[serde(flatten)]
    stats: Stats,
}

pub(super) fn print(global: &Global) -> Result<()> {
    let store = global.open_to_read()?;
    let stats = maintain::stats(&store, &StatsOptions::default(), &())?;
    let report = Report { store: store.path().display().to_string(), stats };
    let stats = &report.stats;
    global.ui().print(&report, |out| {
        writeln!(out, "Total sessions: {}, and {} archived", stats.sessions, stats.archived_sessions)?;
        stats.sources.iter().try_for_each(|(source, count)| writeln!(out, "  {}: {count}", text::line(source)))?;
        writeln!(out, "Total messages: {}, of which {} are live", stats.rows, stats.live_rows)?;
        writeln!(out, "Database size: {}", text::size(stats.file_bytes))?;
        stats
            .parts
            .iter()
            .try_for_each(|part| writeln!(out, "  {:>10}  {}", text::size(part.bytes), text::line(&part.name)))
    })
}
