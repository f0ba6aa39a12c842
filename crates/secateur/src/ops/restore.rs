//! Undoing a prune: giving live stubs their originals back.

use std::collections::HashMap;

use serde::Serialize;

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, SessionQuery};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::columns::DISPLAY_COLUMNS;
use crate::hermes::record::Record;
use crate::hermes::row::{Changes, NOTE_KEY, RowState, StoredRow};
use crate::hermes::session::rearm_patch;
use crate::hermes::twin::{MODEL_ONLY, REACTIONS};
use crate::message::{Handle, MessageId};
use crate::ops::client::{Client, LockedSession};
use crate::ops::originals;
use crate::ops::recall::no_such_original;
use crate::remedy::Remedy;

/// What a restore did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RestoreReport {
    /// The number of live messages that have their original body again.
    pub restored: u64,
    /// The handles of stubs that were not restored, because their originals are no longer in the store.
    pub missing: Vec<Handle>,
}

/// Restores the live stubs with this handle, or all of them.
pub(crate) fn restore(client: &mut Client, session_id: &str, only: Option<Handle>) -> Result<RestoreReport> {
    let inherited = originals::missing_twins(client, session_id)?;
    client.write(session_id, |session| {
        session.require_open()?;
        session.require_unleased(None)?;
        let writer = session.writer;
        originals::add_twins(writer, session_id, &inherited)?;
        let report = restore_stubs(session, only)?;
        match only {
            Some(handle) if report.restored == 0 && !report.missing.is_empty() => {
                return Err(no_such_original(session_id, handle));
            }
            Some(handle) if report.restored == 0 => {
                let message = format!("no live stub of session {session_id:?} holds {handle}");
                return Err(Error::new(ErrorKind::NotFound, message).with_remedy(Remedy::ListStubs));
            }
            None if report.restored > 0 => writer.patch_model_config(session_id, &rearm_patch(None))?,
            _ => {}
        }
        if report.restored > 0 {
            writer.make_hermes_reload(session_id)?;
            writer.raise_revision(session_id)?;
        }
        Ok(report)
    })
}

fn restore_stubs(session: &LockedSession<'_>, only: Option<Handle>) -> Result<RestoreReport> {
    let writer = session.writer;
    let mut restorer = Restorer { session, bodies: HashMap::new(), used_twins: Vec::new() };
    _ = writer.each_result(session.id, |result| {
        restorer.bodies.entry(Handle::of(result.bytes("content"))).or_default().push(result.message_id());
        MORE
    })?;
    let mut report = RestoreReport::default();
    for stub in writer.stored_rows(&session.rows().live().likely_stubs())? {
        let Some(handle) = stub.message().handle().filter(|&handle| only.is_none_or(|only| only == handle)) else {
            continue;
        };
        match restorer.restore_row(stub, handle)? {
            true => report.restored += 1,
            false => report.missing.push(handle),
        }
    }
    // Keep the twins if there are children: one may have copied a stub, and the live row could be overwritten later.
    let has_children = !writer.entries(SessionQuery::ChildrenOf(session.id))?.is_empty();
    if !has_children && writer.columns()?.require_no_message_referrers().is_ok() {
        restorer.delete_redundant_twins()?;
    }
    Ok(report)
}

struct Restorer<'a> {
    session: &'a LockedSession<'a>,
    /// The session's tool results by the handle of their body, newest first.
    bodies: HashMap<Handle, Vec<MessageId>>,
    /// These are deleted last, since one twin may be the only source for several stubs.
    used_twins: Vec<UsedTwin>,
}

/// A twin that was used to restore its own live row.
struct UsedTwin {
    twin: MessageId,
    live: MessageId,
    /// Whether the twin's body was itself a stub, which was then restored too.
    was_stub: bool,
}

