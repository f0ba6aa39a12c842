//! Broken text, nonsense times and invalid JSON, in any column of any message or session.

use rusqlite::types::ValueRef;
use serde::de::IgnoredAny;

use super::{CheckReport, Finding, FindingKind};
use crate::error::Result;
use crate::json;
use crate::message::{MessageId, content};
use crate::progress::{Progress, step};
use crate::store::ReadOnlyStore;
use crate::store::cell::Cell;
use crate::store::row::TIMESTAMPS;
use crate::store::schema::quoted_list;

const TIME_COLUMNS: [&str; 4] = ["timestamp", "started_at", "ended_at", "last_activity_at"];
const JSON_COLUMNS: [&str; 3] = ["tool_calls", "display_metadata", "model_config"];

pub(super) fn check(store: &ReadOnlyStore, report: &mut CheckReport, progress: &dyn Progress) -> Result<()> {
    let schema = store.schema()?;
    let tables =
        [("NULL, id", "sessions", &schema.session_columns), ("rowid, session_id", "messages", &schema.message_columns)];
    for (keys, table, columns) in tables {
        let mut scan = store.conn.prepare(&format!("SELECT {keys}, {} FROM {table}", quoted_list(columns)))?;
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
    }
    Ok(())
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
        Err(error) => return Some((FindingKind::BrokenText, format!("is not UTF-8 at byte {}", error.valid_up_to()))),
    };
    let json = match column {
        "content" => text.strip_prefix(content::MARKER),
        _ => Some(text).filter(|text| !text.is_empty() && JSON_COLUMNS.contains(&column)),
    }?;
    // Python also writes NaN and lone surrogates, which are no fault.
    let read = |json: &str| serde_json::from_str::<IgnoredAny>(json);
    let error = read(json).or_else(|_| read(&json::mend(json))).err()?;
    Some((FindingKind::BadJson, format!("is not valid JSON: {error}")))
}
