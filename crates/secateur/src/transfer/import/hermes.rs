//! Importing a session from a JSONL export of Hermes or Secateur.

use super::source::{Json, Object};
use super::{Incoming, LeftOut, redacted};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::columns::DISPLAY_COLUMNS;
use crate::hermes::limits::MAX_TITLE_CHARS;
use crate::hermes::record::{PROMPTS, Record, SessionRecord};
use crate::json;
use crate::message::{MAX_DEPTH, content, too_deep};
use crate::transfer::values::{self, EXTRAS_KEY, Extras};

/// Keys of an exported session that are not columns of its row.
const DERIVED: [&str; 5] = ["messages", "timings", "last_active", "preview", "lineage_session_ids"];

pub(super) fn is_session(object: &Object<'_>) -> bool {
    object.has("id") && (object.has("started_at") || object.has("source"))
}

pub(super) fn read<'a>(value: Json<'a>, object: &Object<'a>, left_out: &mut LeftOut) -> Result<Incoming<'a>> {
    let (mut incoming, messages) = own_row(object).map_err(|error| value.locate(error))?;
    // Secateur's own exports skip the limits, so that whatever a store held can be imported again.
    if !object.has(EXTRAS_KEY) {
        require_within_limits(object, &messages).map_err(|error| value.locate(error))?;
    }
    count_changed_values(object, left_out);
    for (at, message) in messages.iter().enumerate().filter_map(|(at, it)| Some((at, it.object()?))) {
        count_changed_values(&message, left_out);
        if message.get(EXTRAS_KEY).is_some_and(|extras| Extras::parse(extras.text).is_ok_and(|it| it.twin)) {
            incoming.twins.insert(at);
        }
    }
    incoming.is_redacted = redacted::is_marked(object);
    incoming.count = messages.len();
    incoming.row = Box::new(move |at, _| {
        message(messages[at]).map_err(|error| messages[at].locate(error.at(format_args!("message {}", at + 1))))
    });
    Ok(incoming)
}

fn require_within_limits(session: &Object<'_>, messages: &[Json<'_>]) -> Result<()> {
    if session.text("title").is_some_and(|title| title.chars().count() > MAX_TITLE_CHARS) {
        let message = format!("the title is longer than {MAX_TITLE_CHARS} characters");
        return Err(Error::new(ErrorKind::LimitExceeded, message).with_hint("shorten it, and import the file again"));
    }
    match messages.iter().position(|message| json::text_depth(message.text) > 1 + MAX_DEPTH) {
        Some(at) => Err(too_deep().at(format_args!("message {}", at + 1))),
        None => Ok(()),
    }
}

/// Counts the numbers and strings that a column cannot hold as they are. Lists and objects are stored as text.
fn count_changed_values(row: &Object<'_>, left_out: &mut LeftOut) {
    for (key, value) in
        row.0.iter().filter(|(key, value)| !value.text.starts_with(['[', '{']) && !DERIVED.contains(&key.as_str()))
    {
        let is_beyond_sqlite = value.text.parse::<u64>().is_ok_and(|number| i64::try_from(number).is_err());
        if json::has_lone_surrogate(value.text) {
            left_out.add_lone_surrogates(key);
        } else if key != "content"
            && (is_beyond_sqlite || !value.text.ends_with("Infinity") && !json::rounded_numbers(value.text).is_empty())
        {
            left_out.add(format!("digits of {key:?} beyond what its column holds"));
        }
    }
}

fn own_row<'a>(object: &Object<'a>) -> Result<(Incoming<'a>, Vec<Json<'a>>)> {
    let (mut session, extras) = columns(object, &DERIVED)?;
    let messages = object.get("messages").and_then(Json::items);
    let messages = messages.ok_or_else(|| Error::invalid("the session has no list of \"messages\""))?;
    let mut dependants = Vec::from_iter(values::split_off_prompt(&mut session).map(|row| (PROMPTS.to_owned(), row)));
    extras.apply(&mut session)?;
    if !matches!(session.get("id"), Cell::Text(id) if !id.is_empty()) {
        return Err(Error::invalid("the session's \"id\" must be text, and not empty"));
    }
    for (table, rows) in &extras.tables {
        for row in rows {
            let cells = row.iter().map(|(name, value)| Ok((name.clone(), values::from_exact(name, value)?)));
            dependants.push((table.clone(), Record(cells.collect::<Result<_>>()?)));
        }
    }
    let has_counters = extras.v.is_some() && !extras.orphan;
    let session = SessionRecord { row: session, dependants, extra_columns: extras.columns };
    Ok((Incoming { session, has_counters, ..Incoming::of(Record::default()) }, messages))
}

fn message(value: Json<'_>) -> Result<Record> {
    let object = value.object().ok_or_else(|| Error::invalid("a message must be a JSON object"))?;
    let (mut row, extras) = columns(&object, &["id", "session_id", DISPLAY_COLUMNS[0], DISPLAY_COLUMNS[1]])?;
    if !extras.exact.contains_key("role") && !object.get("role").is_some_and(|role| role.text.starts_with('"')) {
        return Err(Error::invalid("the message has no \"role\""));
    }
    if let Some(time) = object.text("timestamp") {
        let error = || {
            Error::invalid(format!("the timestamp {time:?} is neither Unix seconds nor an ISO 8601 time with a zone"))
        };
        row.set("timestamp", Cell::Real(super::chat::seconds(&time).ok_or_else(error)?));
    }
    if let Some(body) = object.get("content").filter(|body| !body.is_null() && !body.is_string()) {
        row.set("content", [content::MARKER, &json::respell(body.text)].concat());
    }
    extras.apply(&mut row)?;
    row.take("id");
    Ok(row)
}

fn columns(object: &Object<'_>, skipped: &[&str]) -> Result<(Record, Extras)> {
    let extras = object.get(EXTRAS_KEY).map(|extras| Extras::parse(extras.text)).transpose()?;
    let kept = object.0.iter().filter(|(name, _)| name != EXTRAS_KEY && !skipped.contains(&name.as_str()));
    let cells = kept.map(|(name, value)| Ok((name.clone(), values::from_plain(name, value.text)?)));
    Ok((Record(cells.collect::<Result<_>>()?), extras.unwrap_or_default()))
}
