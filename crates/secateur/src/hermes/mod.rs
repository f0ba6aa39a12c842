//! Hermes's data model: how it stores a message, and its rules about rows and sessions.
//!
//! Nothing here reads or writes a store, so the same rules serve every engine and the cold file.

pub(crate) mod cell;
pub(crate) mod columns;
pub(crate) mod display;
pub(crate) mod edit;
pub(crate) mod filter;
pub(crate) mod history;
pub(crate) mod leases;
pub(crate) mod ledger;
pub(crate) mod limits;
pub(crate) mod lineage;
pub(crate) mod listing;
pub(crate) mod owner;
pub(crate) mod record;
pub(crate) mod retention;
pub(crate) mod row;
pub(crate) mod same_message;
pub(crate) mod searchable;
pub(crate) mod session;
pub(crate) mod session_entry;
pub(crate) mod standing;
pub(crate) mod summary;
pub(crate) mod title;
pub(crate) mod twin;
pub(crate) mod usual_columns;
pub(crate) mod version;
