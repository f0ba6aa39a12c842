//! Getting back what a stub replaced: to read it, or to make it live again.

use std::collections::HashMap;

use serde::Serialize;

use super::cell::{Cell, bytes_of};
use super::rows::{RowState, StoredRow, live_in_session};
use super::sessions::{no_such_session, rearm_patch};
use super::{ReadOnlyStore, Store, Tx, meta, set_meta};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Handle, MessageId, content};

/// Counts restores in `state_meta`. They leave no other trace by which an open session could notice them.
pub(super) const RESTORES_KEY: &str = "secateur.restores";

/// What a restore did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RestoreReport {
    /// The number of live messages that have their original body again.
    pub restored: u64,
    /// The handles of stubs that stay, because their originals are no longer in the store.
    pub missing: Vec<Handle>,
}

/// What a recall returns for a stored body: text as it is, and a list of parts as its JSON.
pub(crate) fn recalled(stored: &[u8]) -> Vec<u8> {
    match stored.strip_prefix(content::MARKER.as_bytes()).map(|json| (json, content::decode(stored))) {
        Some((_, serde_json::Value::String(text))) if text != String::from_utf8_lossy(stored) => text.into_bytes(),
        Some((json, body)) if !body.is_string() => json.to_vec(),
        _ => stored.to_vec(),
    }
}

pub(crate) fn no_such_original(session_id: &str, handle: Handle) -> Error {
    let message = format!("neither session {session_id:?} nor its ancestors hold the original of {handle}");
    Error::new(ErrorKind::NotFound, message)
        .with_hint("check the handle and the session; a deleted parent takes its originals along")
}

impl ReadOnlyStore {
    /// The body that a stub replaced, byte for byte. A body that was a list of parts comes back as JSON.
    ///
    /// It is looked for in the session and then in its ancestors, in rows of any state.
    pub fn recall(&self, session_id: &str, handle: Handle) -> Result<Vec<u8>> {
        self.read(|| {
            let mut found = None;
            self.each_result_body(session_id, |_, body| {
                found = (Handle::of(body) == handle).then(|| recalled(body));
                found.is_none()
            })?;
            found.ok_or_else(|| no_such_original(session_id, handle))
        })
    }

