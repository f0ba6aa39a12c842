//! Listing, selecting and archiving whole sessions, by Hermes's rules.
//!
//! The rules are those of the release that last upgraded the store, told by its columns. In a store of Hermes 0.19
//! a session's age runs from its start, and each segment of a chain is selected on its own.

mod archive;
mod entry;
mod family;
mod filter;
mod history;
mod list;
mod retention;
mod stubs;

pub use archive::ArchivePlan;
pub use entry::SessionEntry;
pub(crate) use family::{Family, Members, reach};
pub use filter::Filter;
pub(crate) use history::folded;
pub use history::{HistoryEntry, ToolCall};
pub use list::Listing;
pub(crate) use retention::Request;
pub use retention::Spared;
pub use stubs::StrandedStubs;
