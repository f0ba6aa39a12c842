//! Getting back what a stub replaced: to read it, or to make it live again.

use std::collections::HashMap;
use std::ops::ControlFlow;

use serde::Serialize;

use super::cell::{Cell, bytes_of};
use super::rows::{Changes, RowState, StoredRow, live_in_session};
use super::schema::quoted;
use super::sessions::rearm_patch;
use super::{ReadOnlyStore, Store, Tx, meta, set_meta};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::MODEL_ONLY;
use crate::message::{Handle, MessageId, content};
use crate::transfer::directory::Directory;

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
fn recalled(stored: &[u8]) -> Vec<u8> {
    match stored.strip_prefix(content::MARKER.as_bytes()).map(|json| (json, content::decode(stored))) {
        Some((_, serde_json::Value::String(text))) if text != String::from_utf8_lossy(stored) => text.into_bytes(),
        Some((json, body)) if !body.is_string() => json.to_vec(),
        _ => stored.to_vec(),
    }
}

fn no_such_original(session_id: &str, handle: Handle) -> Error {
    let message = format!("neither session {session_id:?} nor its ancestors hold the original of {handle}");
    Error::new(ErrorKind::NotFound, message)
        .with_hint("check the handle and the session; a parent that Hermes deleted takes its originals along")
}

impl ReadOnlyStore {
    /// The body that a stub replaced, byte for byte. A body that was a list of parts comes back as JSON.
    ///
    /// It is looked for in the session and then in its ancestors, in rows of any state. Any of them may be frozen.
    pub fn recall(&self, session_id: &str, handle: Handle) -> Result<Vec<u8>> {
        let directory = Directory::of(self);
        let mut found = None;
        directory.each_in_line(session_id, |name, place| {
            directory.read(name, place, |store| {
                store.each_result_body(name, |_, body| {
                    found = (Handle::of(body) == handle).then(|| recalled(body));
                    if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })
            })
        })?;
        found.ok_or_else(|| no_such_original(session_id, handle))
    }

