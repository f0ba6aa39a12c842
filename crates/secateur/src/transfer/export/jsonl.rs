//! Hermes's export: one session a line, with every row. And the live transcript in OpenAI's shape.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::Subject;
use crate::error::Result;
use crate::message::Handle;
use crate::store::cell::Cell;
use crate::store::rows::live_in_session;
use crate::transfer::shape::{self, EXTRAS_KEY, Extras};
use crate::transfer::tables::{DISPLAY_COLUMNS, MESSAGES, PROMPTS, Record, Table};

/// Keys of our own or of Hermes's making. A column that has such a name goes among the exact values.
const RESERVED: [&str; 6] = [EXTRAS_KEY, "messages", "timings", "last_active", "preview", "segments"];

/// The columns of `sessions` and `messages` in a new store.
static USUAL_COLUMNS: LazyLock<HashSet<(String, String)>> = LazyLock::new(|| {
    let read = || -> Result<_> {
        let conn = rusqlite::Connection::open_in_memory()?;
        conn.execute_batch(include_str!("../../store/sql/tables.sql"))?;
        let tables = [Table::read(&conn, "sessions", "")?, Table::read(&conn, "messages", "")?];
        Ok(tables
            .iter()
            .flat_map(|table| table.columns.iter().map(|it| (table.name.clone(), it.name.clone())))
            .collect())
    };
    read().unwrap_or_default()
});

/// Writes the session's line, and returns the number of its rows.
pub(super) fn write_session(subject: &Subject<'_>, out: &mut dyn Write) -> Result<u64> {
    let (shown, extras) = own_row(subject)?;
    out.write_all(b"{")?;
    shown.iter().try_for_each(|(name, plain)| write!(out, "{}: {plain}, ", json!(name)))?;
    let last_active = subject.store.entry(&subject.name())?.and_then(|entry| entry.last_active);
    write!(out, "\"last_active\": {}, \"{EXTRAS_KEY}\": {}, \"messages\": [", json!(last_active), json!(extras))?;
    let (messages, mut rows) = (&subject.tables[MESSAGES], 0);
    messages.each_row(subject.store, subject.id, |cells| {
        out.write_all(if rows == 0 { b"" } else { b", " })?;
        rows += 1;
        write_message(messages, &cells, out)?;
        subject.step()
    })?;
    out.write_all(b"]}\n")?;
    Ok(rows)
}

/// The plain values of the session's row, and all that an import needs beyond them.
fn own_row(subject: &Subject<'_>) -> Result<(Vec<(String, String)>, Extras)> {
    let mut extras = Extras { v: Some(shape::VERSION), orphan: subject.is_orphan, ..Extras::default() };
    let mut dependants = Vec::new();
    for table in &subject.tables[MESSAGES + 1..] {
        dependants.extend(table.rows(subject.store, subject.id)?.into_iter().map(|row| (table.name.as_str(), row)));
    }
    let (mut resolved, hash) = (subject.row.clone(), subject.row.get("system_prompt_hash"));
    if let Some((_, row)) = dependants.iter().find(|(table, row)| *table == PROMPTS && row.get("hash") == hash) {
        resolved.set("system_prompt", row.get("prompt").clone());
    }
    let plain = resolved.0.iter().filter(|(name, _)| !RESERVED.contains(&name.as_str()));
    let shown: Vec<_> = plain.map(|(name, cell)| (name.clone(), shape::plain(name, cell))).collect();

    let read_back = shown.iter().map(|(name, plain)| Ok((name.clone(), shape::from_plain(name, plain)?)));
    let mut read_back = Record(read_back.collect::<Result<_>>()?);
    let prompt = shape::split_off_prompt(&mut read_back);
    let exact = |(name, cell): &(String, Cell)| (name.clone(), shape::exact(cell));
    extras.exact = subject.row.0.iter().filter(|(name, cell)| read_back.get(name) != cell).map(exact).collect();
    for (table, row) in dependants.iter().filter(|(table, row)| *table != PROMPTS || Some(row) != prompt.as_ref()) {
        extras.tables.entry((*table).to_owned()).or_default().push(row.0.iter().map(exact).collect());
    }
    for table in &subject.tables[..=MESSAGES] {
        for column in table.columns.iter().filter(|it| !USUAL_COLUMNS.contains(&(table.name.clone(), it.name.clone())))
        {
            extras.columns.entry(table.name.clone()).or_default().push(column.clone());
        }
    }
    Ok((shown, extras))
}

