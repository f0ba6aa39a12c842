//! The planner and the commit at two session lengths. Neither should cost more in the longer one.
//!
//! `SECATEUR_BENCH_STORE` names a store to copy and work in, such as one that Hermes created.
#![allow(clippy::unwrap_used)]

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use secateur::{Message, NewSession, Policy, Store, Strategy, Transcript, plan, read_transcript};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/coding-session.jsonl.gz");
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

fn planner(criterion: &mut Criterion) {
    for (name, strategy) in [("threshold", Strategy::Threshold), ("cost", Strategy::Cost)] {
        let (mut group, policy) = (criterion.benchmark_group(format!("plan by {name}")), eager(strategy));
        for length in LENGTHS {
            let mut transcript = Transcript::default();
            for message in session(length) {
                transcript.push(message);
                transcript.apply(plan(&transcript, &policy, Some(1)));
            }
            let mut measure = |case: &str, transcript: &Transcript, edits: bool| {
                assert_eq!(plan(transcript, &policy, Some(1)).skipped.is_none(), edits, "{case}");
                group.bench_function(BenchmarkId::new(case, length), |bencher| {
                    bencher.iter(|| plan(black_box(transcript), &policy, Some(1)));
                });
            };
            measure("nothing to do", &transcript, false);
            bulky_round(0).into_iter().for_each(|message| transcript.push(message));
            measure("one new result", &transcript, true);
        }
    }
}

fn commit(criterion: &mut Criterion) {
    let (mut group, policy) = (criterion.benchmark_group("commit"), eager(Strategy::Threshold));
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
        let mut one_commit = || {
            rounds += 1;
            open.append_batch(&mut store, &bulky_round(rounds)).unwrap();
            let started = Instant::now();
            assert!(open.prune(&mut store, &policy, None).unwrap().edits > 0);
            started.elapsed()
        };
        group.bench_function(BenchmarkId::new("one result", length), |bencher| {
            bencher.iter_custom(|times| (0..times).map(|_| one_commit()).sum());
        });
    }
}

criterion_group! {
    name = benches;
    // Each commit adds a round to its session, so a long run would blur the two lengths.
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(400));
    targets = planner, commit
}
criterion_main!(benches);
