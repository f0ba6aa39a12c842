//! Checking stored values: invalid UTF-8 in any table, and implausible times and invalid JSON in messages and sessions.

use rusqlite::types::ValueRef;
use serde::de::IgnoredAny;

use super::{CheckReport, Finding, FindingKind, cut_short, is_virtual};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::index_state::is_part;
use crate::engine::sqlite::schema::{columns_of, quoted, quoted_list};
use crate::error::{ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::limits::TIMESTAMPS;
use crate::json;
use crate::message::{MessageId, content};
use crate::progress::{Progress, step};

const TIME_COLUMNS: [&str; 4] = ["timestamp", "started_at", "ended_at", "last_activity_at"];
const JSON_COLUMNS: [&str; 3] = ["tool_calls", "display_metadata", "model_config"];

pub(super) fn check(store: &Db, report: &mut CheckReport, progress: &dyn Progress) -> Result<()> {
    // The search indexes have a check of their own.
    for (table, definition) in store.schema()?.tables.iter().filter(|(table, _)| !is_part(table)) {
        let outcome = match table.as_str() {
            "sessions" => check_history(store, table, "NULL, id", report, progress),
            "messages" => check_history(store, table, "rowid, session_id", report, progress),
            // A virtual table's data is in ordinary shadow tables, which this loop checks separately.
            _ if is_virtual(definition) => {
                report.notes.push(format!("the virtual table {table} was not checked against its source"));
                continue;
            }
            _ => check_text(store, table, report, progress),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                report.findings.push(cut_short(&format!("the table {table}"), &error));
            }
            Err(error) if error.kind() == ErrorKind::Io && !["sessions", "messages"].contains(&table.as_str()) => {
                report.notes.push(format!("the text of {table} was not checked: {error}"));
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Checks `sessions` or `messages`. `keys` is the SQL for two columns: a row's message id (or NULL) and its session id.
fn check_history(store: &Db, table: &str, keys: &str, report: &mut CheckReport, progress: &dyn Progress) -> Result<()> {
    let columns = columns_of(&store.conn, table)?;
    let mut scan = store.conn.prepare(&format!("SELECT {keys}, {} FROM {table}", quoted_list(&columns)))?;
    let mut rows = scan.query([])?;
    while let Some(row) = rows.next()? {
        for (at, column) in columns.iter().enumerate() {
            let Some((kind, fault)) = fault_in(column, row.get_ref(at + 2)?) else { continue };
            let message_id = row.get::<_, Option<i64>>(0)?.map(MessageId);
            let session = row.get::<_, Cell>(1)?.text().unwrap_or_default().into_owned();
            let place = message_id.map(|id| format!("message {id} of ")).unwrap_or_default();
            let finding = Finding::new(kind, format!("{place}session {session}: {column} {fault}"));
            report.findings.push(Finding { message_id, ..finding.about(column).in_session(&session) });
        }
        step(progress, 1)?;
    }
    Ok(())
}

/// Hermes fails on any row whose text it cannot decode, whatever the table.
fn check_text(store: &Db, table: &str, report: &mut CheckReport, progress: &dyn Progress) -> Result<()> {
    let columns = columns_of(&store.conn, table)?;
    let select =
        |key: &str| store.conn.prepare(&format!("SELECT {key}, {} FROM {}", quoted_list(&columns), quoted(table)));
    let (key, mut scan) = match select("rowid") {
        Ok(scan) => ("rowid", scan),
        Err(_) => ("row", select("row_number() OVER ()")?),
    };
    let mut rows = scan.query([])?;
    while let Some(row) = rows.next()? {
        for (at, column) in columns.iter().enumerate() {
            if let ValueRef::Text(bytes) = row.get_ref(at + 1)?
                && let Err(error) = str::from_utf8(bytes)
            {
                let number = row.get::<_, Option<i64>>(0).ok().flatten().unwrap_or_default();
                let message = format!("table {table}, {key} {number}: {column} {}", not_utf8(error));
                report
                    .findings
                    .push(Finding::new(FindingKind::BrokenText, message).about(&format!("{table}.{column}")));
            }
        }
        step(progress, 1)?;
    }
    Ok(())
}

fn not_utf8(error: std::str::Utf8Error) -> String {
    format!("is not UTF-8 at byte {}", error.valid_up_to())
}

fn fault_in(column: &str, value: ValueRef<'_>) -> Option<(FindingKind, String)> {
    let time = match value {
        ValueRef::Null => return None,
        ValueRef::Integer(number) => Some(number as f64),
        ValueRef::Real(number) => Some(number),
        _ => None,
    };
    if TIME_COLUMNS.contains(&column) && !time.is_some_and(|time| TIMESTAMPS.contains(&time)) {
        let fault = time.map_or("is no number".into(), |time| format!("is {time:e}, which is no plausible time"));
        return Some((FindingKind::BadTime, fault));
    }
    let ValueRef::Text(bytes) = value else { return None };
    let text = match str::from_utf8(bytes) {
        Ok(text) => text,
        Err(error) => return Some((FindingKind::BrokenText, not_utf8(error))),
    };
    let json = match column {
        "content" => text.strip_prefix(content::MARKER),
        _ => Some(text).filter(|text| !text.is_empty() && JSON_COLUMNS.contains(&column)),
    }?;
    // Python's `json` writes NaN and lone surrogates, so those are not reported.
    let read = |json: &str| serde_json::from_str::<IgnoredAny>(json);
    let error = read(json).or_else(|_| read(&json::mend(json))).err()?;
    Some((FindingKind::BadJson, format!("is not valid JSON: {error}")))
}
