//! Finding the rows that a compaction's record names.

use std::collections::{HashMap, HashSet};

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, RowQuery};
use crate::error::Result;
use crate::fit::{Fate, FoldRecord, RowKey, render};
use crate::hermes::row::{RowState, StoredRow};
use crate::hermes::standing::Standings;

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
    let versions = reader.versions(&RowQuery::of(session_id))?;
    let standings = Standings::of(&versions);
    let twins: HashSet<_> =
        versions.iter().filter(|row| row.is_model_only || standings.is_twin(row)).map(|row| row.id).collect();
    reader.each_row(&RowQuery::of(session_id), |stored| {
        let mut keys = FoldRecord::keys_of(&stored.message()).into_iter();
        let Some(key) = keys.find(|key| fates.contains_key(key.as_str())) else { return MORE };
        let is_twin = fates[key.as_str()] != Fate::Replaced && twins.contains(&stored.id.0);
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

/// `None` if the session has none of the folded rows, as when it is a branch that has copied only the summary.
pub(crate) fn folded_text(reader: &dyn Reader, session_id: &str, record: &FoldRecord) -> Result<Option<String>> {
    let mut text = record.earlier.as_ref().map(|handle| format!("[earlier messages] {handle}\n")).unwrap_or_default();
    let mut folded = find(reader, session_id, record)?;
    folded.retain(|found| found.fate == Fate::Folded);
    if !folded.is_empty() && folded.iter().all(|found| found.row.is_none()) {
        return Ok(None);
    }
    text.extend(folded.into_iter().filter_map(|found| Some(render(&found.row?.message()))));
    Ok(Some(text))
}
