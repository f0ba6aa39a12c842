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

/// The rows of a session that some records name.
pub(crate) struct NamedRows(HashMap<RowKey, Vec<Named>>);

struct Named {
    stored: StoredRow,
    /// An archived twin, or a summary that was replaced.
    is_hidden: bool,
}

impl NamedRows {
    /// Reads the session twice, however many records there are.
    pub(crate) fn of<'a>(
        reader: &dyn Reader,
        session_id: &str,
        records: impl IntoIterator<Item = &'a FoldRecord>,
    ) -> Result<Self> {
        let named: HashSet<&str> = records.into_iter().flat_map(FoldRecord::rows).map(|(_, key)| key).collect();
        let versions = reader.versions(&RowQuery::of(session_id))?;
        let standings = Standings::of(&versions);
        let hidden = versions.iter().filter(|row| row.is_model_only || standings.is_twin(row));
        let hidden: HashSet<_> = hidden.filter(|row| row.state != RowState::Live).map(|row| row.id).collect();
        let mut rows: HashMap<RowKey, Vec<Named>> = HashMap::new();
        reader.each_row(&RowQuery::of(session_id), |stored| {
            let keys = FoldRecord::keys_of(&stored.message()).into_iter();
            for key in keys.filter(|key| named.contains(key.as_str()) && stored.state != RowState::Withdrawn) {
                let is_hidden = hidden.contains(&stored.id.0);
                rows.entry(key).or_default().push(Named { stored: stored.clone(), is_hidden });
            }
            MORE
        })?;
        Ok(Self(rows))
    }

    pub(super) fn find(&self, record: &FoldRecord) -> Vec<Found> {
        let mut left: HashMap<&str, Vec<&StoredRow>> = HashMap::new();
        // Without uids, several messages can share a key. So the rows are handed out one by one, the newest first.
        let mut found = Vec::from_iter(record.rows().rev().map(|(fate, key)| {
            let copies = left.entry(key).or_insert_with(|| {
                let rows = self.0.get(key).into_iter().flatten();
                rows.filter(|it| fate == Fate::Replaced || !it.is_hidden).map(|it| &it.stored).collect()
            });
            Found { fate, row: copies.pop().cloned(), earlier_copy: copies.last().copied().cloned() }
        }));
        found.reverse();
        found
    }

    /// `None` if the session has none of the folded rows, as when it is a branch that has copied only the summary.
    pub(crate) fn folded_text(&self, record: &FoldRecord) -> Option<String> {
        let mut folded = self.find(record);
        folded.retain(|found| found.fate == Fate::Folded);
        if !folded.is_empty() && folded.iter().all(|found| found.row.is_none()) {
            return None;
        }
        let earlier = record.earlier.as_ref().map(|handle| format!("[earlier messages] {handle}\n"));
        Some(earlier.into_iter().chain(folded.into_iter().filter_map(|it| Some(render(&it.row?.message())))).collect())
    }
}
