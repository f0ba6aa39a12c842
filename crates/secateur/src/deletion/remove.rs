//! Deleting sessions: their rows, the prompts that only they used, and their files.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode};
use serde::Serialize;

use super::DeletePlan;
use crate::catalog::{Family, Request, SessionEntry};
use crate::disk::folder_of;
use crate::error::{Error, ErrorKind, Result};
use crate::progress::{Progress, step};
use crate::store::delete::without_display_trigger;
use crate::store::schema::Schema;
use crate::store::{Store, Tx};

/// What a deletion did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DeleteReport {
    /// The sessions that are gone.
    pub sessions: Vec<SessionEntry>,
    /// The rows that they had, archived and withdrawn ones included.
    pub rows: u64,
    /// Their transcripts and dumps that were removed from the `sessions` folder beside the store.
    pub files: Vec<PathBuf>,
}

impl Store {
    /// Deletes the planned sessions in one transaction. Their children stay, without a parent.
    ///
    /// The plan is worked out again first. If a session in it no longer qualifies, having been resumed or pinned, say,
    /// this fails with [`ErrorKind::Stale`] and deletes nothing. A session that was not in the plan is never deleted.
    pub fn delete_sessions(&mut self, plan: &DeletePlan, progress: &dyn Progress) -> Result<DeleteReport> {
        let ids: Vec<_> = plan.sessions.iter().map(|session| session.id.as_str()).collect();
        let rows = if ids.is_empty() { 0 } else { self.delete_from_store(plan, &ids, progress)? };
        let frozen: Vec<_> = plan.frozen.iter().map(|session| session.id.as_str()).collect();
        let frozen_rows = if frozen.is_empty() { 0 } else { self.delete_frozen(&frozen)? };
        let files = remove_files(&folder_of(self.path()).join("sessions"), &ids.into_iter().chain(frozen).collect());
        Ok(DeleteReport { sessions: plan.all(), rows: rows + frozen_rows, files })
    }

    fn delete_from_store(&mut self, plan: &DeletePlan, ids: &[&str], progress: &dyn Progress) -> Result<u64> {
        self.write(|tx| {
            tx.require_unchanged(plan)?;
            if let Request::NeverActive(_) = plan.request {
                tx.remove_routes(ids)?;
            }
            progress.stage("Deleting sessions", Some(ids.len() as u64));
            remove_sessions(&tx.conn, &*tx.schema()?, ids, progress)
        })
    }
}

impl Tx<'_> {
    fn require_unchanged(&self, plan: &DeletePlan) -> Result<()> {
        let family = Family::of(self)?;
        let (chosen, _) = self.choose(&family, &plan.request)?;
        let still_chosen = |planned: &SessionEntry| {
            // Only the plan has previews.
            let mut planned = planned.clone();
            planned.preview = None;
            family.position(&planned.id).is_some_and(|at| chosen.contains(&at) && family.sessions[at] == planned)
        };
        let Some(changed) = plan.sessions.iter().find(|planned| !still_chosen(planned)) else { return Ok(()) };
        let message = format!("session {:?} changed after it was chosen; nothing was deleted", changed.id);
        Err(Error::new(ErrorKind::Stale, message).with_hint("run the command again"))
    }

    /// Drops the gateway's routes to these sessions.
    fn remove_routes(&self, ids: &[&str]) -> Result<()> {
        if self.schema()?.has_table("gateway_routing") {
            let delete = "DELETE FROM gateway_routing WHERE json_valid(entry_json)
                          AND entry_json ->> 'session_id' IN (SELECT value FROM json_each(?1))";
            self.conn.execute(delete, [serde_json::json!(ids).to_string()])?;
        }
        Ok(())
    }
}

/// Removes sessions inside the caller's transaction, as Hermes does, and returns how many message rows went.
///
/// Choosing them, checking their leases and removing their files is the caller's job. It takes one step a session.
fn remove_sessions(
    conn: &Connection,
    schema: &Schema,
    ids: &[impl AsRef<str>],
    progress: &dyn Progress,
) -> Result<u64> {
    schema.require_no_message_referrers()?;
    let mut rows = 0;
    without_display_trigger(conn, || {
        ids.iter().map(AsRef::as_ref).try_for_each(|id| {
            rows += remove_session(conn, schema, id).map_err(|error| vetoed(error, id))?;
            step(progress, 1)
        })
    })?;
    remove_unused_prompts(conn, schema)?;
    Ok(rows)
}

fn remove_session(conn: &Connection, schema: &Schema, id: &str) -> rusqlite::Result<u64> {
    let run = |sql: &str| conn.prepare_cached(sql)?.execute([id]);
    // Rows go first, because the trigram index's trigger reads their session. In id order the indexes write least.
    let rows = run("DELETE FROM messages WHERE id IN (SELECT id FROM messages WHERE session_id = ?1)")?;
    run("UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?1")?;
    if schema.has_table("session_model_usage") {
        run("DELETE FROM session_model_usage WHERE session_id = ?1")?;
    }
    run("DELETE FROM sessions WHERE id = ?1")?;
    Ok(rows as u64)
}

/// A later Hermes guards some sessions with a trigger or a foreign key of its own.
fn vetoed(error: rusqlite::Error, session_id: &str) -> Error {
    if error.sqlite_error_code() != Some(ErrorCode::ConstraintViolation) {
        return error.into();
    }
    let message = format!("a rule of the store forbids deleting session {session_id:?} ({error}); nothing was deleted");
    Error::new(ErrorKind::Unsupported, message).with_hint("delete it with the Hermes that wrote the store")
}

fn remove_unused_prompts(conn: &Connection, schema: &Schema) -> Result<()> {
    if schema.has_table("system_prompts") && schema.has_session_column("system_prompt_hash") {
        let users = ["system_prompt_hash", "tool_names"].into_iter().filter(|name| schema.has_session_column(name));
        let used: Vec<_> = users.map(|name| format!("SELECT {name} FROM sessions WHERE {name} NOTNULL")).collect();
        conn.execute_batch(&format!("DELETE FROM system_prompts WHERE hash NOT IN ({})", used.join(" UNION ")))?;
    }
    Ok(())
}

/// Going by the folder's own entries keeps an id such as `../config` from naming a file elsewhere.
fn remove_files(folder: &Path, ids: &HashSet<&str>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let owned = entries.filter(|entry| entry.file_name().to_str().is_some_and(|name| belongs_to(name, ids)));
    let removed = owned.map(|entry| entry.path()).filter(|path| {
        fs::remove_file(path).inspect_err(|error| tracing::warn!("{} stays: {error}", path.display())).is_ok()
    });
    removed.collect()
}

fn belongs_to(file_name: &str, ids: &HashSet<&str>) -> bool {
    match file_name.rsplit_once('.') {
        // The gateway's routing index is no transcript, even of a session named `sessions`.
        Some(("sessions", "json")) => false,
        Some((stem, "jsonl")) => ids.contains(stem),
        Some((stem, "json")) => {
            let is_dump = |rest: &str| rest.match_indices('_').any(|(at, _)| ids.contains(&rest[..at]));
            ids.contains(stem)
                || stem.strip_prefix("session_").is_some_and(|id| ids.contains(id))
                || stem.strip_prefix("request_dump_").is_some_and(is_dump)
        }
        _ => false,
    }
}
