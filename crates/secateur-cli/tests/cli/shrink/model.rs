//! Random histories: a dedupe changes nothing that a reader sees, and an undo brings every row back.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use secateur::maintain::{DedupeOptions, dedupe, undo};
use secateur::{Compaction, Message, Policy, Search, Store};

use super::histories::{assert_sound, messages_table};
use crate::support::Home;

const WORDS: [&str; 4] = ["apple", "birch", "cedar", "daisy"];

fn act(store: &mut Store, rng: &mut Rng) {
    let (live, word) = (store.messages("s").unwrap(), rng.choice(WORDS).unwrap());
    let (mut how, mut eager) = (Compaction::default(), Policy::default());
    (eager.prune_tokens, eager.min_result_chars, eager.min_reclaim_tokens, eager.protect_last_n) = (1, 200, 0, 2);
    match rng.u8(..10) {
        0 => _ = store.append("s", &Message::new("user", word)).unwrap(),
        1..=3 => {
            let round = [
                Message::tool_call("call_0", "terminal", word),
                Message::tool_result("call_0", format!("{word} ").repeat(60)),
            ];
            store.append_batch("s", &round).unwrap();
        }
        4 => drop(store.session("s").unwrap().prune(store, &eager, None).unwrap()),
        5..=7 => {
            // Released Hermes's prune, which may shorten a result or a call's arguments.
            let edit = |message: Message| match (message.role(), rng.u8(..6)) {
                ("tool", 0) => message.with("content", "[terminal] (360 chars)"),
                ("assistant", 0) => {
                    message.with("tool_calls", Message::tool_call("call_0", "terminal", word).tool_calls())
                }
                _ => message,
            };
            store.archive_and_compact("s", &live.into_iter().map(edit).collect::<Vec<_>>(), &how).unwrap();
        }
        8 => {
            let tail = &live[rng.usize(..=live.len())..];
            how.tail_count = if rng.bool() { tail.len() } else { 0 };
            store
                .archive_and_compact("s", &[&[Message::new("user", "[CONTEXT COMPACTION]")], tail].concat(), &how)
                .unwrap();
        }
        _ => rng.choice(&live).into_iter().for_each(|from| _ = store.rewind("s", from.id().unwrap()).unwrap()),
    }
}

/// The replay, the display and what each word finds.
fn reading(home: &Home) -> (Vec<Message>, Vec<String>, Vec<BTreeSet<String>>) {
    let (store, sql) = (home.store(), home.sql());
    let mut visible = sql
        .prepare(
            "SELECT concat_ws('|', role, timestamp, iif(tool_calls IS NULL, content, '')), active,
                    concat_ws('|', role, timestamp, content, tool_calls)
             FROM messages WHERE (active OR compacted) AND display_metadata ->> 'model_only' IS NULL ORDER BY id",
        )
        .unwrap();
    let (mut places, mut lines) = (BTreeMap::new(), Vec::<(bool, String)>::new());
    for row in visible.query_map([], |row| <(String, bool, String)>::try_from(row)).unwrap() {
        let (identity, live, text) = row.unwrap();
        match *places.entry(identity).or_insert(lines.len()) {
            place if place == lines.len() => lines.push((live, text)),
            place if live >= lines[place].0 => lines[place] = (live, text),
            _ => {}
        }
    }
    let found = |word| {
        let mut search = Search::new(word);
        search.limit = 10_000;
        store.search(&search).unwrap().into_iter().map(|hit| format!("{} {:?}", hit.role, hit.timestamp)).collect()
    };
    (store.messages("s").unwrap(), lines.into_iter().map(|(_, text)| text).collect(), WORDS.map(found).into())
}

#[test]
fn replay_display_and_search_are_unchanged_also_after_a_further_rewind() {
    let mut removed = 0;
    for seed in 0..30 {
        let (mut rng, original, home) = (Rng::with_seed(seed), Home::new(), Home::new());
        original.add_session("s", &[Message::new("user", "start")]);
        let mut store = original.store();
        (0..30).for_each(|_| act(&mut store, &mut rng));
        drop(store);
        std::fs::copy(original.db(), home.db()).unwrap();

        let mut options = DedupeOptions::default();
        options.online = rng.bool();
        let report = dedupe(home.db(), &options, &()).unwrap();
        removed += report.rows_removed;
        assert_eq!(reading(&home), reading(&original), "seed {seed}");
        if let Some(from) = rng.choice(reading(&home).0) {
            [&home, &original].iter().for_each(|home| _ = home.store().rewind("s", from.id().unwrap()).unwrap());
            assert_eq!(reading(&home), reading(&original), "seed {seed}, rewound");
        }
        report.undo_file.iter().for_each(|file| drop(undo(home.db(), file, &()).unwrap()));
        assert!(messages_table(&home) == messages_table(&original), "seed {seed}");
        assert_sound(&home);
    }
    assert!(removed > 500, "{removed}");
}
