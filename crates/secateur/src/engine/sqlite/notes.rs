//! Our entries in `state_meta` about frozen or partly moved sessions, absent parents, imported files and appends.

use rusqlite::Connection;

use super::db::Db;
use crate::engine::sqlite::meta::{delete_meta, meta, meta_under, set_meta};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::ids::short_hash;

/// A kind of note. Its key is a prefix and a session's id.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Note {
    /// The id of the session's parent, while that parent is not in the store and `parent_session_id` must be NULL.
    Parent,
    /// Only some of the session's rows are in the store, and the cold file has them all.
    Partial,
    /// The cold file has the session. The value is the time of the freeze.
    Frozen,
    /// A file has been imported. The key has a hash of its path instead of a session's id.
    Imported,
}

impl Note {
    fn prefix(self) -> &'static str {
        match self {
            Self::Parent => "secateur.parent.",
            Self::Partial => "secateur.partial.",
            Self::Frozen => "secateur.frozen.",
            Self::Imported => "secateur.imported.",
        }
    }

    fn key(self, session_id: &str) -> String {
        format!("{}{session_id}", self.prefix())
    }

    pub(crate) fn get(self, store: &Db, session_id: &str) -> Result<Option<String>> {
        if store.schema()?.has_table("state_meta") { meta(&store.conn, &self.key(session_id)) } else { Ok(None) }
    }

    pub(crate) fn set(self, conn: &Connection, session_id: &str, value: &str) -> Result<()> {
        set_meta(conn, &self.key(session_id), value)
    }

    pub(crate) fn clear(self, conn: &Connection, session_id: &str) -> Result<()> {
        delete_meta(conn, &self.key(session_id))
    }

    /// Every note of this kind, as the session's id and the value.
    pub(crate) fn all(self, conn: &Connection) -> Result<Vec<(String, String)>> {
        meta_under(conn, self.prefix())
    }

    /// The sessions whose note has this value.
    pub(crate) fn with_value(self, conn: &Connection, value: &str) -> Result<Vec<String>> {
        let mut select = conn.prepare_cached(
            "SELECT substr(key, length(?1) + 1) FROM state_meta WHERE key > ?1 AND key < ?1 || x'ff' AND value = ?2",
        )?;
        let ids = select.query_map([self.prefix(), value], |row| {
            Ok(row.get::<_, Cell>(0)?.text().unwrap_or_default().into_owned())
        })?;
        Ok(ids.collect::<Result<_, _>>()?)
    }
}

/// When this session was frozen, according to the store's note.
pub(crate) fn frozen_at(store: &Db, session_id: &str) -> Result<Option<f64>> {
    Ok(Note::Frozen.get(store, session_id)?.and_then(|time| time.parse().ok()))
}

/// The key of the note about an append. Both parts are hashed, so that neither can run into the other.
pub(super) fn receipt_key(session_id: &str, append_key: &str) -> String {
    receipts_of(session_id) + &short_hash(append_key)
}

pub(super) fn clear_receipts(conn: &Connection, session_id: &str) -> Result<()> {
    let delete = "DELETE FROM state_meta WHERE key > ?1 AND key < ?1 || x'ff'";
    Ok(conn.prepare_cached(delete)?.execute([receipts_of(session_id)]).map(drop)?)
}

fn receipts_of(session_id: &str) -> String {
    format!("secateur.append.{}.", short_hash(session_id))
}
