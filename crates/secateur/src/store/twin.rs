//! The twin: the archived copy that keeps a row's full body searchable once the live row holds a stub.

use std::collections::BTreeMap;

use super::row::Row;
use super::rows::{RowState, StoredRow};
use super::{ReadOnlyStore, Tx};
use crate::error::Result;

/// Hermes's key for a row that it never displays. Without it the full body would show after the last message.
const MODEL_ONLY: &str = "model_only";

pub(crate) fn is_model_only(row: &Row) -> bool {
    row.metadata().get(MODEL_ONLY) == Some("true")
}

fn twin_metadata(of: &Row) -> Option<String> {
    let mut metadata = of.metadata();
    metadata.set(MODEL_ONLY, "true".into());
    // The live row keeps its reactions; a second copy would be delivered to the agent again.
    metadata.remove("reactions");
    metadata.to_stored()
}

impl Tx<'_> {
    pub(super) fn insert_twins<'a>(&self, of: impl Iterator<Item = &'a StoredRow>) -> Result<()> {
        let mut by_metadata: BTreeMap<_, Vec<_>> = BTreeMap::new();
        of.for_each(|stored| by_metadata.entry(twin_metadata(&stored.row)).or_default().push(stored.id));
        by_metadata.into_iter().try_for_each(|(metadata, ids)| {
            let mut changes = RowState::Archived.flags();
            changes.push(("display_metadata", metadata.into()));
            self.copy_rows(&ids, &changes)
        })
    }
}

impl ReadOnlyStore {
    /// The twins made from this very row, oldest first. Those of an earlier copy of it have lower ids than it has.
    pub(crate) fn twins_of(&self, session_id: &str, of: &StoredRow) -> Result<Vec<StoredRow>> {
        // The subquery keeps the planner from walking the whole session for the sake of its order.
        let condition = "id IN (SELECT id FROM messages WHERE session_id = ?1 AND active = 0 AND timestamp = ?2)
                         AND +id > ?3 AND role = ?4 AND tool_call_id IS ?5";
        let key = (session_id, of.row.get("timestamp"), of.id.0, of.row.get("role"), of.row.get("tool_call_id"));
        let mut twins = self.rows_where(condition, key)?;
        twins.retain(|twin| {
            let same_message = twin.row.get("message_uid") == of.row.get("message_uid");
            twin.state == RowState::Archived && same_message && is_model_only(&twin.row)
        });
        Ok(twins)
    }
}
