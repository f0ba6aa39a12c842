//! Converting column values to and from JSON. The *plain* form is that of Hermes's export, and can lose data. The
//! *exact* form is Secateur's lossless addition for the values where it would.
//!
//! See `docs/formats/export.md`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::limits::STORABLE_TIMES;
use crate::hermes::record::{ExtraColumn, Record};
use crate::hermes::session::prompt_row;
use crate::json;
use crate::message::content::MARKER;

/// The key under which an exported session or message has its [`Extras`].
pub(super) const EXTRAS_KEY: &str = "secateur";
/// The key in those extras that marks a session whose secrets are masked.
pub(super) const REDACTED_KEY: &str = "redacted";
pub(super) const VERSION: u32 = 1;

/// What Secateur's export adds to Hermes's format. Column values in it are encoded by [`exact`].
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Extras {
    /// The format version. Set for sessions, but not for messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) v: Option<u32>,
    /// The exact values of the columns whose plain form loses data.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub(super) exact: Map<String, Value>,
    /// The session's rows in other tables.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) tables: BTreeMap<String, Vec<Map<String, Value>>>,
    /// The columns of `sessions` and `messages` that a new store lacks.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) columns: BTreeMap<String, Vec<ExtraColumn>>,
    /// The messages had no session row.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) orphan: bool,
    /// Whether the message is a twin that current Hermes wrote.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) twin: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) redacted: bool,
}

impl Extras {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let version = serde_json::from_str::<Value>(text).ok().and_then(|extras| extras["v"].as_u64());
        if let Some(version) = version.filter(|&version| version > VERSION.into()) {
            let message = format!("the export has version {version}, and this Secateur reads version {VERSION}");
            return Err(Error::new(ErrorKind::Unsupported, message).with_hint("upgrade Secateur"));
        }
        serde_json::from_str(text)
            .map_err(|error| Error::invalid(format!("{EXTRAS_KEY:?} is malformed: {error}")).caused_by(error))
    }

    pub(super) fn apply(&self, row: &mut Record) -> Result<()> {
        self.exact.iter().try_for_each(|(name, value)| from_exact(name, value).map(|cell| row.set(name, cell)))
    }
}

/// A value's JSON as in Hermes's export. Values that Hermes's importer would reject are repaired or become null.
pub(super) fn plain(column: &str, cell: &Cell) -> String {
    let is_time = matches!(column, "timestamp" | "started_at");
    match cell {
        _ if is_time && !cell.number().is_some_and(|time| STORABLE_TIMES.contains(&time)) => "null".into(),
        Cell::Null => "null".into(),
        Cell::Integer(1) if column == "_compressed_summary" => "true".into(),
        Cell::Integer(number) => number.to_string(),
        Cell::Real(number) => json!(number).to_string(),
        Cell::Text(bytes) | Cell::Blob(bytes) => {
            let text = String::from_utf8_lossy(bytes);
            let inner = match column {
                "content" => text.strip_prefix(MARKER),
                "tool_calls" | "display_metadata" => Some(&*text),
                "model_config" if !text.trim_start().starts_with('{') || !is_json(&text) => return "null".into(),
                _ => None,
            };
            let inner = inner.map(json::mend).filter(|inner| is_json(inner));
            inner.map_or_else(|| serde_json::to_string(&text).unwrap_or_default(), |inner| json::respell(&inner))
        }
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The value that Hermes would store for this JSON.
pub(super) fn from_plain(column: &str, text: &str) -> Result<Cell> {
    if text.starts_with(['[', '{']) {
        return Ok([if column == "content" { MARKER } else { "" }, &json::respell(text)].concat().into());
    }
    Ok(match text {
        "NaN" => Cell::Null,
        "Infinity" => Cell::Real(f64::INFINITY),
        "-Infinity" => Cell::Real(f64::NEG_INFINITY),
        _ => match json::parse(text)
            .map_err(|error| Error::invalid(format!("{column:?} is malformed: {error}")).caused_by(error))?
        {
            Value::String(body) if column == "content" && body.starts_with(MARKER) => {
                [MARKER, &json::respell(text)].concat().into()
            }
            value => scalar(value).unwrap_or_default(),
        },
    })
}

fn scalar(value: Value) -> Option<Cell> {
    match value {
        Value::Null => Some(Cell::Null),
        Value::Bool(flag) => Some(Cell::Integer(flag.into())),
        Value::Number(number) => number.as_i64().map(Cell::Integer).or(number.as_f64().map(Cell::Real)),
        Value::String(text) => Some(text.into()),
        Value::Array(_) | Value::Object(_) => None,
    }
}

/// Whether the value survives a round trip through [`plain`] and [`from_plain`].
pub(super) fn reads_back(column: &str, cell: &Cell, plain: &str) -> bool {
    match cell {
        Cell::Text(bytes) if column == "content" && !bytes.starts_with(MARKER.as_bytes()) => {
            str::from_utf8(bytes).is_ok()
        }
        _ => from_plain(column, plain).is_ok_and(|back| back == *cell),
    }
}

/// Encodes any value losslessly, keeping its SQLite type and every byte.
pub(super) fn exact(cell: &Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Integer(number) => json!(number),
        Cell::Real(number) if number.is_finite() => json!(number),
        Cell::Real(number) => json!({"real": number.to_string()}),
        Cell::Text(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| json!({"text_base64": BASE64.encode(bytes)}), Value::from)
        }
        Cell::Blob(bytes) => json!({"blob_base64": BASE64.encode(bytes)}),
    }
}

pub(super) fn from_exact(column: &str, value: &Value) -> Result<Cell> {
    let bytes = |key: &str| BASE64.decode(value.get(key)?.as_str()?).ok();
    let tagged = (bytes("text_base64").map(Cell::Text).or_else(|| bytes("blob_base64").map(Cell::Blob)))
        .or_else(|| value.get("real")?.as_str()?.parse().ok().map(Cell::Real));
    tagged
        .or_else(|| scalar(value.clone()))
        .ok_or_else(|| Error::invalid(format!("the exact value of {column:?} is malformed")))
}

/// Moves the system prompt out of an exported session row, and returns the row for the prompts table. Does nothing if
/// the session has no prompt hash, which means that its store kept the prompt in the session row.
pub(super) fn split_off_prompt(session: &mut Record) -> Option<Record> {
    session.get("system_prompt").bytes().filter(|_| !session.get("system_prompt_hash").is_null())?;
    let row = prompt_row(session.take("system_prompt"));
    session.set("system_prompt_hash", row.get("hash").clone());
    Some(row)
}

/// Makes Python's JSON acceptable to `serde_json`, without changing any offsets.
pub(super) fn parseable(text: &str) -> Cow<'_, str> {
    if is_json(text) { text.into() } else { json::mend(text) }
}
