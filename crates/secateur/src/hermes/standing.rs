//! What the flags cannot tell: which rows are twins, and whether a withdrawn row was undone or only replaced.

use foldhash::HashMap;

use crate::hermes::row::RowState;
use crate::hermes::version::{Key, Version};

/// How the rows of one session stand to their messages.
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
        // A twin that was made before the store had uids got a uid of its own later.
        let mut newest_at: HashMap<Key, &Version> = HashMap::default();
        for row in rows {
            let by_moment = || newest_at.get(&row.moment).filter(|_| row.is_model_only);
            match newest.get(&own_message(row)).or_else(by_moment).filter(|edited| is_twin(row, edited)) {
                Some(edited) => _ = standings.twins.insert(row.id, own_message(edited)),
                None => {
                    newest.insert(own_message(row), row);
                    newest_at.insert(row.moment, row);
                    for &message in row.absorbed.iter().chain([&own_message(row)]) {
                        standings.is_undone.insert(message, !row.is_visible());
                    }
                }
            }
        }
        standings
    }

    /// Equal for all rows of one message: its copies, stubs and twins.
    pub(crate) fn message(&self, row: &Version) -> Key {
        self.twins.get(&row.id).copied().unwrap_or(own_message(row))
    }

    /// Whether the row keeps the earlier text of a row that was edited in place.
    pub(crate) fn is_twin(&self, row: &Version) -> bool {
        self.twins.contains_key(&row.id)
    }

    /// Whether the user has taken the row's message back.
    pub(crate) fn is_undone(&self, row: &Version) -> bool {
        self.is_undone.get(&self.message(row)) == Some(&true)
    }

    /// Whether the row is a tool result that a compaction withdrew when it wrote the message again, often as a stub.
    pub(crate) fn is_withdrawn_original(&self, row: &Version) -> bool {
        row.is_result && !row.is_visible() && row.uid.is_some() && !self.is_undone(row)
    }

    /// Whether a search may find the row. A twin leaves with the turn that it belongs to.
    pub(crate) fn is_searchable(&self, row: &Version) -> bool {
        match row.is_visible() {
            true => !(self.is_twin(row) && self.is_undone(row)),
            false => self.is_withdrawn_original(row),
        }
    }
}

fn own_message(row: &Version) -> Key {
    row.uid.unwrap_or(row.moment)
}

/// Our twins are marked as model-only. Hermes's own share the time and slot of the row that it has shortened.
fn is_twin(row: &Version, edited: &Version) -> bool {
    // Hermes also marks a row into which it has merged others.
    let is_ours = row.is_model_only && !edited.is_model_only && row.absorbed == edited.absorbed;
    let shares_place =
        row.uid.is_some() && row.moment == edited.moment && row.slot.is_some() && row.slot == edited.slot;
    let is_upstreams = shares_place && row.size > edited.size && row.is_summary == edited.is_summary;
    row.state != RowState::Live && (is_ours || is_upstreams)
}
