//! The library, through its public interface.
#![allow(clippy::unwrap_used)]

mod commit;
mod compaction;
mod cost;
mod crash;
mod files;
mod format;
mod messages;
mod model;
mod passes;
mod recall;
mod search;
mod session;
mod stubs;
mod support;
mod values;