    /// Visits the tool results of a session and its ancestors, newest first, while `visit` returns true.
    pub(crate) fn each_result_body(
        &self,
        session_id: &str,
        mut visit: impl FnMut(MessageId, &[u8]) -> bool,
    ) -> Result<()> {
        let line = self.ancestry(session_id)?;
        if line.is_empty() {
            return Err(no_such_session(session_id));
        }
        let mut results = self.conn.prepare_cached(
            "SELECT id, content FROM messages
             WHERE id IN (SELECT id FROM messages WHERE session_id = ?1) AND role = 'tool' ORDER BY id DESC",
        )?;
        for session in line {
            let mut rows = results.query([&session.id])?;
            while let Some(row) = rows.next()? {
                if !visit(MessageId(row.get(0)?), bytes_of(row.get_ref(1)?).unwrap_or_default()) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

impl Store {
    /// Undoes the prune of the live stubs with this handle, or of all of them.
    ///
    /// A twin whose body is live again is removed, so the session has the rows that it had before. Restoring
    /// everything also clears the re-arm mark.
    pub fn restore(&mut self, session_id: &str, only: Option<Handle>) -> Result<RestoreReport> {
        self.write(|tx| {
            tx.require_open(session_id)?;
            tx.require_unleased(session_id, None)?;
            let mut bodies: HashMap<Handle, Vec<MessageId>> = HashMap::new();
            tx.each_result_body(session_id, |id, body| {
                bodies.entry(Handle::of(body)).or_default().push(id);
                true
            })?;
            let mut stubs = Vec::new();
            tx.each_row(&format!("{} AND role = 'tool'", live_in_session()), [session_id], |stored| {
                let handle = stored.message().handle().filter(|&handle| only.is_none_or(|only| only == handle));
                stubs.extend(handle.map(|handle| (stored, handle)));
            })?;

            let mut report = RestoreReport::default();
            // Twins are removed last, since one may be the only source for several stubs.
            let mut spent_twins = Vec::new();
            for (stub, handle) in stubs {
                match tx.restore_row(session_id, stub, handle, &bodies, &mut spent_twins)? {
                    true => report.restored += 1,
                    false => report.missing.push(handle),
                }
            }
            if tx.schema()?.require_no_message_referrers().is_ok() {
                let mut delete = tx.conn.prepare_cached("DELETE FROM messages WHERE id = ?1")?;
                spent_twins.iter().try_for_each(|id| delete.execute([id.0]).map(drop))?;
            }
            match only {
                Some(handle) if report.restored == 0 && !report.missing.is_empty() => {
                    return Err(no_such_original(session_id, handle));
                }
                Some(handle) if report.restored == 0 => {
                    let message = format!("no live stub of session {session_id:?} holds {handle}");
                    return Err(
                        Error::new(ErrorKind::NotFound, message).with_hint("`secateur context show` lists the stubs")
                    );
                }
                None if report.restored > 0 => tx.patch_model_config(session_id, &rearm_patch(None))?,
                _ => {}
            }
            if report.restored > 0 {
                let earlier = meta(&tx.conn, RESTORES_KEY)?.and_then(|count| count.parse::<u64>().ok());
                set_meta(&tx.conn, RESTORES_KEY, &earlier.unwrap_or(0).wrapping_add(1).to_string())?;
            }
            Ok(report)
        })
    }
}

impl Tx<'_> {
    fn restore_row(
        &self,
        session_id: &str,
        mut live: StoredRow,
        handle: Handle,
        bodies: &HashMap<Handle, Vec<MessageId>>,
        spent_twins: &mut Vec<MessageId>,
    ) -> Result<bool> {
        let twins = self.twins_of(session_id, &live)?;
        let (mut next, mut restored) = (Some(handle), false);
        // A result that lost its images and was summarised later is two stubs deep.
        while let Some(candidates) = next.take().and_then(|handle| bodies.get(&handle)) {
            let own = twins.iter().rfind(|twin| candidates.contains(&twin.id));
            let Some(original) =
                own.cloned().map_or_else(|| self.result_of_same_call(&live, candidates), |twin| Ok(Some(twin)))?
            else {
                break;
            };
            let columns = ["content", "api_content"].map(|name| (name, original.row.get(name).clone()));
            let mut changes: Vec<(_, Cell)> =
                columns.into_iter().filter(|(name, cell)| live.row.get(name) != cell).collect();
            if changes.is_empty() {
                break;
            }
            // The note says whether `api_content` was a key of the message.
            if changes.iter().any(|(name, _)| *name == "api_content") {
                changes.push(("display_metadata", live.row.metadata_with_note_of(&original.row)));
            }
            self.update_row(live.id, &changes)?;
            changes.into_iter().for_each(|(name, cell)| live.row.set(name, cell));
            spent_twins.extend(own.filter(|twin| twin.row.version() == live.row.version()).map(|twin| twin.id));
            (next, restored) = (live.message().handle(), true);
        }
        Ok(restored)
    }

    /// A tool that merely printed someone else's stub answers another call, and has nothing to restore.
    fn result_of_same_call(&self, stub: &StoredRow, candidates: &[MessageId]) -> Result<Option<StoredRow>> {
        let mut fallback = None;
        for id in candidates {
            match self.rows_where("id = ?1 AND tool_call_id IS ?2", (id.0, stub.row.get("tool_call_id")))?.pop() {
                Some(row) if row.state == RowState::Archived => return Ok(Some(row)),
                row => fallback = fallback.or(row),
            }
        }
        Ok(fallback)
    }
}
