//! Suggests maintenance commands, ranked by the space that they would free.

use std::cmp::Reverse;

use secateur::maintain::{Stats, Survey};
use serde::Serialize;

use crate::ui::text;

/// A command is suggested only if it frees at least this many bytes, and at least `LEAST_SHARE` of the file.
const LEAST_BYTES: u64 = 100_000;
const LEAST_SHARE: f64 = 0.005;
/// Freezing hides sessions from Hermes, so it is suggested only if the other commands free less than this share of the
/// file.
const WORTH_A_FREEZE: f64 = 0.25;

#[derive(Serialize)]
pub(super) struct Advice {
    pub(super) command: String,
    pub(super) bytes: u64,
    pub(super) reason: String,
}

pub(super) fn ranked(stats: &Stats, program: &str) -> Vec<Advice> {
    let mut options = match &stats.survey {
        Some(survey) => after_the_scan(stats, survey),
        None => vec![("optimize", stats.reclaimable_bytes, "returns the free pages and empties the WAL".into())],
    };
    options.retain(|&(_, bytes, _)| bytes >= LEAST_BYTES.max((stats.file_bytes as f64 * LEAST_SHARE) as u64));
    options.sort_by_key(|&(_, bytes, _)| Reverse(bytes));
    let advice = |(command, bytes, reason)| Advice { command: format!("{program} sessions {command}"), bytes, reason };
    options.into_iter().map(advice).collect()
}

fn after_the_scan(stats: &Stats, Survey { gains, .. }: &Survey) -> Vec<(&'static str, u64, String)> {
    let copies = text::counted(stats.redundant_rows.unwrap_or(0), "redundant row");
    let mut options = vec![
        ("dedupe", gains.dedupe, format!("removes {copies}; every message stays")),
        ("optimize-storage", gains.optimize_storage, "replaces the search indexes of an old layout".into()),
        ("optimize", gains.optimize, "returns free pages and merges the search indexes".into()),
    ];
    if (stats.reclaimable_bytes as f64) < stats.file_bytes as f64 * WORTH_A_FREEZE && gains.freeze > gains.optimize {
        options.push(("freeze --all", gains.freeze, "moves the ended sessions to a compressed file beside it".into()));
    }
    options
}
