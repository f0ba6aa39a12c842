//! The planner and the commit at two session lengths. Neither should cost more in the longer one.
//!
//! `SECATEUR_BENCH_STORE` names a store to copy and work in, such as one that Hermes created.
#![allow(clippy::unwrap_used)]

use std::hint::black_box;
use std::time::{Duration, Instant};

use secateur::{Message, NewSession, Policy, Store, Strategy, Transcript, plan, read_transcript};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/coding-session.jsonl.gz");
/// Each commit adds a round to its session, so many more would blur the two lengths.
const SAMPLES: usize = 51;
const PLANS_PER_SAMPLE: u32 = 100;
const LENGTHS: [usize; 2] = [2_000, 20_000];

/// The sample session, over and over.
fn session(length: usize) -> Vec<Message> {
    read_transcript(SAMPLE).unwrap().into_iter().cycle().take(length).collect()
}

/// A call with a result of about 20,000 characters, and the turn that follows it.
fn bulky_round(number: u64) -> [Message; 3] {
    let log: String =
        (0..500).map(|line| format!("round {number}: compiled unit_{line} in {} ms\n", line % 97)).collect();
    let call = format!("call_{number}");
    let turn = Message::new("assistant", "Done.");
    [Message::tool_call(&call, "terminal", r#"{"command": "make"}"#), Message::tool_result(&call, log), turn]
}

/// Prunes whenever anything can be pruned.
fn eager(strategy: Strategy) -> Policy {
    let mut policy = Policy::default();
    (policy.strategy, policy.prune_tokens, policy.min_reclaim_tokens, policy.protect_last_n) = (strategy, 1, 0, 1);
    policy.compaction_threshold = Some(0);
    policy
}

/// Prints the median of the times that `run` returns.
fn report(work: &str, length: usize, run: impl FnMut() -> Duration) {
    let mut times = Vec::from_iter(std::iter::repeat_with(run).take(SAMPLES));
    times.sort();
    println!("{work}, at {length} messages: {:.2?}", times[SAMPLES / 2]);
}

fn planner() {
    for (name, strategy) in [("threshold", Strategy::Threshold), ("cost", Strategy::Cost)] {
        let policy = eager(strategy);
        for length in LENGTHS {
            let mut transcript = Transcript::default();
            for message in session(length) {
                transcript.push(message);
                transcript.apply(plan(&transcript, &policy, Some(1)));
            }
            let measure = |case: &str, transcript: &Transcript, edits: bool| {
                assert_eq!(plan(transcript, &policy, Some(1)).skipped.is_none(), edits, "{case}");
                report(&format!("plan by {name}, {case}"), length, || {
                    let started = Instant::now();
                    (0..PLANS_PER_SAMPLE).for_each(|_| _ = black_box(plan(black_box(transcript), &policy, Some(1))));
                    started.elapsed() / PLANS_PER_SAMPLE
                });
            };
            measure("nothing to do", &transcript, false);
            bulky_round(0).into_iter().for_each(|message| transcript.push(message));
            measure("one new result", &transcript, true);
        }
    }
}

fn commit() {
    let policy = eager(Strategy::Threshold);
    for length in LENGTHS {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        if let Some(template) = std::env::var_os("SECATEUR_BENCH_STORE") {
            std::fs::copy(template, &path).unwrap();
        }
        let mut store = Store::open_or_create(path).unwrap();
        let id = store.create_session(&NewSession::default()).unwrap();
        let mut open = store.session(&id).unwrap();
        open.append_batch(&mut store, &session(length)).unwrap();
        open.prune(&mut store, &policy, None).unwrap();

        let mut rounds = 0;
        report("commit of one result", length, || {
            rounds += 1;
            open.append_batch(&mut store, &bulky_round(rounds)).unwrap();
            let started = Instant::now();
            assert!(open.prune(&mut store, &policy, None).unwrap().edits > 0);
            started.elapsed()
        });
    }
}

fn main() {
    planner();
    commit();
}
