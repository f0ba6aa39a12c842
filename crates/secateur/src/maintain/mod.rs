//! Work on a whole store: explaining its size, checking it, and making it smaller.

mod check;
pub(crate) mod holders;
mod parts;
mod repair;
pub(crate) mod shrink;
mod stats;

pub use check::{CheckReport, Finding, FindingKind, check};
pub use holders::{Holder, holders};
pub use repair::{RepairOptions, RepairReport, repair};
pub use shrink::*;
pub use stats::report::{Gains, OverCap, Part, RepeatedText, SessionSize, SideFile, Stats, Survey};
pub use stats::{StatsOptions, stats};
