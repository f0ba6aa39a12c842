//! The storage interface. An engine stores rows and answers queries, which are plain data. It applies no rules.
//!
//! Most callers use [`Lookups`](lookups::Lookups) and [`Edits`](edits::Edits), which build on `Reader` and `Writer`.

pub(crate) mod check;
pub(crate) mod edits;
pub(crate) mod leftovers;
pub(crate) mod lookups;
pub(crate) mod postgres;
pub(crate) mod query;
pub(crate) mod sqlite;
mod traits;

pub(crate) use traits::{Engine, Reader, Writer};
