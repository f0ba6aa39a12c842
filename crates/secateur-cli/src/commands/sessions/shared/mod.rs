//! Flags and wording that several `sessions` commands share.

pub(crate) mod choice;
pub(crate) mod deletion;
pub(crate) mod filter;
pub(crate) mod findings;
pub(crate) mod phrases;
pub(super) mod profiles;
pub(crate) mod retention;
pub(crate) mod rewrite;
pub(crate) mod selection;
pub(crate) mod table;
