//! The JSONL exports: Hermes's format (one session a line, with every row), OpenAI messages, and user prompts only.

use std::collections::BTreeSet;
use std::io::Write;

use serde_json::json;

use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, Select};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::columns::{DISPLAY_COLUMNS, HermesRelease};
use crate::hermes::record::{PROMPTS, Record};
use crate::hermes::standing::Standings;
use crate::message::{Handle, MessageId};
use crate::transfer::export::plan::name_of;
use crate::transfer::export::subject::Subject;
use crate::transfer::values::{self, EXTRAS_KEY, Extras, REDACTED_KEY};

/// Keys that the export itself uses. A column with one of these names is written in `Extras::exact` instead.
const RESERVED: [&str; 6] = [EXTRAS_KEY, "messages", "timings", "last_active", "preview", "segments"];

/// Writes the session's line, and returns the number of its rows.
pub(super) fn write_session(subject: &Subject<'_>, out: &mut dyn Write) -> Result<u64> {
    let (shown, extras) = own_row(subject)?;
    out.write_all(b"{")?;
    shown.iter().try_for_each(|(name, plain)| write!(out, "{}: {plain}, ", json!(name)))?;
    let last_active = subject.reader.entry(&subject.name())?.and_then(|entry| entry.last_active);
    write!(out, "\"last_active\": {}, \"{EXTRAS_KEY}\": {}, \"messages\": [", json!(last_active), json!(extras))?;
    let mut rows = 0;
    let twins = hermess_twins(subject)?;
    let mut write_row = |row: Record| {
        let is_twin = row.get("id").as_ref().integer().is_some_and(|id| twins.contains(&id));
        out.write_all(if rows == 0 { b"" } else { b", " })?;
        rows += 1;
        write_message(&subject.masks.row(row), is_twin, out)?;
        subject.step()
    };
    let mut last_id = MessageId(0);
    subject.reader.rows(&subject.rows(), Select::All, &mut |row| {
        last_id = row.message_id();
        write_row(row.to_record()).and(MORE)
    })?;
    for (offset, twin) in (1..).zip(&subject.inherited) {
        let id = ("id".to_owned(), Cell::Integer(last_id.0.saturating_add(offset)));
        write_row(Record([id].into_iter().chain(twin.0.iter().cloned()).collect()))?;
    }
    out.write_all(b"]}\n")?;
    Ok(rows)
}

/// The session row's values as Hermes exports them, and the extras that an import needs to restore the row exactly.
fn own_row(subject: &Subject<'_>) -> Result<(Vec<(String, String)>, Extras)> {
    let mut extras = Extras {
        v: Some(values::VERSION),
        orphan: subject.is_orphan,
        redacted: subject.masks.is_redacting(),
        ..Extras::default()
    };
    let session = &subject.session;
    let mut resolved = session.row.clone();
    if !session.system_prompt().is_null() {
        resolved.set("system_prompt", session.system_prompt().clone());
    }
    let plain = resolved.0.iter().filter(|(name, _)| !RESERVED.contains(&name.as_str()));
    let shown: Vec<_> = plain.map(|(name, cell)| (name.clone(), values::plain(name, cell))).collect();

    let read_back = shown.iter().map(|(name, plain)| Ok((name.clone(), values::from_plain(name, plain)?)));
    let mut read_back = Record(read_back.collect::<Result<_>>()?);
    let prompt = values::split_off_prompt(&mut read_back);
    let exact = |(name, cell): &(String, Cell)| (name.clone(), values::exact(cell));
    extras.exact = session.row.0.iter().filter(|(name, cell)| read_back.get(name) != cell).map(exact).collect();
    for (table, row) in
        session.dependants.iter().filter(|(table, row)| *table != PROMPTS || Some(row) != prompt.as_ref())
    {
        extras.tables.entry(table.clone()).or_default().push(row.0.iter().map(exact).collect());
    }
    extras.columns.clone_from(&session.extra_columns);
    Ok((shown, extras))
}

