//! What goes to the cold file with a session, besides its messages.

use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::ledger::Ledger;
use crate::engine::sqlite::place;
use crate::engine::sqlite::tables::{MESSAGES, SESSIONS, Table, layout};
use crate::error::Result;
use crate::hermes::cell::Cell;

/// The store's tables that have rows of a session.
pub(super) fn tables(store: &Db, ledger: Option<&Ledger>) -> Result<Vec<Table>> {
    let mut tables = layout(store)?;
    if ledger.is_some() {
        tables.retain(|table| !Ledger::owns(table));
        tables.extend(Ledger::tables(&store.conn)?);
    }
    Ok(tables)
}

/// Visits a session's row in `sessions`, then its rows in every other table but `messages`. Returns false without
/// visiting any if the session is missing, still open or pinned.
pub(super) fn each_head_row(
    store: &Db,
    ledger: Option<&Ledger>,
    tables: &[Table],
    id: &str,
    mut visit: impl FnMut(usize, Vec<Cell>) -> Result<()>,
) -> Result<bool> {
    let row = place::session_row(store, &tables[SESSIONS], id.into())?;
    let Some(row) =
        row.filter(|row| !row.get("ended_at").is_null() && row.get("pinned").number().unwrap_or(0.0) == 0.0)
    else {
        return Ok(false);
    };
    visit(SESSIONS, row.0.into_iter().map(|(_, cell)| cell).collect())?;
    for (at, table) in tables.iter().enumerate().skip(MESSAGES + 1) {
        match ledger.filter(|_| Ledger::owns(table)) {
            Some(ledger) => ledger.each_row(&store.conn, table, id, |cells| visit(at, cells))?,
            None => table.each_row(store, &id, |cells| visit(at, cells))?,
        }
    }
    Ok(true)
}