impl Restorer<'_> {
    /// Restores one stub. Returns false if its original is not in the session.
    fn restore_row(&mut self, mut live: StoredRow, handle: Handle) -> Result<bool> {
        let LockedSession { writer, id: session_id, .. } = *self.session;
        let twins = writer.twins_of(session_id, &live)?;
        let mut next = Some(handle);
        let mut sources = Vec::new();
        // Follow nested stubs: a result may have had its images removed in one prune and been summarised in a later
        // one.
        while let Some(candidates) = next.take().and_then(|handle| self.bodies.get(&handle)) {
            let own = twins.iter().rfind(|twin| candidates.contains(&twin.id)).cloned();
            let Some(original) =
                own.map_or_else(|| self.result_of_same_call(&live, candidates), |twin| Ok(Some(twin)))?
            else {
                break;
            };
            let changes = changes_to_restore(&live, &original);
            if changes.is_empty() {
                break;
            }
            if sources.is_empty() && has_values_of_its_own(&live, &original, &changes) {
                writer.insert_twins(session_id, [&live].into_iter())?;
            }
            writer.update_row(session_id, live.id, &changes)?;
            live.row.apply(&changes);
            next = live.message().handle();
            sources.push(original.id);
        }
        for &twin in sources.iter().filter(|&&id| twins.iter().any(|twin| twin.id == id)) {
            self.used_twins.push(UsedTwin { twin, live: live.id, was_stub: Some(&twin) != sources.last() });
        }
        Ok(!sources.is_empty())
    }

    /// The candidate with the stub's call id, preferring an archived one. The ids must match so that a result that
    /// merely printed another call's stub is not overwritten.
    fn result_of_same_call(&self, stub: &StoredRow, candidates: &[MessageId]) -> Result<Option<StoredRow>> {
        let mut fallback = None;
        for &id in candidates {
            let candidate = self.session.writer.first_row(&self.session.rows().with_id(id))?;
            match candidate.filter(|candidate| candidate.row.get("tool_call_id") == stub.row.get("tool_call_id")) {
                Some(row) if row.state == RowState::Archived => return Ok(Some(row)),
                row => fallback = fallback.or(row),
            }
        }
        Ok(fallback)
    }

    fn delete_redundant_twins(&self) -> Result<()> {
        let session = self.session;
        let record =
            |id| Result::<_>::Ok(session.writer.records(&session.rows().with_id(id))?.pop().unwrap_or_default());
        let mut redundant = Vec::new();
        for used in &self.used_twins {
            let mut twin = record(used.twin)?;
            if used.was_stub {
                twin.take("content");
            }
            if has_every_value_of(&record(used.live)?, &twin) {
                redundant.push(used.twin);
            }
        }
        session.writer.delete_rows(session.id, &redundant)
    }
}

/// Whether `live` has all of the twin's data. Compares every column, including those that Secateur does not know.
fn has_every_value_of(live: &Record, twin: &Record) -> bool {
    twin.0.iter().all(|(name, cell)| match name.as_str() {
        "id" | "active" | "compacted" => true,
        "display_metadata" => {
            let live_metadata = live.metadata();
            twin.metadata().members().all(|(key, value)| key == MODEL_ONLY || live_metadata.get(key) == Some(value))
        }
        name => cell.is_null() || DISPLAY_COLUMNS.contains(&name) || live.get(name) == cell,
    })
}

/// The columns that hold the content that a stub replaces.
const BODY: [&str; 2] = ["content", "api_content"];
/// The columns that identify a message. A restore never changes them, even if the original is from another session.
const IDENTITY: [&str; 7] =
    ["role", "tool_call_id", "timestamp", "message_uid", "tool_call_uid", "tool_call_uids", "absorbed_message_uids"];

/// The column changes that put the original back in a stub's row. Metadata added since the prune is kept.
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
    for (key, value) in original.row.metadata().members().filter(|(key, _)| ![MODEL_ONLY, REACTIONS].contains(key)) {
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
    let is_overwritten =
        |(name, _): &(&str, Cell)| match *name {
            "display_metadata" => live.row.metadata().members().any(|(key, value)| {
                key != NOTE_KEY && original_metadata.get(key).is_some_and(|earlier| earlier != value)
            }),
            "content" => false,
            _ => !live.row.get(name).is_null(),
        };
    changes.iter().any(is_overwritten)
        || live.message().fields.iter().any(|(key, value)| {
            !["content", "display_metadata"].contains(&key.as_str()) && whole.get(key) != Some(value)
        })
}
