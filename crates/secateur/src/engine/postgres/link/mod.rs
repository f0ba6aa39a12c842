//! Talking to the server: settings, TLS, connections and transactions. Nothing here knows of sessions.
//!
//! No state is kept on a connection, and every statement is unnamed, so a pooler in transaction mode may sit between.

mod connection;
mod failure;
mod password_file;
mod pool;
mod settings;
mod statement;
mod tls;
mod transaction;
mod url;

pub(super) use failure::Cause;
pub(super) use pool::Pool;
pub(crate) use settings::Purpose;
pub(super) use settings::Settings;
pub(super) use statement::{Statement, column};
pub(super) use transaction::{Patience, Transaction};
pub use url::is_url;
