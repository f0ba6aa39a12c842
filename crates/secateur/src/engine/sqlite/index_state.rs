//! How far a store's search indexes are from the current layout, and whether they match its text.

use rusqlite::Connection;

use super::db::Db;
use super::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::meta::meta;
use crate::error::{Error, ErrorKind, Result};

/// Hermes's marks for a backfill: the ids above the second and up to the first are not indexed yet.
pub(crate) const HIGH_WATER_KEY: &str = "fts_rebuild_high_water";
pub(crate) const PROGRESS_KEY: &str = "fts_rebuild_progress";
/// Set in layout 2, which cuts long tool results above this id and not below it.
pub(crate) const CUT_FROM_KEY: &str = "fts_tool_full_content_high_water";
/// Hermes's migration renames the old indexes' tables so, and drops them last.
pub(crate) const TRASH_PREFIX: &str = "fts_v22_trash_";

pub(crate) fn has_meta(store: &Db, key: &str) -> Result<bool> {
    Ok(store.schema()?.has_table("state_meta") && meta(&store.conn, key)?.is_some())
}

/// The high-water and progress marks of a backfill that is under way.
pub(crate) fn backfill_marks(store: &Db) -> Result<Option<(i64, i64)>> {
    let mark = |key| Ok::<_, Error>(meta(&store.conn, key)?.and_then(|mark| mark.parse().ok()).unwrap_or(0));
    has_meta(store, HIGH_WATER_KEY)?.then(|| Ok((mark(HIGH_WATER_KEY)?, mark(PROGRESS_KEY)?))).transpose()
}

/// How a store's search indexes stand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MigrationState {
    /// Layout 3, complete.
    Current,
    /// Layout 3, with rows still to be indexed or old tables still to be dropped.
    HalfMigrated,
    /// An earlier layout, or indexes that lack a part.
    Other,
}

impl MigrationState {
    pub(crate) fn of(store: &Db) -> Result<Self> {
        let schema = store.schema()?;
        let reads_its_view = |index: &str| {
            schema.index_is_attached(index)
                && schema.tables.get(index).is_some_and(|sql| sql.contains(&format!("{index}_src")))
        };
        let has_calls = schema.tables.get(TRIGRAM_INDEX).is_some_and(|sql| sql.contains("tool_calls"));
        if !reads_its_view(WORD_INDEX) || !reads_its_view(TRIGRAM_INDEX) || has_calls || has_meta(store, "fts_stale")? {
            return Ok(Self::Other);
        }
        let is_empty = "SELECT EXISTS (SELECT 1 FROM messages) AND NOT EXISTS (SELECT 1 FROM messages_fts_docsize)";
        Ok(match backfill_marks(store)?.is_some() {
            false if store.conn.query_row(is_empty, [], |row| row.get(0))? => Self::Other,
            false if !schema.tables.keys().any(|table| table.starts_with(TRASH_PREFIX)) => Self::Current,
            _ => Self::HalfMigrated,
        })
    }
}

/// Whether this object belongs to either index in any layout, or is left over from a migration of them.
pub(crate) fn is_part(object: &str) -> bool {
    let suffixes = ["", "_data", "_idx", "_docsize", "_config", "_content", "_src", "_insert", "_delete", "_update"];
    let is_part_of = |index| object.strip_prefix(index).is_some_and(|suffix| suffixes.contains(&suffix));
    is_part_of(WORD_INDEX) || is_part_of(TRIGRAM_INDEX) || object.starts_with(TRASH_PREFIX)
}

/// Whether an index holds exactly the terms of its text. This takes the write lock, but changes nothing.
pub(crate) fn strict_check(conn: &Connection, index: &str) -> Result<bool> {
    match conn
        .execute_batch(&format!("INSERT INTO {index} ({index}, rank) VALUES ('integrity-check', 1)"))
        .map_err(Error::from)
    {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// The table or view that an index reads its text from, if this option of its definition names one.
pub(crate) fn content_table(option: &str) -> Option<&str> {
    let (key, value) = option.split_once('=')?;
    key.trim().eq_ignore_ascii_case("content").then(|| value.trim().trim_matches(['\'', '"']))
}
