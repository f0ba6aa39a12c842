//! What [`stats`](super::stats) tells.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::engine::sqlite::maintain::dedupe::Tally;

/// A store's counts, where its bytes are, and what would free them.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Sessions that are not archived, which is what Hermes counts.
    pub sessions: u64,
    /// The same, by source.
    pub sources: BTreeMap<String, u64>,
    /// The other sessions.
    pub archived_sessions: u64,
    /// Rows of `messages`, in any state.
    pub rows: u64,
    /// The rows that go to the model.
    pub live_rows: u64,
    /// The rows that a dedupe would remove; `None` without the scan.
    pub redundant_rows: Option<u64>,
    /// The file's size, once what the WAL holds has been folded into it.
    pub file_bytes: u64,
    /// What takes those bytes, the largest first. They add up to `file_bytes`.
    pub parts: Vec<Part>,
    /// What deduping and optimizing would free together. Without the scan, only the free pages and the WAL.
    pub reclaimable_bytes: u64,
    /// The file and its WAL as they stand on disk.
    pub disk_bytes: u64,
    /// The WAL alone.
    pub wal_bytes: u64,
    /// The sessions in the cold file, which no other count includes.
    pub frozen_sessions: u64,
    /// Their rows.
    pub frozen_rows: u64,
    /// The cold file's size.
    pub cold_bytes: u64,
    /// Backups and rescue copies beside the store, the largest first. Nothing here ever deletes one.
    pub side_files: Vec<SideFile>,
    /// Whether the search indexes are of an old layout, or incomplete.
    pub needs_storage_upgrade: bool,
    /// Whether the store is at Hermes 0.22, the only release that deletes old sessions unless told not to.
    pub deletes_by_default: bool,
    /// The sessions that retention deletes when it next runs, the longest idle first.
    pub past_retention: Vec<String>,
    /// The further ones that it deletes within a week.
    pub near_retention: Vec<String>,
    /// What only the scan finds.
    #[serde(flatten)]
    pub survey: Option<Survey>,
}

/// What reading every row tells.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Survey {
    /// What each operation would free if it ran now.
    pub gains: Gains,
    /// Copies with fresh timestamps and uids, which a dedupe removes only on request.
    pub restamped: Tally,
    /// Copies among the live rows, likewise.
    pub live_copies: Tally,
    /// The bytes of each column of `messages` that holds any, copies included, the largest first.
    pub columns: Vec<Part>,
    /// The largest sessions.
    pub heaviest: Vec<SessionSize>,
    /// The conversations that Hermes refuses to resume.
    pub over_resume_cap: Vec<OverCap>,
    /// Rows whose session does not exist.
    pub orphan_rows: u64,
    /// Their size.
    pub orphan_bytes: u64,
    /// Long prompts that several sessions each store, the largest in total first.
    pub repeated_prompts: Vec<RepeatedText>,
}

/// Bytes that the store's file and its WAL would shrink by. They overlap, so they do not add up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Gains {
    /// For [`optimize`](crate::maintain::optimize).
    pub optimize: u64,
    /// For [`optimize_storage`](crate::maintain::optimize_storage).
    pub optimize_storage: u64,
    /// For [`dedupe`](crate::maintain::dedupe), with the default options.
    pub dedupe: u64,
    /// For freezing every ended session that is neither pinned nor continued. The cold file grows in return.
    pub freeze: u64,
}

/// A share of the file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Part {
    /// What it holds.
    pub name: String,
    /// Its size.
    pub bytes: u64,
}

/// A file or folder beside the store.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SideFile {
    /// Its name in the store's folder, with broken text replaced.
    pub name: String,
    /// Its size, with all that it holds.
    pub bytes: u64,
}

/// What one session's rows take, without their share of the indexes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SessionSize {
    /// Its id.
    pub session_id: String,
    /// Its title.
    pub title: Option<String>,
    /// All of its rows.
    pub rows: u64,
    /// The live ones.
    pub live_rows: u64,
    /// Those that a dedupe would remove.
    pub redundant_rows: u64,
    /// The size of all.
    pub bytes: u64,
}

/// A conversation with more visible rows than Hermes resumes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OverCap {
    /// Its last segment.
    pub session_id: String,
    /// The live and archived rows of all its segments.
    pub rows: u64,
    /// The same after a dedupe.
    pub rows_after_dedupe: u64,
}

/// One text that several sessions hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RepeatedText {
    /// The first session that holds it.
    pub session_id: String,
    /// How many do.
    pub sessions: u64,
    /// The size of one copy.
    pub bytes_each: u64,
}

/// The parts that have any bytes, those of one name together, the largest first.
pub(super) fn parts(sizes: impl IntoIterator<Item = (impl Into<String>, u64)>) -> Vec<Part> {
    let mut by_name = BTreeMap::new();
    sizes.into_iter().for_each(|(name, bytes)| *by_name.entry(name.into()).or_default() += bytes);
    let mut parts: Vec<_> = by_name.into_iter().map(|(name, bytes)| Part { name, bytes }).collect();
    parts.retain(|part| part.bytes > 0);
    parts.sort_by_key(|part| std::cmp::Reverse(part.bytes));
    parts
}
