//! A home that gives every command something to do, and the commands.

use std::collections::BTreeSet;
use std::fs;

use rusqlite::Connection;
use secateur::{Compaction, Message};

use super::{SMALL_JOB, words};
use crate::support::Home;

pub(super) const UNDO: &str = "dedupe.undo";
pub(super) const COLD: &str = "state.db.cold";
pub(super) const PRUNE_ALL: &str = "--prune-tokens 1 --min-result-chars 200 --min-reclaim-tokens 1";

/// Commands whose output depends on the stored history alone.
pub(super) const READERS: [&str; 10] = [
    "--json sessions list --all",
    "sessions show open",
    "sessions show ended",
    "sessions show cold1",
    "context show open",
    "context show cold2",
    "--json sessions search --frozen --limit 999 result",
    "sessions export - --format openai",
    "sessions export -",
    "context recall open HANDLE",
];

/// Commands after which every text must still be there.
pub(super) const KEEPERS: [&str; 23] = [
    "sessions tidy --backup-to backups --freeze-after 0",
    "sessions pin ended",
    "sessions rename open Roses",
    "sessions set-journal-mode delete",
    "sessions stats",
    "sessions check",
    "sessions export out.html --format html",
    "sessions export out --format md",
    "sessions backup copy.db",
    "sessions repair",
    "sessions archive --source cli",
    "sessions optimize",
    "sessions optimize-storage",
    "sessions dedupe",
    "sessions dedupe --online --restamped --live-copies",
    "sessions undo dedupe.undo",
    "sessions freeze --all",
    "sessions freeze --all --online",
    "sessions thaw --all",
    "sessions import chat.jsonl",
    "context replay chat.jsonl --db state.db",
    "context prune ended --prune-tokens 1 --min-result-chars 200 --min-reclaim-tokens 1",
    "context restore open",
];

pub(super) const DELETERS: [&str; 3] =
    ["sessions delete ended", "sessions delete cold1", "sessions prune --source cli"];

/// A conversation in which each text occurs once, in no other session, and the last is long enough to be shared.
pub(super) fn conversation(name: &str, rounds: usize) -> Vec<Message> {
    let round = |number| {
        let (id, lines) = (format!("call_{number}"), if number + 1 == rounds { 300 } else { 20 });
        let call = Message::tool_call(&id, "terminal", r#"{"command": "make"}"#);
        [call, Message::tool_result(&id, format!("result {number} of {name}\n").repeat(lines))]
    };
    [Message::new("user", format!("build {name}"))].into_iter().chain((0..rounds).flat_map(round)).collect()
}

pub(super) fn add_copies(home: &Home, session: &str) {
    let mut store = home.store();
    for _ in 0..2 {
        store.archive_and_compact(session, &store.messages(session).unwrap(), &Compaction::default()).unwrap();
    }
}

/// Sessions `open`, with stubs, and `ended`, with copies; `cold1` and `cold2`, frozen; an undo file and a transcript.
pub(super) fn stocked() -> Home {
    let home = Home::new();
    home.write("config.yaml", "compression: {protect_first_n: 0, protect_last_n: 2}\nsessions: {auto_prune: false}\n");
    ["open", "ended", "cold1", "cold2"].iter().for_each(|id| home.add_session(id, &conversation(id, 6)));
    ["ended", "cold1", "cold2"].iter().for_each(|id| home.store().end_session(id, "done").unwrap());
    home.sql().execute("UPDATE sessions SET source = 'cli'", []).unwrap();
    home.json(&words("sessions freeze cold1 cold2"));
    add_copies(&home, "ended");
    let undo_file = home.json(&words("sessions dedupe"))["undo_file"].take();
    fs::rename(undo_file.as_str().unwrap(), home.path().join(UNDO)).unwrap();
    add_copies(&home, "ended");
    home.json(&words(&format!("context prune open {PRUNE_ALL}")));
    home.write("chat.jsonl", as_lines(&conversation("chat", 2)));
    home
}

pub(super) fn as_lines(messages: &[Message]) -> String {
    messages.iter().map(|message| message.to_json() + "\n").collect()
}

pub(super) fn first_handle(home: &Home, session: &str) -> String {
    home.store().messages(session).unwrap().iter().find_map(Message::handle).unwrap().to_string()
}

/// The rows that a plain scan reaches before any damage stops it, with each value spelled out.
pub(super) fn scan(home: &Home, query: &str) -> Vec<String> {
    let read = |sql: Connection| {
        let mut select = sql.prepare(query)?;
        let width = select.column_count();
        let spell = |value: rusqlite::types::ValueRef<'_>| {
            value.as_bytes().map_or_else(|_| format!("{value:?}"), |bytes| bytes.escape_ascii().to_string())
        };
        let rows =
            select.query_map([], |row| Ok(Vec::from_iter((0..width).map(|at| spell(row.get_ref_unwrap(at))))))?;
        Ok(rows.map_while(Result::ok).map(|cells| cells.join("|")).collect())
    };
    Connection::open(home.db()).and_then(read).unwrap_or_default()
}

/// What was said in the store's sessions. Stubs come and go.
pub(super) fn texts(home: &Home) -> BTreeSet<String> {
    let all = scan(home, "SELECT content FROM messages NOT INDEXED");
    all.into_iter().filter(|text| !text.contains("recall:")).collect()
}

/// Those of these texts that are neither in the store nor to be thawed from its cold file.
pub(super) fn lost(home: &Home, expected: &BTreeSet<String>) -> BTreeSet<String> {
    let missing = expected - &texts(home);
    let Some(cold) = fs::read(home.path().join(COLD)).ok().filter(|_| !missing.is_empty()) else { return missing };
    let thawed = super::copy_of(home);
    SMALL_JOB.run(&thawed, &words("sessions thaw --all"));
    let missing = &missing - &texts(&thawed);
    if missing.is_empty() {
        return missing;
    }
    // The store itself may be too damaged to thaw into.
    let anew = Home::new();
    drop(anew.store());
    anew.write(COLD, cold);
    SMALL_JOB.run(&anew, &words("sessions thaw --all"));
    &missing - &texts(&anew)
}
