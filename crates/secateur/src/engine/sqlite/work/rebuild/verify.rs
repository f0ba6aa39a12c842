//! Checking that the draft (the new copy of the store) has exactly the rows that it should.

use std::sync::Arc;

use super::copy::{column_list, select_kept};
use super::omit::{Omit, define_filters};
use super::work_dir::{WorkDir, copy_differs};
use crate::engine::sqlite::schema::quoted;
use crate::error::Result;

/// Compares every kept row of these tables, value by value.
pub(super) fn rows(work_dir: &WorkDir, tables: &[&str], omit: &Arc<Omit>) -> Result<()> {
    let (store, draft) = (work_dir.read_store()?, work_dir.read_draft()?);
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
