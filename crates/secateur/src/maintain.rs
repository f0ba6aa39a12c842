//! Maintenance of a store's file: size statistics, integrity checks, repair and reclaiming space.

pub use file::check::{CheckReport, Finding, FindingKind, check};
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
/// nothing.
pub fn stats(store: &ReadOnlyStore, options: &StatsOptions, progress: &dyn Progress) -> Result<Stats> {
    file::stats::stats(store.file()?.db(), options, progress)
}

/// Finds the redundant rows in a store, session by session, and changes nothing. [`apply_dedupe`] removes them.
pub fn plan_dedupe(store: &ReadOnlyStore, options: &DedupeOptions, progress: &dyn Progress) -> Result<DedupePlan> {
    file::dedupe::plan_dedupe(store.file()?.db(), options, progress)
}

/// Whether [`optimize_storage`] has anything to do.
pub fn needs_storage_upgrade(store: &ReadOnlyStore) -> Result<bool> {
    file::storage::needs_storage_upgrade(store.file()?.db())
}
