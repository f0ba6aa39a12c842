//! Undoing a dedupe: restoring the removed rows from its undo file.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use rusqlite::{OptionalExtension, params_from_iter};
use serde::Serialize;

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::db::{DbWriter, Tx};
use crate::engine::sqlite::holders::holders;
use crate::engine::sqlite::meta::meta;
use crate::engine::sqlite::schema::{quoted, quoted_list};
use crate::engine::sqlite::undo_file::format::{self, Batch, Group, Header, Reader, damaged};
use crate::engine::sqlite::undo_file::{STORE_ID_KEY, start_of};
use crate::engine::sqlite::work::pool::unchanged_if_interrupted;
use crate::engine::sqlite::work::throttle::Throttle;
use crate::engine::sqlite::writer::SqliteWriter;
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::hermes::cell::Cell;
use crate::hermes::row::RowState;
use crate::progress::{Progress, step};
use crate::remedy::Remedy;

/// Hermes's triggers fill these columns in on insert, so a value that was NULL must be set back to NULL afterwards.
const SET_BY_TRIGGERS: [&str; 2] = ["message_uid", "display_order"];

/// What an undo did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UndoReport {
    /// The rows that are back.
    pub rows_restored: u64,
    /// The rows that were there already.
    pub rows_present: u64,
    /// The rows that could not be restored. An undo file takes their text from the copy that was kept, which is gone if
    /// the session has since been deleted, frozen or rewritten.
    pub unrestored: Vec<Unrestored>,
}

/// The rows of one session that could not be put back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unrestored {
    /// The session's id.
    pub session_id: String,
    /// The rows' ids.
    pub message_ids: Vec<i64>,
}

/// Puts back every row that a [`dedupe`](crate::maintain::dedupe) removed, with its id and all its columns.
///
/// That is one transaction, or many short ones if other processes have the store open. Running it twice is harmless.
pub fn undo(path: impl AsRef<Path>, undo_file: impl AsRef<Path>, progress: &dyn Progress) -> Result<UndoReport> {
    let (path, undo_file) = (path.as_ref(), undo_file.as_ref());
    let mut store = open_paired(path)?;
    let (header, mut reader) = Reader::open(undo_file)?;
    require_own_store(&store, &header).in_file(undo_file)?;
    let mut rows = 0;
    while let Some(batch) = reader.next_batch()? {
        batch.groups.iter().try_for_each(|group| require_known_columns(group, &header)).in_file(undo_file)?;
        rows += batch.rows();
    }
    progress.stage("Restoring the rows", Some(rows));
    store.settle_trigram()?;
    // Foreign keys are off so that orphaned messages, which have no row in `sessions`, can be restored too.
    store.conn.execute_batch("PRAGMA foreign_keys = OFF")?;
    match holders(path)?.is_empty() {
        true => store.write(|tx| all_at_once(tx, &header, undo_file, progress)).map_err(unchanged_if_interrupted),
        false => batch_by_batch(&mut store, &header, undo_file, progress),
    }
}

fn all_at_once(tx: &Tx<'_>, header: &Header, undo_file: &Path, progress: &dyn Progress) -> Result<UndoReport> {
    let (mut restorer, mut outcome, (_, mut reader)) =
        (Restorer::new(header), Outcome::default(), Reader::open(undo_file)?);
    while let Some(batch) = reader.next_batch()? {
        outcome.add(restorer.restore(tx, &batch)?);
        step(progress, batch.rows())?;
    }
    Ok(outcome.into_report())
}

fn batch_by_batch(
    store: &mut DbWriter,
    header: &Header,
    undo_file: &Path,
    progress: &dyn Progress,
) -> Result<UndoReport> {
    let (mut restorer, mut outcome, (_, mut reader)) =
        (Restorer::new(header), Outcome::default(), Reader::open(undo_file)?);
    let mut throttle = Throttle::new(progress);
    while let Some(batch) = reader.next_batch()? {
        outcome.add(throttle.write(store, |tx| restorer.restore(tx, &batch))?);
        progress.advance(batch.rows());
    }
    Ok(outcome.into_report())
}

