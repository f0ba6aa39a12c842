//! Retiring a session from the ledger: tombstones for its rows, a marker on its id, and its files queued for removal.

use rusqlite::Connection;
use serde_json::{Map, Value, json};

use super::{
    ADMISSION_TOMBSTONE, ADMISSIONS, Ledger, RECEIPTS, REQUEST_TOMBSTONE, RESULT, RETIRED, WORKER_TOMBSTONE, WORKERS,
};
use crate::engine::sqlite::meta::{delete_meta, meta, set_meta};
use crate::engine::sqlite::spilled;
use crate::engine::sqlite::tables::Table;
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::ledger::Marker;
use crate::hermes::record::Record;
use crate::hermes::session::sha256_hex;
use crate::json;
use crate::time::now;

const QUEUED_MEDIA: &str = "gateway.media.retired.v1.";
const QUEUED_SPILL: &str = "gateway.spillover.retired.v1.";

impl Ledger {
    /// Replaces the session's ledger rows with tombstones and marks its id as retired.
    ///
    /// Those rows block deleting the session, so call this first, in the same transaction.
    pub(crate) fn retire(&self, conn: &Connection, session_id: &str, marker: Marker) -> Result<()> {
        let rows_of = |name, key| {
            let table = Table::read(conn, name, key)?;
            let mut rows = Vec::new();
            self.each_row(conn, &table, session_id, |cells| {
                rows.push(table.record(cells));
                Ok(())
            })?;
            Result::<_>::Ok(rows)
        };
        for admission in rows_of(ADMISSIONS, "target_session_id")? {
            bury_admission(conn, &admission, session_id)?;
        }
        let receipts = rows_of(RECEIPTS, "")?;
        for worker in rows_of(WORKERS, "session_id")? {
            bury_worker(conn, &worker, &receipts, session_id)?;
        }
        for key in self.mutation_keys.get(session_id).into_iter().flatten() {
            edit_result(conn, key, |result| {
                let texts = result
                    .iter_mut()
                    .filter(|(name, _)| ["target_message", "summary", "title"].contains(&name.as_str()));
                texts.for_each(|(_, value)| *value = Value::Null);
            })?;
        }
        self.keys_that_go_with(session_id).iter().try_for_each(|key| delete_meta(conn, key))?;
        for [scope, key] in self.routes.get(session_id).into_iter().flatten() {
            // The chat may have been routed to a new session since the ledger was read.
            let mut delete = conn.prepare_cached(
                "DELETE FROM gateway_routing WHERE scope = ?1 AND session_key = ?2
                 AND iif(json_valid(entry_json), entry_json ->> 'session_id', ?3) IS ?3",
            )?;
            delete.execute([scope, key, session_id])?;
        }
        for statement in [
            "DELETE FROM worker_receipts WHERE execution_id IN (SELECT execution_id FROM worker_executions WHERE session_id = ?1)",
            "DELETE FROM worker_executions WHERE session_id = ?1",
            "DELETE FROM session_admissions WHERE target_session_id = ?1",
        ] {
            conn.prepare_cached(statement)?.execute([session_id])?;
        }
        mark(conn, session_id, marker)
    }
}

fn bury_admission(conn: &Connection, admission: &Record, session_id: &str) -> Result<()> {
    let id = admission.text("admission_id").unwrap_or_default();
    let mut tombstone = tombstone_of(admission);
    tombstone["payload_json"] = "{}".into();
    tombstone["lineage_json"] = "[]".into();
    set_meta(conn, &format!("{ADMISSION_TOMBSTONE}{id}"), &json::canonical(tombstone))?;
    set_meta(conn, &request_key(admission, session_id), &json::spell(&id.as_str().into()))?;
    // Keep the reply and the token usage, for a client that repeats the request.
    edit_result(conn, &format!("{RESULT}{id}"), |result| {
        result.retain(|name, _| !["last_reasoning", "tools", "_turn_user_row"].contains(&name.as_str()));
        result.insert("messages".into(), json!([]));
    })
}

fn bury_worker(conn: &Connection, worker: &Record, all_receipts: &[Record], session_id: &str) -> Result<()> {
    let finish = fingerprint(session_id, json!({"operation": "execution.finish", "payload": {}}));
    let mut receipts: Vec<_> =
        all_receipts.iter().filter(|it| it.get("execution_id") == worker.get("execution_id")).collect();
    receipts.sort_by_key(|receipt| receipt.get("sequence").number().map(|number| number as i64));
    let kept = |receipt: &Record| {
        let digest = receipt.text("payload_digest");
        // Keep only the result of the final receipt. The others may contain text from the transcript.
        let result = receipt.text("result_json").filter(|_| digest.as_ref() == Some(&finish));
        json!({"sequence": to_json(receipt.get("sequence")), "payload_digest": digest, "result_json": result})
    };
    let mut tombstone = tombstone_of(worker);
    tombstone["receipts"] = receipts.into_iter().map(kept).collect();
    set_meta(
        conn,
        &format!("{WORKER_TOMBSTONE}{}", worker.text("execution_id").unwrap_or_default()),
        &json::canonical(tombstone),
    )
}

