//! Applying each session's repair to the new store, and reporting how the session came back.

use std::collections::BTreeSet;

use super::Salvage;
use super::census::Origin;
use super::new_store::NewStore;
use super::sessions::{Session, Sessions};
use super::transcript::{self, Repair, Row};
use crate::engine::Reader;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, RowQuery, Select};
use crate::engine::sqlite::db::Tx;
use crate::engine::sqlite::recover::report::{RecoverReport, RecoveredSession, SessionState};
use crate::engine::sqlite::schema::quoted_list;
use crate::engine::sqlite::writer::SqliteWriter;
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::summary::users_own_words;
use crate::hermes::twin::MODEL_ONLY;
use crate::hermes::version::Version;
use crate::message::Message;
use crate::progress::step;

pub(super) fn rebuild(
    salvage: &Salvage<'_>,
    sessions: &Sessions,
    store: &NewStore,
    report: &mut RecoverReport,
) -> Result<()> {
    let tx = Tx::on_private_copy(&store.db);
    let writer = SqliteWriter::on(&tx);
    let mut listing = store.db.conn.prepare(
        "SELECT id, (SELECT count(*) FROM messages WHERE session_id = sessions.id AND active IS NOT 0)
         FROM sessions ORDER BY rowid",
    )?;
    let stored: Vec<(Cell, i64)> = listing.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let unknown = Session::default();
    for (id, live_rows) in stored {
        let session = sessions.get(id.as_ref()).unwrap_or(&unknown);
        // Fewer live rows than the counter says mean a loss only if the file has other damage.
        let is_disturbed = salvage.census.has_faults || live_rows > session.expected_live_rows.unwrap_or(i64::MAX);
        let expected = session.expected_live_rows.filter(|_| is_disturbed).and_then(|count| count.try_into().ok());
        let is_miscounted = expected.is_some_and(|expected: u64| expected != live_rows.cast_unsigned());
        let mut repair = Repair::default();
        // Stale live rows and missing ones can cancel out, so a right count does not settle it.
        let may_be_mixed = session.has_newer_rows || !session.lost_rows.is_empty();
        if is_miscounted || may_be_mixed {
            repair = transcript::plan(&rows_of(&writer, &id)?, &session.lost_rows, expected);
        }
        let is_changed = repair.archive.len() + repair.revive.len() + repair.copy.len() > 0;
        apply(store, &repair)?;
        let lost_prompt = forget_lost_prompt(store, &id)?;
        let mut outcome = RecoveredSession {
            id: id.text().unwrap_or_default().into_owned(),
            lost_rows: session.lost_rows.len() as u64,
            missing_messages: repair.missing_live,
            lost_own_row: session.origin.is_none(),
            lost_prompt,
            is_off_tree: session.origin.is_some_and(|origin| origin != Origin::Tree),
            ..RecoveredSession::default()
        };
        if repair.missing_live + repair.lost_without_copy > 0 || outcome.lost_own_row || lost_prompt {
            outcome.state = SessionState::Holed;
        } else if is_changed || outcome.lost_rows > 0 || is_miscounted && session.has_loose_rows {
            outcome.state = SessionState::Rebuilt;
        }
        if outcome.state != SessionState::Exact {
            outcome.unanswered_calls = unanswered_calls(&writer.messages(&RowQuery::of(&id).live())?);
            store.forget_display(&id)?;
        }
        if let Some(id) = id.as_ref().valid_text() {
            writer.recount(id)?;
        }
        report.lost.rows += repair.lost_without_copy.max(repair.missing_live);
        report.sessions.push(outcome);
        step(salvage.progress, 0)?;
    }
    Ok(())
}

fn rows_of(reader: &impl Reader, session: &Cell) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    reader.rows(&RowQuery::of(session), Select::These(&Version::COLUMNS), &mut |row| {
        let mut version = Version::read(|column| row.get(column));
        // Hermes 0.19 has no column that marks a summary.
        let text = row.get("content").valid_text().filter(|_| !version.is_result).unwrap_or_default();
        version.is_summary |= users_own_words(text) != text.trim();
        rows.push(Row { version, time: row.get("timestamp").number() });
        MORE
    })?;
    Ok(rows)
}

fn apply(store: &NewStore, repair: &Repair) -> Result<()> {
    let (conn, schema) = (&store.db.conn, store.db.schema()?);
    repair.archive.iter().try_for_each(|&id| store.archive(id))?;
    let mut made_live = repair.revive.clone();
    for &(source, id) in &repair.copy {
        let columns = quoted_list(schema.messages.iter().filter(|name| *name != "id"));
        let copy =
            format!("INSERT OR IGNORE INTO messages (id, {columns}) SELECT ?2, {columns} FROM messages WHERE id = ?1");
        if conn.prepare_cached(&copy)?.execute((source, id))? > 0 {
            made_live.push(conn.last_insert_rowid());
        }
    }
    for id in made_live {
        conn.prepare_cached("UPDATE messages SET active = 1, compacted = 0 WHERE id = ?1")?.execute([id])?;
        // A twin that stands in for its lost stub must be displayed.
        if schema.has_message_column("display_metadata") {
            let unmark =
                "UPDATE messages SET display_metadata = nullif(json_remove(display_metadata, '$.' || ?2), '{}')
                          WHERE id = ?1 AND json_valid(display_metadata) AND instr(display_metadata, ?2)";
            conn.prepare_cached(unmark)?.execute((id, MODEL_ONLY))?;
        }
    }
    Ok(())
}

/// Clears a reference to a system prompt that is lost, and says whether there was one. Hermes then builds a new prompt.
fn forget_lost_prompt(store: &NewStore, session: &Cell) -> Result<bool> {
    let schema = store.db.schema()?;
    if !schema.has_session_column("system_prompt_hash") || !schema.has_table("system_prompts") {
        return Ok(false);
    }
    let mut forget = store.db.conn.prepare_cached(
        "UPDATE sessions SET system_prompt_hash = NULL WHERE id = ?1 AND system_prompt_hash NOTNULL
         AND NOT EXISTS (SELECT 1 FROM system_prompts WHERE hash = system_prompt_hash) RETURNING system_prompt ISNULL",
    )?;
    Ok(forget.query_map([session], |row| row.get(0))?.collect::<Result<Vec<bool>, _>>()?.contains(&true))
}

fn unanswered_calls(live: &[Message]) -> Vec<String> {
    let answered: BTreeSet<_> = live.iter().filter_map(Message::tool_call_id).collect();
    live.iter().flat_map(Message::call_ids).flatten().filter(|id| !answered.contains(id)).map(String::from).collect()
}
