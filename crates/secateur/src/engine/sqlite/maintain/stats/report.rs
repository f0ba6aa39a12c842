//! The report that [`stats`](super::stats) returns.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::engine::sqlite::maintain::dedupe::Tally;
use crate::tidy_log::LastTidy;

/// A store's counts, where its bytes are, and what would free them.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Sessions that are not archived, which is what Hermes counts.
    pub sessions: u64,
    /// The same, by source.
    pub sources: BTreeMap<String, u64>,
    /// The number of archived sessions.
    pub archived_sessions: u64,
    /// Rows of `messages`, in any state.
    pub rows: u64,
    /// The live rows, which are sent to the model.
    pub live_rows: u64,
    /// The rows that a dedupe would remove. `None` in quick mode.
    pub redundant_rows: Option<u64>,
    /// The file's size, including the pages that a checkpoint of the WAL would add.
    pub file_bytes: u64,
    /// A breakdown of `file_bytes`, the largest part first. The parts add up to it.
    pub parts: Vec<Part>,
    /// What deduping and optimizing would free together. In quick mode, only the free pages and the WAL.
    pub reclaimable_bytes: u64,
    /// The current size on disk of the file plus its WAL.
    pub disk_bytes: u64,
    /// The size of the WAL.
    pub wal_bytes: u64,
    /// The sessions in the cold file, which no other count includes.
    pub frozen_sessions: u64,
    /// The number of rows in the frozen sessions.
    pub frozen_rows: u64,
    /// The cold file's size.
    pub cold_bytes: u64,
    /// Backups and rescue copies beside the store, the largest first. They are only measured, never deleted.
    pub side_files: Vec<SideFile>,
    /// Whether the search indexes are of an old layout, or incomplete.
    pub needs_storage_upgrade: bool,
    /// Whether the store's schema is that of Hermes 0.22, the only release that deletes old sessions by default.
    pub deletes_by_default: bool,
    /// Whether Hermes has ever opened the store to write.
    pub opened_by_hermes: bool,
    /// The sessions that retention deletes when it next runs, the longest idle first.
    pub past_retention: Vec<String>,
    /// The other sessions that retention will delete within a week.
    pub near_retention: Vec<String>,
    /// The last run of `tidy`, if there has been one.
    pub last_tidy: Option<LastTidy>,
    /// The results of the full scan. `None` in quick mode.
    #[serde(flatten)]
    pub survey: Option<Survey>,
}

/// The statistics that need a scan of every row.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Survey {
    /// What each operation would free if it ran now.
    pub gains: Gains,
    /// Copies with fresh timestamps and uids, which a dedupe removes only on request.
    pub restamped: Tally,
    /// Live rows that repeat earlier live rows, which a dedupe also removes only on request.
    pub live_copies: Tally,
    /// The size of each non-empty column of `messages`, copies included, the largest first.
    pub columns: Vec<Part>,
    /// The size of the rows of each source, such as `cron`, copies included, the largest first.
    pub bytes_by_source: Vec<Part>,
    /// The largest rows that are no redundant copies.
    pub largest_rows: Vec<LargeRow>,
    /// Long values that several such rows hold, those that waste the most first.
    pub repeated_payloads: Vec<RepeatedPayload>,
    /// The largest sessions.
    pub heaviest: Vec<SessionSize>,
    /// The conversations that Hermes refuses to resume, as they have more rows than `sessions.max_resume_messages`.
    pub over_resume_cap: Vec<OverCap>,
    /// Rows whose session does not exist.
    pub orphan_rows: u64,
    /// The size of those rows.
    pub orphan_bytes: u64,
    /// Long prompts that several sessions each store, the largest in total first.
    pub repeated_prompts: Vec<RepeatedText>,
}

/// How many bytes each operation would free from the store's file and WAL. The figures overlap, so do not add them.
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

/// One item in a breakdown of the file's size.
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
    /// Its file name. Bytes that are not valid UTF-8 are replaced.
    pub name: String,
    /// Its size. For a folder, the total size of its contents.
    pub bytes: u64,
}

/// The size of one session's rows, not counting index entries.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SessionSize {
    /// Its id.
    pub session_id: String,
    /// Its title.
    pub title: Option<String>,
    /// The number of its rows, in any state.
    pub rows: u64,
    /// The number of live rows.
    pub live_rows: u64,
    /// The number of rows that a dedupe would remove.
    pub redundant_rows: u64,
    /// The size of all its rows.
    pub bytes: u64,
}

/// A conversation with more visible rows than Hermes resumes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OverCap {
    /// The id of its last segment.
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
    /// How many sessions hold it.
    pub sessions: u64,
    /// The size of one copy.
    pub bytes_each: u64,
}

/// One large row of `messages`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LargeRow {
    /// Its id.
    pub message_id: i64,
    /// Its session.
    pub session_id: String,
    /// Its role.
    pub role: String,
    /// Its largest column.
    pub column: String,
    /// Its size.
    pub bytes: u64,
}

/// One value that several different messages hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RepeatedPayload {
    /// The first row that holds it.
    pub message_id: i64,
    /// The column that it is in.
    pub column: String,
    /// How many rows hold it.
    pub rows: u64,
    /// The size of one copy.
    pub bytes_each: u64,
}

/// Adds up the sizes by name, drops those that are zero, and sorts the largest first.
pub(super) fn parts(sizes: impl IntoIterator<Item = (impl Into<String>, u64)>) -> Vec<Part> {
    let mut by_name = BTreeMap::new();
    sizes.into_iter().for_each(|(name, bytes)| *by_name.entry(name.into()).or_default() += bytes);
    let mut parts: Vec<_> = by_name.into_iter().map(|(name, bytes)| Part { name, bytes }).collect();
    parts.retain(|part| part.bytes > 0);
    parts.sort_by_key(|part| std::cmp::Reverse(part.bytes));
    parts
}