fn require_own_store(store: &DbWriter, header: &Header) -> Result<()> {
    if meta(&store.conn, STORE_ID_KEY)?.is_none_or(|id| id != header.store_id) {
        let message =
            format!("it belongs to another store than {}, or to a run that never changed it", store.path().display());
        return Err(Error::invalid(message).with_remedy(Remedy::NameDeduplicatedStore));
    }
    let schema = store.schema()?;
    match header.columns.iter().find(|name| !schema.has_message_column(name) || *name == "id") {
        None => Ok(()),
        Some(name) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("its rows have a column {name:?}, which the store has lost"),
        )
        .with_hint("add the column again, then repeat the undo")),
    }
}

fn require_known_columns(group: &Group, header: &Header) -> Result<()> {
    let mut positions = group.borrowed.iter().chain(group.rows.iter().flat_map(|(_, own)| own.keys()));
    if positions.all(|&at| at < header.columns.len()) { Ok(()) } else { Err(damaged("a row has an unknown column")) }
}

#[derive(Default)]
struct Outcome {
    restored: u64,
    present: u64,
    missing: BTreeMap<String, Vec<i64>>,
}

impl Outcome {
    fn add(&mut self, more: Self) {
        self.restored += more.restored;
        self.present += more.present;
        more.missing.into_iter().for_each(|(session, ids)| self.missing.entry(session).or_default().extend(ids));
    }

    fn into_report(self) -> UndoReport {
        let unrestored = self.missing.into_iter().map(|(session_id, mut message_ids)| {
            message_ids.sort_unstable();
            Unrestored { session_id, message_ids }
        });
        UndoReport { rows_restored: self.restored, rows_present: self.present, unrestored: unrestored.collect() }
    }
}

struct Restorer<'a> {
    columns: &'a [String],
    /// A cache for `search`: the session last searched and, for each set of borrowed columns, its row ids by digest.
    searched: (Cell, HashMap<Vec<usize>, HashMap<String, i64>>),
}

impl<'a> Restorer<'a> {
    fn new(header: &'a Header) -> Self {
        Self { columns: &header.columns, searched: Default::default() }
    }

    fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|name| name == column)
    }

    fn restore(&mut self, tx: &Tx<'_>, batch: &Batch) -> Result<Outcome> {
        let (session, columns) = (batch.session.to_cell()?, quoted_list(self.columns));
        let session_id = session.text().unwrap_or_default().into_owned();
        // Staged and then inserted by one statement, because the search indexes write a segment for each statement.
        tx.conn.execute_batch(&format!(
            "CREATE TEMP TABLE IF NOT EXISTS restored (id INTEGER PRIMARY KEY, {columns}); DELETE FROM restored"
        ))?;
        let mut stage = tx.conn.prepare_cached(&format!(
            "INSERT OR IGNORE INTO restored VALUES (?{})",
            ", ?".repeat(self.columns.len())
        ))?;
        let mut by_id = tx.conn.prepare_cached("SELECT 1 FROM messages WHERE id = ?1")?;
        let (mut outcome, mut revives) = (Outcome::default(), false);
        let is_same_session = match &batch.started_at {
            Some(started_at) => start_of(tx, &session)? == Some(started_at.to_cell()?),
            None => true,
        };
        for group in &batch.groups {
            let mut values = if is_same_session { self.borrowed_values(tx, &session, group)? } else { None };
            for (id, own) in &group.rows {
                if let Some(values) = &mut values {
                    own.iter().try_for_each(|(&at, value)| value.to_cell().map(|cell| values[at] = cell))?;
                }
                match &values {
                    _ if by_id.exists([id])? => outcome.present += 1,
                    None => outcome.missing.entry(session_id.clone()).or_default().push(*id),
                    Some(values) => {
                        outcome.restored +=
                            stage.execute(params_from_iter([&Cell::Integer(*id)].into_iter().chain(values)))? as u64;
                        revives |= self.is_live(values) && follow_survivor(tx, *id, group.survivor)?;
                    }
                }
            }
        }
        tx.conn.execute_batch(&format!(
            "INSERT INTO messages (id, {columns}) SELECT id, {columns} FROM restored ORDER BY id"
        ))?;
        for column in SET_BY_TRIGGERS.into_iter().filter(|name| self.position(name).is_some()).map(quoted) {
            tx.conn.execute_batch(&format!("UPDATE messages SET {column} = NULL WHERE id IN (SELECT id FROM restored WHERE {column} IS NULL) AND {column} NOTNULL"))?;
        }
        let writer = SqliteWriter::on(tx);
        if outcome.restored > 0 {
            writer.make_hermes_reload(&session_id)?;
        }
        if revives {
            writer.require_unleased(&session_id, &[])?;
            writer.recount(&session_id)?;
        }
        Ok(outcome)
    }

    fn is_live(&self, values: &[Cell]) -> bool {
        let flag = |name| self.position(name).map_or(&Cell::Null, |at| &values[at]);
        RowState::of(flag("active"), flag("compacted")) == RowState::Live
    }

    /// Reads the values that the undo file does not store but borrows from the kept copy (the survivor), or else from
    /// another row of the session that has the same values. All other columns are NULL.
    fn borrowed_values(&mut self, tx: &Tx<'_>, session: &Cell, group: &Group) -> Result<Option<Vec<Cell>>> {
        let columns = self.columns;
        let read = |id: i64| -> Result<Option<Vec<Cell>>> {
            let mut select =
                tx.conn.prepare_cached(&format!("SELECT {} FROM messages WHERE id = ?1", quoted_list(columns)))?;
            let cell =
                |row: &rusqlite::Row<'_>, at| if group.borrowed.contains(&at) { row.get(at) } else { Ok(Cell::Null) };
            let values: Option<Vec<Cell>> =
                select.query_row([id], |row| (0..columns.len()).map(|at| cell(row, at)).collect()).optional()?;
            Ok(values
                .filter(|values| format::digest(group.borrowed.iter().map(|&at| values[at].as_ref())) == group.digest))
        };
        match read(group.survivor)? {
            None => self.search(tx, session, group)?.map_or(Ok(None), read),
            found => Ok(found),
        }
    }

    fn search(&mut self, tx: &Tx<'_>, session: &Cell, group: &Group) -> Result<Option<i64>> {
        // If all the session's rows are newer than the survivor, the session was rewritten. Do not restore into it: the
        // old rows would sort before the rows that replaced them.
        let mut older = tx.conn.prepare_cached("SELECT 1 FROM messages WHERE session_id = ?1 AND id <= ?2")?;
        if !older.exists((session, group.survivor))? {
            return Ok(None);
        }
        if self.searched.0 != *session {
            self.searched = (session.clone(), HashMap::new());
        }
        if !self.searched.1.contains_key(&group.borrowed) {
            let borrowed =
                quoted_list(["id"].into_iter().chain(group.borrowed.iter().map(|&at| self.columns[at].as_str())));
            let mut select = tx.conn.prepare(&format!("SELECT {borrowed} FROM messages WHERE session_id = ?1"))?;
            let rows = select.query_map([session], |row| {
                let values = (1..=group.borrowed.len()).map(|at| row.get_ref(at)).collect::<Result<Vec<_>, _>>()?;
                Ok((format::digest(values), row.get(0)?))
            })?;
            self.searched.1.insert(group.borrowed.clone(), rows.collect::<Result<_, _>>()?);
        }
        Ok(self.searched.1.get(&group.borrowed).and_then(|rows| rows.get(&group.digest)).copied())
    }
}

/// Keeps a staged live row live only if the copy that was kept (`survivor`) is still live. Otherwise, as after a
/// compaction, it would reappear alone in the live transcript. Returns whether the row stays live.
fn follow_survivor(tx: &Tx<'_>, id: i64, survivor: i64) -> Result<bool> {
    let mut retire = tx.conn.prepare_cached(
        "UPDATE restored SET active = 0, compacted = ifnull((SELECT compacted FROM messages WHERE id = ?2), 1)
         WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM messages WHERE id = ?2 AND active IS NOT 0)",
    )?;
    Ok(retire.execute([id, survivor])? == 0)
}