/// The ids of the twins that current Hermes has written. Only a display column, which is not exported, marks them.
fn hermess_twins(subject: &Subject<'_>) -> Result<BTreeSet<i64>> {
    if subject.reader.release()? != HermesRelease::Current {
        return Ok(BTreeSet::new());
    }
    let rows = subject.reader.versions(&subject.rows())?;
    let standings = Standings::of(&rows);
    Ok(rows.iter().filter(|row| standings.is_twin(row) && !row.is_model_only).map(|row| row.id).collect())
}

fn write_message(row: &Record, twin: bool, out: &mut dyn Write) -> Result<()> {
    let mut extras = Extras { twin, ..Extras::default() };
    let mut separator = "{";
    for (name, cell) in row.0.iter().map(|(name, cell)| (name.as_str(), cell)) {
        if DISPLAY_COLUMNS.contains(&name) || name == "_compressed_summary" && *cell == Cell::Integer(0) {
            continue;
        }
        let plain = values::plain(name, cell);
        if name == EXTRAS_KEY || !values::reads_back(name, cell, &plain) {
            extras.exact.insert(name.to_owned(), values::exact(cell));
        }
        if name != EXTRAS_KEY {
            write!(out, "{}{}: {plain}", std::mem::replace(&mut separator, ", "), json!(name))?;
        }
    }
    if twin || !extras.exact.is_empty() {
        write!(out, ", \"{EXTRAS_KEY}\": {}", json!(extras))?;
    }
    Ok(out.write_all(b"}")?)
}

/// Writes `{"messages": [...]}` with the live transcript and the originals of its stubs, and returns its length.
pub(super) fn write_openai(subject: &Subject<'_>, out: &mut dyn Write) -> Result<u64> {
    out.write_all(b"{\"messages\":[")?;
    let mut rows = 0;
    let mut stubs = BTreeSet::new();
    subject.reader.each_row(&subject.rows().live(), |stored| {
        let message = stored.message();
        stubs.extend(message.handle().map(|handle| (message.tool_call_id().map(str::to_owned), handle)));
        write!(out, "{}{}", if rows == 0 { "" } else { "," }, subject.masks.text(message.to_json()))?;
        rows += 1;
        subject.step().and(MORE)
    })?;
    out.write_all(b"]")?;
    write_originals(subject, stubs, out)?;
    out.write_all(b"}\n")?;
    Ok(rows)
}

/// Writes the originals of these stubs, each given as `(call id, handle)`. If an original is itself a stub, its
/// original is written too.
fn write_originals(
    subject: &Subject<'_>,
    mut stubs: BTreeSet<(Option<String>, Handle)>,
    out: &mut dyn Write,
) -> Result<()> {
    let results = (!stubs.is_empty()).then(|| subject.results()).transpose()?;
    let mut originals = Vec::new();
    let mut seen = stubs.clone();
    while let Some(results) = results.as_ref().filter(|_| !stubs.is_empty()) {
        for (call_id, handle) in std::mem::take(&mut stubs) {
            if let Some(original) = results.original(handle, call_id.as_deref())? {
                stubs.extend(original.handle().map(|deeper| (call_id, deeper)).filter(|it| seen.insert(it.clone())));
                originals.push(subject.masks.text(original.to_json()));
            }
        }
    }
    let mark = if subject.masks.is_redacting() { format!("\"{REDACTED_KEY}\":true,") } else { String::new() };
    if !originals.is_empty() || !mark.is_empty() {
        write!(out, ",\"{EXTRAS_KEY}\":{{\"v\":{},{mark}\"originals\":[{}]}}", values::VERSION, originals.join(","))?;
    }
    Ok(())
}

/// Writes one line for each user message, with the same keys as Hermes's export.
pub(super) fn write_prompts(subject: &Subject<'_>, out: &mut dyn Write) -> Result<u64> {
    let mut index = 0;
    subject.each_shown(true, |shown| {
        index += 1;
        let time = super::shown::instant(shown.entry.timestamp).map(|at| at.to_string());
        let mut record = json!({
            "session_id": name_of(subject.session.row.get("id")), "index": index, "created_at": time, "role": "user", "text": shown.entry.text,
            "message_id": shown.entry.message_id,
        });
        if let Some(event) = &shown.event_id {
            record["event_id"] = event.clone();
        }
        if subject.masks.is_redacting() {
            record[REDACTED_KEY] = true.into();
        }
        Ok(writeln!(out, "{record}")?)
    })
}
