//! Finding, among the ancestors of a session, what the handles in its summaries recall.
//!
//! A branch copies the summary that `fit` wrote in its parent, but not the messages that the summary stands for.

use std::collections::{HashMap, HashSet};

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, RowQuery, Select, more_if};
use crate::error::{ErrorKind, Result};
use crate::fit::FoldRecord;
use crate::hermes::cell::Cell;
use crate::hermes::record::Record;
use crate::hermes::row::{RowState, StoredRow};
use crate::hermes::twin::MODEL_ONLY;
use crate::message::handle::PREFIX;
use crate::message::summary_marks::PLAIN_START;
use crate::message::{Handle, MessageId, content};
use crate::ops::fit::NamedRows;
use crate::ops::recall::{STANDS_FOR_KEY, body_with_handle};

/// What one handle recalls from an ancestor.
#[derive(Debug, Clone)]
pub(super) struct Recalled {
    pub(super) handle: Handle,
    /// How many parent links lead from the heir to the ancestor.
    pub(super) distance: usize,
    /// A hidden row from which the heir can recall it by itself.
    pub(super) row: Record,
}

pub(super) fn behind_summaries(reader: &dyn Reader, heir: &str) -> Result<Vec<Recalled>> {
    let (mut wanted, mut time) = (Vec::new(), None);
    if reader.entry(heir)?.is_some_and(|session| session.parent_id.is_some()) {
        let summaries = RowQuery { body_contains: Some(PREFIX), ..RowQuery::of(heir).with_role("user") };
        reader.each_row(&summaries, |stored| {
            // Hermes may have joined a user's message to the summary.
            if stored.message().text().contains(PLAIN_START) {
                wanted.extend(Handle::all_in(stored.row.get("content").bytes().unwrap_or_default()));
                time.get_or_insert_with(|| stored.row.get("timestamp").clone());
            }
            MORE
        })?;
    }
    let Some(time) = time else { return Ok(Vec::new()) };
    let mut seen = HashSet::new();
    wanted.retain(|&handle| seen.insert(handle));
    let can_hide = reader.columns()?.has_message_column("display_kind");
    let (mut found, mut distance) = (Vec::new(), 0);
    reader.each_in_line(heir, |name| {
        let session = match Recallable::in_session(reader, name) {
            Err(error) if error.kind() == ErrorKind::Damaged && reader.is_frozen(name)? => {
                distance += 1;
                return MORE;
            }
            session => session?,
        };
        let mut elsewhere = Vec::new();
        while let Some(handle) = wanted.pop() {
            let Some(body) = session.read(handle)? else {
                elsewhere.push(handle);
                continue;
            };
            // Folded messages and stubs have handles of their own.
            if Handle::of(&body) != handle || Handle::in_content(&content::decode(&body)).is_some() {
                wanted.extend(Handle::all_in(&body).filter(|&handle| seen.insert(handle)));
            }
            if distance > 0 {
                found.push(Recalled { handle, distance, row: hidden_row(heir, handle, body, &time, can_hide) });
            }
        }
        (wanted, distance) = (elsewhere, distance + 1);
        more_if(!wanted.is_empty())
    })?;
    Ok(found)
}

fn hidden_row(heir: &str, handle: Handle, body: Vec<u8>, time: &Cell, can_hide: bool) -> Record {
    let mut metadata = serde_json::json!({MODEL_ONLY: true});
    if Handle::of(&body) != handle {
        metadata[STANDS_FOR_KEY] = handle.to_string().into();
    }
    let mut row: Record = [
        ("session_id", heir.to_owned().into()),
        ("role", "tool".to_owned().into()),
        ("content", Cell::Text(body)),
        ("timestamp", time.clone()),
        ("display_metadata", metadata.to_string().into()),
    ]
    .into();
    RowState::Archived.flags().into_iter().for_each(|(column, cell)| row.set(column, cell));
    if can_hide {
        row.set("display_kind", "hidden".to_owned());
    }
    row
}

/// The handles that one session answers.
struct Recallable<'a> {
    reader: &'a dyn Reader,
    session_id: &'a str,
    rows: HashMap<Handle, MessageId>,
    compactions: HashMap<Handle, FoldRecord>,
    folded: NamedRows,
}

impl<'a> Recallable<'a> {
    fn in_session(reader: &'a dyn Reader, session_id: &'a str) -> Result<Self> {
        let (mut rows, mut compactions) = (HashMap::new(), HashMap::new());
        reader.rows(&RowQuery::of(session_id), Select::These(&StoredRow::COLUMNS), &mut |row| {
            rows.insert(body_with_handle(row).1, row.message_id());
            compactions.extend(FoldRecord::in_metadata(row.get("display_metadata")).map(|it| (it.handle(), it)));
            MORE
        })?;
        let folded = NamedRows::of(reader, session_id, compactions.values())?;
        Ok(Self { reader, session_id, rows, compactions, folded })
    }

    fn read(&self, handle: Handle) -> Result<Option<Vec<u8>>> {
        let Some(&id) = self.rows.get(&handle) else {
            let text = self.compactions.get(&handle).and_then(|record| self.folded.folded_text(record));
            return Ok(text.map(String::into_bytes));
        };
        let (query, columns) = (RowQuery::of(self.session_id).with_id(id), Select::These(&StoredRow::COLUMNS));
        Ok(self.reader.collect_rows(&query, columns, |row| body_with_handle(row).0)?.pop())
    }
}
