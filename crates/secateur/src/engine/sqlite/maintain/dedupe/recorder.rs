//! Writing a dedupe's undo file.
//!
//! The file does not repeat message text. Where a removed row has the same value as the copy that stays (its
//! *survivor*), the file only refers to that row. Such a value is *borrowed*.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use rusqlite::Connection;

use crate::disk::{Draft, beside, unused_name};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::maintain::dedupe::session::Removal;
use crate::engine::sqlite::maintain::dedupe::session_rows::SessionRows;
use crate::engine::sqlite::meta::{meta, set_meta};
use crate::engine::sqlite::undo_file::format::{self, Batch, Group, Header, Line};
use crate::engine::sqlite::undo_file::{NAME_START, STORE_ID_KEY, start_of};
use crate::error::{Error, InFile, Result};
use crate::hermes::cell::{Cell, CellRef};
use crate::ids::random_hex;
use crate::time::now;

/// Hermes may later change these columns on the survivor, so the undo file stores the removed row's own values.
const NEVER_BORROWED: [&str; 8] = [
    "active",
    "compacted",
    "display_identity",
    "display_order",
    "display_metadata",
    "message_uid",
    "tool_call_uid",
    "tool_call_uids",
];
/// Kept small, because an undo restores one batch per transaction while Hermes is running.
const BATCH_ROWS: usize = 400;
const DRAFT: &str = "undo";

/// An undo file that is being written. It gets its final name only once it is complete and synced.
pub(crate) struct Recorder {
    store: PathBuf,
    store_id: String,
    columns: Vec<String>,
    /// The temporary folder. It is locked, which keeps a second dedupe from running on the same store.
    draft: Draft,
    /// The open undo file, and the number of rows recorded so far.
    written: Mutex<(File, u64)>,
}

impl Recorder {
    pub(crate) fn begin(store: &Db) -> Result<Self> {
        let path = std::path::absolute(store.path())?;
        let draft = Draft::beside(&beside(&path, ".undo"))?;
        let mut file = draft.create(DRAFT)?;
        let store_id = meta(&store.conn, STORE_ID_KEY)?.unwrap_or_else(random_hex);
        let columns: Vec<_> = store.schema()?.messages.iter().filter(|name| *name != "id").cloned().collect();
        let header = Line::Header(Header { store_id: store_id.clone(), created_at: now(), columns: columns.clone() });
        file.write_all(&[format::opening().into_bytes(), header.to_frame()?].concat()).in_file(draft.folder())?;
        Ok(Self { store: path, store_id, columns, draft, written: Mutex::new((file, 0)) })
    }

    /// Writes the id in this file's header into the store, so that an undo can check that the two belong together.
    pub(crate) fn mark_store(&self, conn: &Connection) -> Result<()> {
        set_meta(conn, STORE_ID_KEY, &self.store_id)
    }

    pub(super) fn record(&self, stored: &SessionRows<'_>, removals: &[Removal]) -> Result<()> {
        let session = stored.session;
        let started_at = start_of(stored.store, session)?;
        let column = |name: &String| {
            let position = stored.position(name).ok_or_else(|| rusqlite::Error::InvalidColumnName(name.clone()))?;
            Ok(Column { position, may_borrow: !NEVER_BORROWED.contains(&name.as_str()) })
        };
        let columns = self.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        let mut removals = removals.to_vec();
        removals.sort_by_key(|removal| removal.survivor);
        for removals in removals.chunks(BATCH_ROWS) {
            let mut groups = Vec::new();
            for copies in removals.chunk_by(|one, other| one.survivor == other.survivor) {
                groups.extend(groups_of(stored, &columns, copies)?);
            }
            let batch = Batch { session: session.into(), started_at: started_at.as_ref().map(Into::into), groups };
            self.append(&Line::Batch(batch), removals.len() as u64)?;
        }
        Ok(())
    }

    fn append(&self, line: &Line, rows: u64) -> Result<()> {
        let frame = line.to_frame()?;
        let (file, rows_so_far) = &mut *self.written.lock().unwrap_or_else(PoisonError::into_inner);
        *rows_so_far += rows;
        file.write_all(&frame).map_err(|error| Error::from(error).at("writing the undo file"))
    }

    /// Syncs the file and gives it a name that no other file has.
    pub(crate) fn publish(self, name_end: &str) -> Result<PathBuf> {
        let rows = self.written.lock().unwrap_or_else(PoisonError::into_inner).1;
        self.append(&Line::End { rows }, 0)?;
        let path = unused_name(&self.store, NAME_START, name_end);
        self.draft.publish(DRAFT, &path, false).map(|()| path)
    }
}

/// One of the undo file's columns, and its position in a stored row.
struct Column {
    position: usize,
    may_borrow: bool,
}

/// Records `copies`, which share a survivor. A value is borrowed only if it equals the survivor's byte for byte, so the
/// undo is exact even if the plan is wrong.
fn groups_of(stored: &SessionRows<'_>, columns: &[Column], copies: &[Removal]) -> Result<Vec<Group>> {
    let (width, survivor_id) = (columns.len(), copies[0].survivor);
    let survivor: Vec<Cell> =
        stored.one(survivor_id, |row| columns.iter().map(|it| row[it.position].into()).collect())?;
    let (mut groups, mut previous) = (Vec::<Group>::new(), Vec::new());
    for copy in copies {
        stored.one(copy.id, |row| {
            let value = |at: usize| row[columns[at].position];
            let is_borrowed = |&at: &usize| {
                columns[at].may_borrow && value(at) != CellRef::Null && value(at) == survivor[at].as_ref()
            };
            let borrowed: Vec<usize> = (0..width).filter(is_borrowed).collect();
            if groups.last().is_none_or(|group| group.borrowed != borrowed) {
                let digest = format::digest(borrowed.iter().map(|&at| value(at)));
                groups.push(Group { survivor: survivor_id, borrowed: borrowed.clone(), digest, rows: Vec::new() });
                previous = vec![Cell::Null; width];
            }
            let mut changed = BTreeMap::new();
            for at in (0..width).filter(|at| !borrowed.contains(at)) {
                if previous[at].as_ref() != value(at) {
                    previous[at] = value(at).into();
                    changed.insert(at, (&previous[at]).into());
                }
            }
            groups.last_mut().into_iter().for_each(|group| group.rows.push((copy.id, std::mem::take(&mut changed))));
        })?;
    }
    Ok(groups)
}
