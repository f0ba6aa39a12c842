//! Checking that the draft holds the store's rows exactly.

use std::sync::Arc;

use super::Omit;
use super::copy::{column_list, define_filters, select_kept};
use super::workshop::Workshop;
use crate::error::{Error, ErrorKind, Result};
use crate::store::schema::quoted;

/// Compares every kept row of these tables, value by value.
pub(super) fn rows(workshop: &Workshop, tables: &[&str], omit: &Arc<Omit>) -> Result<()> {
    let (store, draft) = (workshop.read_store()?, workshop.read_draft()?);
    define_filters(&store.conn, omit, None)?;
    for table in tables {
        let columns = column_list(&store.conn, table)?;
        let mut expected = store.conn.prepare(&select_kept(table, &columns, "main"))?;
        let mut found = draft.conn.prepare(&format!("SELECT {columns} FROM {} NOT INDEXED", quoted(table)))?;
        let width = expected.column_count();
        let (mut expected, mut found) = (expected.query([])?, found.query([])?);
        loop {
            match (expected.next()?, found.next()?) {
                (None, None) => break,
                (Some(one), Some(other)) if (0..width).all(|at| one.get_ref(at) == other.get_ref(at)) => {}
                _ => return Err(copy_differs(&format!("its table {table:?} differs from the store's"))),
            }
        }
    }
    Ok(())
}

pub(super) fn copy_differs(how: &str) -> Error {
    Error::new(ErrorKind::ProofFailed, format!("the copy failed its check, as {how}; the store is unchanged"))
        .with_hint("run `secateur sessions check`; if that finds nothing, suspect the disk or report a bug")
}
