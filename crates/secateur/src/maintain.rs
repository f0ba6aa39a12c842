//! Maintenance of a store: size statistics, integrity checks, repair and reclaiming space.

pub use file::check::check;
pub use file::dedupe::{Copies, DedupeOptions, DedupePlan, DedupeReport, SessionCopies, Tally, apply_dedupe, dedupe};
pub use file::journal_mode::set_journal_mode;
pub use file::optimize::{OptimizeOptions, OptimizeReport, optimize};
pub use file::repair::{RepairOptions, RepairReport, repair};
pub use file::restore_backup::{BackupRestorePlan, BackupRestoreReport, plan_restore_backup, restore_backup};
pub use file::stats::StatsOptions;
pub use file::stats::report::{
    Gains, LargeRow, OverCap, Part, RepeatedPayload, RepeatedText, SessionSize, SideFile, Stats, Survey,
};
pub use file::storage::optimize_storage;
pub use file::surroundings::{Surroundings, surroundings};
pub use file::undo::{UndoReport, Unrestored, undo};

pub use crate::disk::owner::{create_folder, inherit_owner};
pub use crate::disk::path_json::serialize_paths;
pub use crate::engine::check::{CheckReport, Finding, FindingKind};
use crate::engine::postgres::Usage;
pub use crate::engine::sqlite::holders::{Holder, holders};
pub use crate::engine::sqlite::journal::JournalMode;
use crate::engine::sqlite::maintain as file;
pub use crate::engine::sqlite::output::require_safe_output;
pub use crate::engine::sqlite::recover::report::{Losses, RecoverReport, RecoveredSession, SessionState};
pub use crate::engine::sqlite::recover::{RecoverOptions, recover};
use crate::error::Result;
use crate::progress::Progress;
use crate::read_only_store::ReadOnlyStore;
pub use crate::tidy::report::{Step, StepName, StepOutcome, TidyReport};
pub use crate::tidy::{TidyOptions, tidy};
pub use crate::tidy_log::LastTidy;

/// Gathers a store's statistics. Unless `options.quick` is set, it scans the whole store on two threads. It changes
/// nothing. On PostgreSQL it gives the counts, and the sizes of the tables and indexes.
pub fn stats(store: &ReadOnlyStore, options: &StatsOptions, progress: &dyn Progress) -> Result<Stats> {
    let Some(server) = store.server()? else { return file::stats::stats(store.file()?.db(), options, progress) };
    let Usage { sources, archived_sessions, rows, live_rows, sizes } = server.usage()?;
    let bytes = sizes.iter().map(|(_, bytes)| bytes).sum();
    Ok(Stats {
        sessions: sources.values().sum(),
        sources,
        archived_sessions,
        rows,
        live_rows,
        file_bytes: bytes,
        disk_bytes: bytes,
        parts: sizes.into_iter().map(|(name, bytes)| Part { name, bytes }).collect(),
        ..Stats::default()
    })
}

/// As [`check`], for a store that is open. On PostgreSQL it checks the sessions, every row and the words that are indexed.
pub fn check_store(store: &ReadOnlyStore, progress: &dyn Progress) -> Result<CheckReport> {
    store.server()?.map_or_else(|| check(store.path(), progress), |server| server.check(progress))
}

/// Finds the redundant rows in a store, session by session, and changes nothing. [`apply_dedupe`] removes them.
pub fn plan_dedupe(store: &ReadOnlyStore, options: &DedupeOptions, progress: &dyn Progress) -> Result<DedupePlan> {
    file::dedupe::plan_dedupe(store.file()?.db(), options, progress)
}

/// Whether [`optimize_storage`] has anything to do.
pub fn needs_storage_upgrade(store: &ReadOnlyStore) -> Result<bool> {
    file::storage::needs_storage_upgrade(store.file()?.db())
}