/// Deletes the tombstones that replaced this admission or worker row.
pub(super) fn remove_tombstones(conn: &Connection, row: &Record, session_id: &str) -> Result<()> {
    match row.text("admission_id") {
        Some(id) => {
            delete_meta(conn, &format!("{ADMISSION_TOMBSTONE}{id}"))?;
            delete_meta(conn, &request_key(row, session_id))
        }
        None => delete_meta(conn, &format!("{WORKER_TOMBSTONE}{}", row.text("execution_id").unwrap_or_default())),
    }
}

/// Marks the session's id as retired.
///
/// A permanent marker is never replaced by an expiring one. If it lacks `own`, it also protects another profile's
/// route, so `own` is not added.
fn mark(conn: &Connection, session_id: &str, marker: Marker) -> Result<()> {
    let key = format!("{RETIRED}{session_id}");
    let earlier = meta(conn, &key)?.map(|text| json::parse(&text).unwrap_or_default());
    let permanent = earlier.filter(|earlier| earlier["expires"] != true);
    let value = match (marker, permanent) {
        (Marker::Expiring, Some(_)) => return Ok(()),
        (Marker::Expiring, None) => json!({"retired_at": now(), "own": true, "expires": true}),
        (Marker::Permanent, Some(earlier)) if earlier["own"].is_null() => json!({"retired_at": now()}),
        (Marker::Permanent, _) => json!({"retired_at": now(), "own": true}),
    };
    set_meta(conn, &key, &json::canonical(value))
}

/// Queues a deleted session's attachments and spilled results for Hermes to remove. Hermes keeps any that another
/// session refers to.
///
/// `source` is where the session's rows are: the store itself, or the unpacked frozen session.
pub(crate) fn queue_files(conn: &Connection, source: &Connection, session_id: &str) -> Result<()> {
    let mut queue = conn.prepare_cached("INSERT OR IGNORE INTO state_meta (key, value) VALUES (?1 || ?2, ?3)")?;
    for name in spilled::named_by(source, session_id)? {
        queue.execute((QUEUED_SPILL, &name, json!(name).to_string()))?;
    }
    if !source.table_exists(None, ADMISSIONS)? {
        return Ok(());
    }
    let mut payloads =
        source.prepare_cached("SELECT payload_json FROM session_admissions WHERE target_session_id = ?1")?;
    for payload in payloads.query_map([session_id], |row| row.get::<_, Cell>(0))? {
        let payload = json::parse(&payload?.text().unwrap_or_default()).unwrap_or_default();
        let lists = ["attachments_v1", "native_text_v1", "api_turn_v1"].map(|part| payload[part]["media"].as_array());
        for file in lists.into_iter().flatten().flatten() {
            if let Some(path) = file["path"].as_str() {
                queue.execute((QUEUED_MEDIA, sha256_hex(path.as_bytes()), json::spell(file)))?;
            }
        }
    }
    Ok(())
}

/// Edits the `result` object in the JSON value of a `state_meta` key. A value of another shape is left as it is.
fn edit_result(conn: &Connection, key: &str, edit: impl FnOnce(&mut Map<String, Value>)) -> Result<()> {
    let Some(Ok(Value::Object(mut stored))) = meta(conn, key)?.map(|text| json::parse(&text)) else { return Ok(()) };
    let Some(Value::Object(result)) = stored.get_mut("result") else { return Ok(()) };
    edit(result);
    // `reply_ref` points into the list of messages, which has been emptied.
    if stored.get("_stored").is_some_and(|envelope| envelope.get("reply_ref").is_some()) {
        stored.remove("_stored");
    }
    set_meta(conn, key, &json::canonical(stored.into()))
}

fn tombstone_of(row: &Record) -> Value {
    let columns = row.0.iter().map(|(name, cell)| (name.clone(), to_json(cell)));
    columns.chain([("retired_at".to_owned(), now().into())]).collect()
}

fn request_key(admission: &Record, session_id: &str) -> String {
    let request = json!({"principal": admission.text("principal_id"), "request": admission.text("request_id")});
    format!("{REQUEST_TOMBSTONE}{}", fingerprint(session_id, request))
}

fn fingerprint(session_id: &str, payload: Value) -> String {
    sha256_hex(json::canonical(json!({"target": session_id, "payload": payload})).as_bytes())
}

fn to_json(cell: &Cell) -> Value {
    match cell {
        Cell::Integer(number) => json!(number),
        Cell::Real(number) => json!(number),
        _ => json!(cell.text()),
    }
}
