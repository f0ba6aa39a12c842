//! Maintenance of a whole store: size statistics, checks, repair, backup, shrinking, freezing and thawing.

pub(crate) mod backup;
pub(crate) mod check;
pub(crate) mod contents;
pub(crate) mod dedupe;
pub(crate) mod erase;
pub(crate) mod freeze;
pub(crate) mod journal_mode;
pub(crate) mod optimize;
pub(crate) mod orphans;
mod put_back;
pub(crate) mod repair;
pub(crate) mod restore_backup;
pub(crate) mod shrink;
pub(crate) mod stats;
pub(crate) mod storage;
pub(crate) mod surroundings;
pub(crate) mod thaw;
pub(crate) mod undo;
pub(crate) mod upkeep;