fn write_message(messages: &Table, cells: &[Cell], out: &mut dyn Write) -> Result<()> {
    let (mut extras, mut separator) = (Extras::default(), "{");
    for (name, cell) in messages.columns.iter().map(|column| column.name.as_str()).zip(cells) {
        if DISPLAY_COLUMNS.contains(&name) || name == "_compressed_summary" && *cell == Cell::Integer(0) {
            continue;
        }
        let plain = shape::plain(name, cell);
        if name == EXTRAS_KEY || !shape::reads_back(name, cell, &plain) {
            extras.exact.insert(name.to_owned(), shape::exact(cell));
        }
        if name != EXTRAS_KEY {
            write!(out, "{}{}: {plain}", std::mem::replace(&mut separator, ", "), json!(name))?;
        }
    }
    if !extras.exact.is_empty() {
        write!(out, ", \"{EXTRAS_KEY}\": {}", json!(extras))?;
    }
    Ok(out.write_all(b"}")?)
}

/// Writes `{"messages": [...]}` with the live transcript and the originals of its stubs, and returns its length.
pub(super) fn write_openai(subject: &Subject<'_>, out: &mut dyn Write) -> Result<u64> {
    let (mut rows, mut outcome) = (0, out.write_all(b"{\"messages\":[").map_err(Into::into));
    let mut stubs = HashSet::new();
    subject.store.each_row(&live_in_session(), [subject.id], |stored| {
        if outcome.is_ok() {
            let message = stored.message();
            stubs.extend(message.handle().map(|handle| (message.tool_call_id().map(str::to_owned), handle)));
            let written = write!(out, "{}{}", if rows == 0 { "" } else { "," }, message.to_json());
            outcome = written.map_err(Into::into).and_then(|()| subject.step());
            rows += 1;
        }
    })?;
    outcome?;
    out.write_all(b"]")?;
    write_originals(subject, stubs, out)?;
    out.write_all(b"}\n")?;
    Ok(rows)
}

/// Adds the messages that these stubs replaced, by the id of the call and the handle. An original can be a stub too.
fn write_originals(
    subject: &Subject<'_>,
    mut stubs: HashSet<(Option<String>, Handle)>,
    out: &mut dyn Write,
) -> Result<()> {
    let mut originals = Vec::new();
    let results = "id IN (SELECT id FROM messages WHERE session_id = ?1) AND role = 'tool'";
    let mut seen = stubs.clone();
    while !stubs.is_empty() {
        let mut by_handle = HashMap::new();
        let handles: HashSet<_> = stubs.iter().map(|(_, handle)| *handle).collect();
        subject.store.each_row(results, [subject.id], |stored| {
            let handle = Handle::of(stored.row.get("content").bytes().unwrap_or_default());
            if handles.contains(&handle) {
                by_handle.entry(handle).or_insert_with(Vec::new).push(stored.message());
            }
        })?;
        let mut wanted = Vec::from_iter(std::mem::take(&mut stubs));
        wanted.sort();
        for (call_id, handle) in wanted {
            let candidates = by_handle.get(&handle).map_or(&[][..], Vec::as_slice);
            let own = candidates.iter().rfind(|message| message.tool_call_id() == call_id.as_deref());
            if let Some(original) = own.or(candidates.last()) {
                stubs.extend(original.handle().map(|deeper| (call_id, deeper)).filter(|it| seen.insert(it.clone())));
                originals.push(original.to_json());
            }
        }
    }
    if !originals.is_empty() {
        write!(out, ",\"{EXTRAS_KEY}\":{{\"v\":{},\"originals\":[{}]}}", shape::VERSION, originals.join(","))?;
    }
    Ok(())
}

/// One line for each thing that the user said, with the keys that Hermes gives it.
pub(super) fn write_prompts(subject: &Subject<'_>, out: &mut dyn Write) -> Result<u64> {
    let mut index = 0;
    subject.each_shown(true, |shown| {
        index += 1;
        let time = super::shown::instant(shown.entry.timestamp).map(|at| at.to_string());
        let mut record = json!({
            "session_id": subject.name(), "index": index, "created_at": time, "role": "user", "text": shown.entry.text,
            "message_id": shown.entry.message_id,
        });
        if let Some(event) = shown.message.get("platform_message_id") {
            record["event_id"] = Value::clone(event);
        }
        Ok(writeln!(out, "{record}")?)
    })
}
