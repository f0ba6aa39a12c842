//! The rows that a copy leaves out, and the SQL functions that filter them.

use std::collections::BTreeSet;
use std::sync::Arc;

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::work_dir::WorkDir;
use crate::error::Result;
use crate::hermes::cell::bytes_of;
use crate::progress::Progress;

/// The condition on a row of `messages`. Needs [`define_filters`].
pub(super) const KEPT_MESSAGE: &str = "keeps_message(id) AND keeps_session(session_id)";

/// What the copy leaves out.
#[derive(Debug, Default)]
pub(crate) struct Omit {
    /// Ids of rows of `messages`.
    pub(crate) messages: BTreeSet<i64>,
    /// Sessions, as the bytes of their ids. Their rows of `messages` and `sessions` go; other tables are the caller's.
    pub(crate) sessions: BTreeSet<Vec<u8>>,
}

/// Defines the functions that [`KEPT_MESSAGE`] calls. With `counted_by`, each message tested is a step of its progress.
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
