//! The rows that a copy leaves out, and the SQL functions that filter them.

use std::collections::BTreeSet;
use std::sync::Arc;

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::work_dir::WorkDir;
use crate::error::Result;
use crate::hermes::cell::bytes_of;
use crate::progress::Progress;

/// The SQL condition that is true for the rows of `messages` that the copy keeps. Needs [`define_filters`].
pub(super) const KEPT_MESSAGE: &str = "keeps_message(id) AND keeps_session(session_id)";

/// What the copy leaves out.
#[derive(Debug, Default)]
pub(crate) struct Omit {
    /// Ids of rows of `messages`.
    pub(crate) messages: BTreeSet<i64>,
    /// Session ids, as bytes. Their rows in `messages` and `sessions` are left out. The caller handles other tables.
    pub(crate) sessions: BTreeSet<Vec<u8>>,
}

/// Defines the SQL functions that [`KEPT_MESSAGE`] calls. With `counted_by`, each message that is tested counts as one
/// step of progress.
pub(super) fn define_filters(conn: &Connection, omit: &Arc<Omit>, counted_by: Option<&WorkDir>) -> Result<()> {
    let (by_id, by_session, pool) = (omit.clone(), omit.clone(), counted_by.map(|work_dir| work_dir.pool().clone()));
    conn.create_scalar_function("keeps_message", 1, FunctionFlags::SQLITE_UTF8, move |call| {
        pool.iter().for_each(|pool| pool.advance(1));
        Ok(!by_id.messages.contains(&call.get(0)?))
    })?;
    conn.create_scalar_function("keeps_session", 1, FunctionFlags::SQLITE_UTF8, move |call| {
        Ok(bytes_of(call.get_raw(0)).is_none_or(|id| !by_session.sessions.contains(id)))
    })?;
    Ok(())
}
