//! Counting what a store holds, to tell whether it has lost much since a backup.

use crate::engine::sqlite::cold::directory::Directory;
use crate::engine::sqlite::cold::pairing::{self, Mismatch};
use crate::engine::sqlite::db::Db;
use crate::error::{ErrorKind, Result};
use crate::tidy_log::Contents;

/// Counts the sessions and messages of `snapshot`, which is the store or a copy of it, and the store's frozen sessions.
pub(crate) fn count(store: &Db, snapshot: &Db) -> Result<Contents> {
    let (sessions, messages) = count_stored(snapshot)?;
    let frozen = over_frozen(store, |directory| Ok(directory.frozen("")?.len() as u64))?;
    Ok(Contents { store: pairing::token(&snapshot.conn)?, sessions, messages, frozen_sessions: frozen })
}

/// The sessions that have been frozen since this time, and their messages.
pub(crate) fn frozen_since(store: &Db, time: f64) -> Result<(u64, u64)> {
    over_frozen(store, |directory| {
        let mut counts = (0, 0);
        for (name, entry) in directory.frozen("")?.iter().filter(|(_, entry)| entry.session.frozen_at >= time) {
            let (sessions, messages) = count_stored(&directory.unpack(name, entry)?)?;
            counts = (counts.0 + sessions, counts.1 + messages);
        }
        Ok(counts)
    })
}

/// A cold file that is damaged or another store's counts as empty.
fn over_frozen<T: Default>(store: &Db, count: impl FnOnce(&Directory<'_>) -> Result<T>) -> Result<T> {
    let directory = Directory::of(store);
    let is_foreign = directory.cold().and_then(|cold| Mismatch::between(store, cold)).map(|it| it.is_foreign);
    match is_foreign.and_then(|is_foreign| if is_foreign { Ok(T::default()) } else { count(&directory) }) {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(T::default()),
        counted => counted,
    }
}

/// Messages are counted so that their number does not fall when copies are removed.
fn count_stored(store: &Db) -> Result<(u64, u64)> {
    let uid = store.schema()?.message_column_or_null("message_uid");
    let count = format!(
        "SELECT (SELECT count(*) FROM sessions), ifnull(sum(messages), 0) FROM
         (SELECT min(count(DISTINCT ifnull({uid}, timestamp)), count(DISTINCT timestamp)) AS messages
          FROM messages GROUP BY session_id)"
    );
    Ok(store.conn.query_row(&count, [], |row| row.try_into())?)
}
