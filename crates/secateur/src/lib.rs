//! A session store for LLM agents that shortens a transcript by rewriting only the changed rows, and keeps the
//! originals.
//!
//! The store is a Hermes Agent `state.db`, or a PostgreSQL database. A *prune* replaces old, bulky tool results with
//! one-line summaries (*stubs*).
//! Each original stays in an archived copy of its row (a *twin*), where it can be searched and recalled.
//!
//! ```
//! use secateur::{Message, NewSession, Policy, Store};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let mut store = Store::open_or_create(folder.path().join("state.db"))?;
//! let id = store.create_session(&NewSession::default())?;
//! let mut session = store.session(&id)?;
//!
//! let log = "compiling...\n".repeat(2000);
//! for call in (0..40).map(|round| format!("call_{round}")) {
//!     session.append(&mut store, &Message::tool_call(&call, "terminal", r#"{"command": "make"}"#))?;
//!     session.append(&mut store, &Message::tool_result(&call, log.as_str()))?;
//!     session.prune(&mut store, &Policy::default(), None)?;
//! }
//!
//! let handle = session.messages().iter().find_map(Message::handle).ok_or("nothing was pruned")?;
//! assert_eq!(store.recall(&id, handle)?, log.as_bytes());
//! # Ok(())
//! # }
//! ```
//!
//! The library is synchronous and silent: it prints nothing, and logs through `tracing`. It reads no environment, except
//! for `TMPDIR`, the time zone and, in [`Store::connect`], `USER`, `HOME` and libpq's `PG*` variables.
#![warn(missing_docs)]

pub mod catalog;
pub mod deletion;
mod disk;
mod engine;
mod error;
mod fit;
mod hermes;
mod ids;
mod json;
mod lines;
pub mod maintain;
mod message;
mod ops;
mod platform;
mod progress;
mod prune;
mod read_only_store;
mod remedy;
mod session;
mod setters;
mod store;
mod terms;
mod tidy;
mod tidy_log;
mod time;
pub mod transfer;

pub use engine::postgres::is_url;
pub use error::{Error, ErrorKind, Refusal, Result};
pub use fit::{Fit, Prose, SummaryRequest};
pub use hermes::columns::HermesRelease;
pub use hermes::session::{ConfigPatch, NewSession, SessionInfo};
pub use message::{Handle, Message, MessageId};
pub use ops::append::Append;
pub use ops::compact::Compaction;
pub use ops::fit::FitReport;
pub use ops::fork::Fork;
pub use ops::prune::{Commit, PruneReport};
pub use ops::replay::ReplayReport;
pub use ops::restore::RestoreReport;
pub use ops::search::{Hit, Search};
pub use progress::Progress;
pub use prune::{CacheKind, CachePrices, Edit, Policy, PrunePlan, Skip, Strategy, Transcript, plan};
pub use read_only_store::ReadOnlyStore;
pub use remedy::Remedy;
pub use session::Session;
pub use store::Store;
pub use transfer::transcript::read_transcript;
