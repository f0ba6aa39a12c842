//! One session of 20,000 messages with a fit before each request: what its rows are, and what a fit costs early and
//! late.
//!
//! `SECATEUR_BENCH_STORE` names a store to copy and work in, such as one that Hermes created.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

use secateur::{Fit, NewSession, Store, read_transcript};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/coding-session.jsonl.gz");
const MESSAGES: usize = 20_000;
const COMPARED: usize = 10;

fn median(times: &[Duration]) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted[sorted.len() / 2]
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    if let Some(template) = std::env::var_os("SECATEUR_BENCH_STORE") {
        std::fs::copy(template, &path).unwrap();
    }
    let mut store = Store::open_or_create(&path).unwrap();
    let id = store.create_session(&NewSession::default()).unwrap();
    let mut session = store.session(&id).unwrap();
    let (mut idle, mut compactions, mut edits) = (Vec::new(), Vec::new(), 0);
    let fit = Fit::new(48_000);
    for message in read_transcript(SAMPLE).unwrap().iter().cycle().take(MESSAGES) {
        if message.role() == "assistant" {
            let started = Instant::now();
            let report = session.fit(&mut store, &fit).unwrap();
            edits += report.edits as usize;
            match (report.compacted, report.edits) {
                (true, _) => compactions.push(started.elapsed()),
                (false, 0) => idle.push(started.elapsed()),
                (false, _) => {}
            }
        }
        session.append(&mut store, message).unwrap();
    }
    let count = "SELECT count(*) FROM messages WHERE session_id = ?1";
    let rows: usize = rusqlite::Connection::open(&path).unwrap().query_row(count, [&id], |row| row.get(0)).unwrap();
    let copies = rows - MESSAGES - compactions.len() - edits;
    println!("{rows} rows: {MESSAGES} messages, {} summaries, {edits} twins, {copies} copies", compactions.len());
    let early = median(&compactions[..COMPARED]);
    let late = median(&compactions[compactions.len() - COMPARED..]);
    println!("compaction: {early:.1?} early, {late:.1?} late, ratio {:.2}", late.div_duration_f64(early));
    println!("fit with nothing to do: {:.1?}", median(&idle));
}
