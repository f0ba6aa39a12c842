//! Giving a session row to messages that have lost theirs, so that they can be frozen like any others.

use crate::engine::Writer;
use crate::engine::edits::Edits;
use crate::engine::sqlite::db::{Db, DbWriter};
use crate::engine::sqlite::derived::Design;
use crate::engine::sqlite::indexes::TRIGRAM_INDEX;
use crate::engine::sqlite::notes::Note;
use crate::engine::sqlite::sessions::stray_ids;
use crate::engine::sqlite::writer::SqliteWriter;
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::session::ORPHAN_SOURCE;
use crate::time::now;

/// The session ids that only messages name, and the placeholders that an interrupted freeze left for such ids.
///
/// An id that is frozen is left out, since a placeholder would be taken for another session of that name.
pub(crate) fn orphaned_sessions(store: &Db) -> Result<Vec<String>> {
    let mut adopted = store.conn.prepare("SELECT id FROM sessions WHERE source = ?1 AND end_reason = ?1")?;
    let mut ids: Vec<String> = adopted.query_map([ORPHAN_SOURCE], |row| row.get(0))?.collect::<Result<_, _>>()?;
    for id in stray_ids(store)?.orphaned.iter().filter_map(|id| id.as_ref().valid_text()) {
        if Note::Frozen.get(store, id)?.is_none() {
            ids.push(id.to_owned());
        }
    }
    Ok(ids)
}

/// Each placeholder counts as last active now, so that Hermes's retention does not take it before it is frozen.
pub(crate) fn adopt(store: &mut DbWriter, ids: &[String]) -> Result<()> {
    for id in ids {
        store.write(|tx| {
            let inserted = tx.conn.execute(
                "INSERT OR IGNORE INTO sessions (id, source, end_reason, ended_at, started_at)
                 SELECT ?1, ?2, ?2, ?3, min(timestamp) FROM messages WHERE session_id = ?1 HAVING count(*)",
                (id, ORPHAN_SOURCE, now()),
            )?;
            if inserted == 0 {
                return Ok(());
            }
            let writer = SqliteWriter::on(tx);
            writer.update_session(id, &vec![("last_activity_at", Cell::Real(now()))])?;
            writer.recount(id)?;
            // Index the rows now. The delete trigger assumes that a row with a session is in the trigram index.
            if Design::of(tx)? == Design::Current && tx.schema()?.index_is_attached(TRIGRAM_INDEX) {
                let index_the_rest = format!(
                    "INSERT INTO {TRIGRAM_INDEX} (rowid, content, tool_name)
                     SELECT id, content, tool_name FROM {TRIGRAM_INDEX}_src
                     WHERE id IN (SELECT id FROM messages WHERE session_id = ?1)
                       AND id NOT IN (SELECT id FROM {TRIGRAM_INDEX}_docsize)"
                );
                tx.conn.execute(&index_the_rest, [id])?;
            }
            Ok(())
        })?;
    }
    Ok(())
}
