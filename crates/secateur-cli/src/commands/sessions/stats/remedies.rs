//! What can be done about each part that fills a store.

use secateur::maintain::Stats;
use serde::Serialize;

/// A part gets a line if it takes at least this share of the file.
const LEAST_SHARE: f64 = 0.1;

#[derive(Serialize)]
pub(super) struct PartRemedy {
    pub(super) part: String,
    /// `None` if no command makes it smaller.
    pub(super) command: Option<String>,
    pub(super) reason: &'static str,
}

pub(super) fn for_large_parts(stats: &Stats, program: &str) -> Vec<PartRemedy> {
    let Some(survey) = &stats.survey else { return Vec::new() };
    let has_copies = stats.redundant_rows.unwrap_or(0) * 10 >= stats.rows.max(1);
    let of_sessions = match () {
        () if survey.orphan_bytes * 2
            >= survey.bytes_by_source.iter().map(|source| source.bytes).sum::<u64>().max(1) =>
        {
            (Some("freeze --orphans"), "most rows have lost their session")
        }
        () if survey.gains.freeze > survey.gains.optimize => {
            (Some("freeze --all"), "it leaves the file with the ended sessions")
        }
        () => (None, "it belongs to sessions that are open or pinned, which cannot be frozen"),
    };
    let remedy = |part: &str| match part {
        "redundant copies" => (Some("dedupe"), "every message stays"),
        "free pages" => (Some("optimize"), "it returns them to the disk"),
        "text copied into the old indexes" | "leftovers of a migration" => {
            (Some("optimize-storage"), "the current layout has none")
        }
        "word index" | "trigram index" if stats.needs_storage_upgrade => {
            (Some("optimize-storage"), "the current layout is smaller")
        }
        "word index" | "trigram index" | "row indexes" | "row overhead" if has_copies => {
            (Some("dedupe"), "it shrinks with the copies")
        }
        "other tables" => (None, "they belong to the format or to another program, so they are left alone"),
        _ => of_sessions,
    };
    let large = stats.parts.iter().filter(|part| part.bytes as f64 >= stats.file_bytes as f64 * LEAST_SHARE);
    let remedies = large.map(|part| {
        let (command, reason) = remedy(&part.name);
        PartRemedy { part: part.name.clone(), command: command.map(|it| format!("{program} sessions {it}")), reason }
    });
    remedies.collect()
}
