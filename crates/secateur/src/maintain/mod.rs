//! Work on a whole store: explaining its size, checking it, and making it smaller.

mod check;
mod repair;
mod shrink;
mod stats;
mod surroundings;

pub use crate::disk::holders::{Holder, holders};
pub use crate::disk::output::require_safe_output;
pub use crate::disk::owner::{create_folder, inherit_owner};
pub use crate::disk::path_json::serialize_paths;
pub use crate::store::journal::JournalMode;
pub use check::{CheckReport, Finding, FindingKind, check};
pub use repair::{RepairOptions, RepairReport, repair};
pub use shrink::*;
pub use stats::report::{Gains, OverCap, Part, RepeatedText, SessionSize, SideFile, Stats, Survey};
pub(crate) use stats::side_files::beside as side_files;
pub use stats::{StatsOptions, stats};
pub use surroundings::{Surroundings, surroundings};
