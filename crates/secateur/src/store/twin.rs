//! Writing twins, the archived copies that keep the text of edited rows, and reading the versions of messages back.

use std::collections::BTreeMap;

use rusqlite::Params;
use rusqlite::types::ValueRef;

use super::rows::{RowState, StoredRow};
use super::{ReadOnlyStore, Tx};
use crate::error::Result;
use crate::hermes::{HermesRelease, MODEL_ONLY, Standings, Version};

/// Without the mark, Hermes would show the full body after the last message.
pub(crate) fn twin_metadata(mut metadata: crate::json::RawObject) -> Option<String> {
    metadata.set(MODEL_ONLY, "true".into());
    // The live row keeps its reactions; a second copy would be delivered to the agent again.
    metadata.remove("reactions");
    metadata.to_stored()
}

impl Tx<'_> {
    pub(super) fn insert_twins<'a>(&self, of: impl Iterator<Item = &'a StoredRow>) -> Result<()> {
        let mut by_metadata: BTreeMap<_, Vec<_>> = BTreeMap::new();
        of.for_each(|stored| by_metadata.entry(twin_metadata(stored.row.metadata())).or_default().push(stored.id));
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
        let later = self.versions_where(condition, key)?;
        if later.is_empty() {
            return Ok(Vec::new());
        }
        let edited = self.versions_where("id = ?1", [of.id.0])?;
        let standings = Standings::of(edited.iter().chain(&later));
        let is_own = |row: &&Version| {
            let of_same_message = edited.iter().any(|edited| standings.message(edited) == standings.message(row));
            row.state == RowState::Archived && standings.is_twin(row) && of_same_message
        };
        let mut twins = Vec::new();
        for twin in later.iter().filter(is_own) {
            twins.extend(self.rows_where("id = ?1", [twin.id])?);
        }
        Ok(twins)
    }

    /// Every row of a session as Hermes's rules see it, in id order.
    pub(crate) fn versions(&self, session_id: &dyn rusqlite::ToSql) -> Result<Vec<Version>> {
        self.versions_where("id IN (SELECT id FROM messages WHERE session_id = ?1)", [session_id])
    }

    pub(super) fn versions_where(&self, condition: &str, params: impl Params) -> Result<Vec<Version>> {
        let sql = format!("SELECT {} FROM messages WHERE {condition} ORDER BY id", self.version_columns()?);
        let read = |row: &rusqlite::Row<'_>| Ok(Version::read(&|name| version_column(row, name)));
        Ok(self.conn.prepare_cached(&sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    /// The start of a SELECT list for [`version_column`].
    pub(super) fn version_columns(&self) -> Result<String> {
        let schema = self.schema()?;
        Ok(Version::COLUMNS.map(|name| schema.message_column_or_null(name)).join(", "))
    }

    /// The newest release of Hermes that has opened the store, as far as its columns tell.
    pub fn hermes_release(&self) -> Result<HermesRelease> {
        Ok(HermesRelease::of(&self.schema()?.session_columns))
    }
}

pub(super) fn version_column<'a>(row: &'a rusqlite::Row<'_>, name: &str) -> ValueRef<'a> {
    let position = Version::COLUMNS.iter().position(|column| *column == name);
    position.and_then(|at| row.get_ref(at).ok()).unwrap_or(ValueRef::Null)
}
