//! Works out which rows are twins, and whether a withdrawn row was undone by the user or replaced by a newer row.
//!
//! The `active` and `compacted` flags do not record either, so it is inferred from the session's other rows.

use foldhash::HashMap;

use crate::hermes::row::RowState;
use crate::hermes::version::{Key, Version};

/// The twins and the undone messages of one session.
#[derive(Debug, Default)]
pub(crate) struct Standings {
    /// Whether each message's newest row, not counting twins, is withdrawn.
    is_undone: HashMap<Key, bool>,
    /// The message of each twin, by the twin's id.
    twins: HashMap<i64, Key>,
}

impl Standings {
    /// The rows must come in id order.
    pub(crate) fn of<'a>(rows: impl IntoIterator<Item = &'a Version>) -> Self {
        let mut standings = Self::default();
        let mut newest: HashMap<Key, &Version> = HashMap::default();
        // Also match by role, time and call id: a twin made before the store had uids was later given a different uid.
        let mut newest_at: HashMap<Key, &Version> = HashMap::default();
        for row in rows {
            let by_moment = || newest_at.get(&row.event_key).filter(|_| row.is_model_only);
            match newest.get(&own_message(row)).or_else(by_moment).filter(|edited| is_twin(row, edited)) {
                Some(edited) => _ = standings.twins.insert(row.id, own_message(edited)),
                None => {
                    newest.insert(own_message(row), row);
                    newest_at.insert(row.event_key, row);
                    for &message in row.absorbed.iter().chain([&own_message(row)]) {
                        standings.is_undone.insert(message, !row.is_visible());
                    }
                }
            }
        }
        standings
    }

    /// A key that is equal for all rows of one message: its copies, stubs and twins.
    pub(crate) fn message(&self, row: &Version) -> Key {
        self.twins.get(&row.id).copied().unwrap_or(own_message(row))
    }

    /// Whether the row keeps the earlier text of a row that was edited in place.
    pub(crate) fn is_twin(&self, row: &Version) -> bool {
        self.twins.contains_key(&row.id)
    }

    /// Whether the user has undone the row's message.
    pub(crate) fn is_undone(&self, row: &Version) -> bool {
        self.is_undone.get(&self.message(row)) == Some(&true)
    }

    /// Whether the row is a tool result that a compaction withdrew when it wrote the message again, often as a stub.
    pub(crate) fn is_withdrawn_original(&self, row: &Version) -> bool {
        row.is_result && !row.is_visible() && row.uid.is_some() && !self.is_undone(row)
    }

    /// Whether a search may return the row. A twin is hidden once its turn has been undone.
    pub(crate) fn is_searchable(&self, row: &Version) -> bool {
        match row.is_visible() {
            true => !(self.is_twin(row) && self.is_undone(row)),
            false => self.is_withdrawn_original(row),
        }
    }
}

fn own_message(row: &Version) -> Key {
    row.uid.unwrap_or(row.event_key)
}

/// Whether `row` is a twin of `edited`.
///
/// Our twins are flagged `model_only`. Hermes's twins are larger than the edited row, and have its timestamp and
/// `display_order`.
fn is_twin(row: &Version, edited: &Version) -> bool {
    // Hermes also sets `model_only` on a row into which it has merged others, so compare the merged uids too.
    let is_ours = row.is_model_only && !edited.is_model_only && row.absorbed == edited.absorbed;
    let shares_place =
        row.uid.is_some() && row.event_key == edited.event_key && row.slot.is_some() && row.slot == edited.slot;
    let is_upstreams = shares_place && row.size > edited.size && row.is_summary == edited.is_summary;
    row.state != RowState::Live && (is_ours || is_upstreams)
}
