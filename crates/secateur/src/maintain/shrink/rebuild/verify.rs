//! Checking that the store was sound, and that the draft holds its rows exactly.

use std::sync::Arc;

use super::Omit;
use super::copy::{Blueprint, column_list, define_filters, select_kept};
use super::workshop::Workshop;
use crate::error::{Error, ErrorKind, Result};
use crate::store::schema::quoted;

/// A copy of a damaged store would look healthy, and so hide what was lost.
pub(super) fn pages(workshop: &Workshop, blueprint: &Blueprint) -> Result<()> {
    let store = workshop.read_store()?;
    store.conn.execute_batch("PRAGMA ignore_check_constraints = ON")?;
    // Table by table, since a check of the whole file also tokenizes all text. `sqlite_schema` covers the free list.
    for table in blueprint.stored_tables.iter().map(String::as_str).chain(["sqlite_schema"]) {
        let finding: String =
            store.conn.query_row(&format!("PRAGMA quick_check({})", quoted(table)), [], |row| row.get(0))?;
        if finding != "ok" {
            let finding = finding.lines().find(|line| !line.starts_with("***")).unwrap_or_default();
            return Err(Error::new(
                ErrorKind::Damaged,
                format!("the table {table:?} is damaged ({finding}); nothing was changed"),
            )
            .with_hint("`secateur sessions check` lists the damage; keep a copy of the file"));
        }
    }
    Ok(())
}

/// Compares every kept row of every table, value by value.
pub(super) fn rows(workshop: &Workshop, blueprint: &Blueprint, omit: &Arc<Omit>) -> Result<()> {
    let (store, draft) = (workshop.read_store()?, workshop.read_draft()?);
    define_filters(&store.conn, omit, None)?;
    for table in blueprint.copied_tables() {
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
