//! Finding the rows that a compaction's record names.

use std::collections::HashMap;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, RowQuery};
use crate::error::Result;
use crate::fit::{Fate, FoldRecord, RowKey, render};
use crate::hermes::row::{RowState, StoredRow};
use crate::hermes::twin::MODEL_ONLY;

/// One row of a record, as the session has it now.
pub(super) struct Found {
    pub(super) fate: Fate,
    /// The newest row of its message. `None` if the message was withdrawn or deleted.
    pub(super) row: Option<StoredRow>,
    /// The copy before that one.
    pub(super) earlier_copy: Option<StoredRow>,
}

pub(super) fn find(reader: &dyn Reader, session_id: &str, record: &FoldRecord) -> Result<Vec<Found>> {
    let fates: HashMap<&str, Fate> = record.rows().map(|(fate, key)| (key, fate)).collect();
    let mut copies: HashMap<RowKey, Vec<StoredRow>> = HashMap::new();
    reader.each_row(&RowQuery::of(session_id), |stored| {
        let mut keys = FoldRecord::keys_of(&stored.message()).into_iter();
        let Some(key) = keys.find(|key| fates.contains_key(key.as_str())) else { return MORE };
        let is_twin = fates[key.as_str()] != Fate::Replaced && stored.row.metadata().get(MODEL_ONLY).is_some();
        if stored.state == RowState::Live || stored.state == RowState::Archived && !is_twin {
            copies.entry(key).or_default().push(stored);
        }
        MORE
    })?;
    // Without uids, several messages can share a key. So the rows are handed out one by one, the newest first.
    let mut found = Vec::from_iter(record.rows().rev().map(|(fate, key)| {
        let row = copies.get_mut(key).and_then(Vec::pop);
        Found { fate, row, earlier_copy: copies.get(key).and_then(|rest| rest.last().cloned()) }
    }));
    found.reverse();
    Ok(found)
}

pub(crate) fn folded_text(reader: &dyn Reader, session_id: &str, record: &FoldRecord) -> Result<String> {
    let mut text = record.earlier.as_ref().map(|handle| format!("[earlier messages] {handle}\n")).unwrap_or_default();
    let folded = find(reader, session_id, record)?.into_iter().filter(|found| found.fate == Fate::Folded);
    text.extend(folded.filter_map(|found| Some(render(&found.row?.message()))));
    Ok(text)
}
