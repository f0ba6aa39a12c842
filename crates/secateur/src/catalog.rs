//! Listing, selecting and archiving whole sessions, by Hermes's rules.
//!
//! The rules are those of the Hermes release that last upgraded the store, as detected from its columns. In a store of
//! Hermes 0.19, a session's age is measured from its start, and each segment of a chain is selected on its own.

pub use crate::hermes::filter::Filter;
pub use crate::hermes::retention::Spared;
pub use crate::hermes::session_entry::SessionEntry;
pub use crate::ops::archive::ArchivePlan;
pub use crate::ops::delete::plan::StrandedStubs;
pub use crate::ops::history::{HistoryEntry, ToolCall};
pub use crate::ops::list::Listing;