    /// Visits the tool results of one session, newest first, until `visit` breaks.
    fn each_result_body(
        &self,
        session_id: &str,
        mut visit: impl FnMut(MessageId, &[u8]) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let mut results = self.conn.prepare_cached(
            "SELECT id, content FROM messages
             WHERE id IN (SELECT id FROM messages WHERE session_id = ?1) AND role = 'tool' ORDER BY id DESC",
        )?;
        let mut rows = results.query([session_id])?;
        while let Some(row) = rows.next()? {
            if visit(MessageId(row.get(0)?), bytes_of(row.get_ref(1)?).unwrap_or_default()).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Store {
    /// Undoes the prune of the live stubs with this handle, or of all of them.
    ///
    /// The message gets every key of its original back. A twin is removed once all of its values are live again, so
    /// the session has the rows that it had before. Restoring everything also clears the re-arm mark.
    pub fn restore(&mut self, session_id: &str, only: Option<Handle>) -> Result<RestoreReport> {
        self.require_session(session_id)?;
        // The cold file's lock must be taken before the store's, so what ancestors hold is fetched first.
        let inherited = Directory::of(self).twins_to_adopt(session_id)?;
        self.write(|tx| {
            tx.require_open(session_id)?;
            tx.require_unleased(session_id, None)?;
            tx.add_twins(&inherited)?;
            let mut bodies: HashMap<Handle, Vec<MessageId>> = HashMap::new();
            _ = tx.each_result_body(session_id, |id, body| {
                bodies.entry(Handle::of(body)).or_default().push(id);
                ControlFlow::Continue(())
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
            // A child may have copied the stub, and the live row can be overwritten.
            let has_children =
                tx.conn.prepare_cached("SELECT 1 FROM sessions WHERE parent_session_id = ?1")?.exists([session_id])?;
            if !has_children && tx.schema()?.require_no_message_referrers().is_ok() {
                spent_twins.iter().try_for_each(|&(twin, live)| tx.delete_if_repeated_by(twin, live))?;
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
                tx.raise_revision(&session_id)?;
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
        spent_twins: &mut Vec<(MessageId, MessageId)>,
    ) -> Result<bool> {
        let twins = self.twins_of(session_id, &live)?;
        let mut next = Some(handle);
        let mut last_source = None;
        // A result that lost its images and was summarised later is two stubs deep.
        while let Some(candidates) = next.take().and_then(|handle| bodies.get(&handle)) {
            let own = twins.iter().rfind(|twin| candidates.contains(&twin.id));
            let Some(original) =
                own.cloned().map_or_else(|| self.result_of_same_call(&live, candidates), |twin| Ok(Some(twin)))?
            else {
                break;
            };
            let changes = changes_to_restore(&live, &original);
            if changes.is_empty() {
                break;
            }
            if last_source.is_none() && has_values_of_its_own(&live, &original, &changes) {
                self.insert_twins([&live].into_iter())?;
            }
            self.update_row(live.id, &changes)?;
            changes.into_iter().for_each(|(name, cell)| live.row.set(name, cell));
            next = live.message().handle();
            last_source = Some(original);
        }
        let Some(source) = last_source else { return Ok(false) };
        let (live_metadata, twin_metadata) = (live.row.metadata(), source.row.metadata());
        let is_repeated =
            twin_metadata.members().all(|(key, value)| key == MODEL_ONLY || live_metadata.get(key) == Some(value));
        if is_repeated && twins.iter().any(|twin| twin.id == source.id) {
            spent_twins.push((source.id, live.id));
        }
        Ok(true)
    }

    /// Compares every column, as the twin may hold a value in one that we do not know.
    fn delete_if_repeated_by(&self, twin: MessageId, live: MessageId) -> Result<()> {
        let own = ["id", "active", "compacted", "display_metadata", "display_identity", "display_order"];
        let schema = self.schema()?;
        let compared =
            schema.message_columns.iter().filter(|name| !own.contains(&name.as_str())).map(|name| quoted(name));
        let tests: Vec<_> =
            compared.map(|name| format!("(twin.{name} ISNULL OR twin.{name} IS live.{name})")).collect();
        let delete = format!(
            "DELETE FROM messages WHERE id = (SELECT twin.id FROM messages AS twin, messages AS live
                                              WHERE twin.id = ?1 AND live.id = ?2 AND {})",
            tests.join(" AND ")
        );
        Ok(self.conn.prepare_cached(&delete)?.execute([twin.0, live.0]).map(drop)?)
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

/// What the stub stands for.
const BODY: [&str; 2] = ["content", "api_content"];
/// The columns that say which message a row is. They stay, also if the original comes from another session.
const IDENTITY: [&str; 7] =
    ["role", "tool_call_id", "timestamp", "message_uid", "tool_call_uid", "tool_call_uids", "absorbed_message_uids"];

/// What makes a stub's row say what the original did. Bookkeeping that was added since stays.
fn changes_to_restore(live: &StoredRow, original: &StoredRow) -> Changes {
    let stub = live.message();
    let is_restored = |name: &str, cell: &Cell| match name {
        "display_metadata" => false,
        _ if IDENTITY.contains(&name) => false,
        _ => !cell.is_null() || BODY.contains(&name) || stub.fields.contains_key(name),
    };
    let columns = original.row.cells().filter(|&(name, cell)| is_restored(name, cell) && live.row.get(name) != cell);
    let mut changes: Changes = columns.map(|(name, cell)| (name, cell.clone())).collect();
    if changes.is_empty() {
        return changes;
    }
    let mut with_note = live.row.clone();
    with_note.set("display_metadata", live.row.metadata_with_note_of(&original.row));
    let mut metadata = with_note.metadata();
    for (key, value) in original.row.metadata().members().filter(|(key, _)| ![MODEL_ONLY, "reactions"].contains(key)) {
        metadata.set(key, value.to_owned());
    }
    if metadata.to_stored() != live.row.metadata().to_stored() {
        changes.push(("display_metadata", metadata.to_stored().into()));
    }
    changes
}

/// Whether restoring overwrites more than the stub's text: a key that a caller gave the stub, or a later edit.
fn has_values_of_its_own(live: &StoredRow, original: &StoredRow, changes: &Changes) -> bool {
    let whole = original.message();
    let original_metadata = original.row.metadata();
    let is_overwritten = |(name, _): &(&str, Cell)| match *name {
        "display_metadata" => live.row.metadata().members().any(|(key, value)| {
            key != "secateur" && original_metadata.get(key).is_some_and(|earlier| earlier != value)
        }),
        "content" => false,
        _ => !live.row.get(name).is_null(),
    };
    changes.iter().any(is_overwritten)
        || live.message().fields.iter().any(|(key, value)| {
            !["content", "display_metadata"].contains(&key.as_str()) && whole.get(key) != Some(value)
        })
}
