//! Random lives of a whole store, in which no order of commands may lose a value or bring back a deleted one.
//!
//! `SECATEUR_MODEL_STEPS` is the number of steps, and `SECATEUR_MODEL_SEED` the seed of the first life. A failure is
//! shrunk to the steps that it needs. With `SECATEUR_MODEL_FAULTS=N`, the test goes on until N lives have failed.
#![allow(clippy::unwrap_used)]

mod editing;
mod life;
mod moving;
mod place;
mod snapshot;

use std::collections::BTreeMap;

use fastrand::Rng;

use life::{Action, Life, Outcome};

const STEPS_PER_LIFE: usize = 40;
const LIVES_AT_ONCE: usize = 5;

/// Each action, with how often it is drawn.
const ACTIONS: [(&str, Action, usize); 15] = [
    ("create", Life::create, 3),
    ("branch", Life::branch, 5),
    ("fork", Life::fork, 2),
    ("append", Life::append, 4),
    ("prune", Life::prune, 5),
    ("rewrite", Life::rewrite, 3),
    ("restore", Life::restore, 3),
    ("compact", Life::compact, 4),
    ("fit", Life::fit, 6),
    ("undo a fit", Life::undo_fit, 2),
    ("rewind", Life::rewind, 2),
    ("export one", Life::export_one, 2),
    ("export all", Life::export_all, 1),
    ("delete", Life::delete, 3),
    ("reuse an id", Life::reuse_id, 3),
];
const ACTIONS_ON_A_FILE: [(&str, Action, usize); 12] = [
    ("edit in place", Life::edit_in_place, 2),
    ("dedupe", Life::dedupe, 2),
    ("undo", Life::undo, 2),
    ("freeze", Life::freeze, 6),
    ("thaw", Life::thaw, 3),
    ("back up", Life::back_up, 2),
    ("put back both files", Life::put_back_both_files, 1),
    ("put back the store alone", Life::put_back_store_alone, 2),
    ("optimize", Life::optimize, 1),
    ("tidy", Life::tidy, 2),
    ("restore a backup", Life::restore_backup, 1),
    ("damage and recover", Life::damage_and_recover, 2),
];

fn actions() -> Vec<(&'static str, Action, usize)> {
    [&ACTIONS[..], if place::server().is_some() { &[] } else { &ACTIONS_ON_A_FILE }].concat()
}

/// A step has its own seed, so that it does much the same when others are left out.
#[derive(Clone, Copy)]
struct Step {
    name: &'static str,
    action: Action,
    seed: u64,
}

struct Fault {
    step: usize,
    cause: String,
    story: Vec<String>,
}

fn steps_of(seed: u64) -> Vec<Step> {
    let mut random = Rng::with_seed(seed);
    let weighted = Vec::from_iter(actions().into_iter().flat_map(|action| std::iter::repeat_n(action, action.2)));
    let draw = |at| {
        let (name, action, _) = if at == 0 { ACTIONS[0] } else { weighted[random.usize(..weighted.len())] };
        Step { name, action, seed: random.u64(..) }
    };
    (0..STEPS_PER_LIFE).map(draw).collect()
}

/// Returns the names of the steps that found something to do.
fn live(steps: &[Step]) -> Result<Vec<&'static str>, Fault> {
    let mut life = Life::new();
    let mut done = Vec::new();
    let mut story = Vec::new();
    for (at, step) in steps.iter().enumerate() {
        let outcome: Outcome = life.take_step(step.action, step.seed);
        story.push(format!("{} {}", step.name, life.details.join(" ")));
        match outcome {
            Ok(true) => done.push(step.name),
            Ok(false) => {}
            Err(cause) => return Err(Fault { step: at + 1, cause: cause.to_string(), story }),
        }
    }
    Ok(done)
}

/// Leaves out every step without which the same action still fails.
fn shrink(mut steps: Vec<Step>, mut fault: Fault) -> Fault {
    steps.truncate(fault.step);
    for at in (0..steps.len() - 1).rev() {
        let fewer = [&steps[..at], &steps[at + 1..]].concat();
        if let Err(smaller) = live(&fewer)
            && smaller.step == fewer.len()
        {
            steps = fewer;
            fault = smaller;
        }
    }
    fault
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(format!("SECATEUR_MODEL_{name}")).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn no_order_of_commands_loses_a_value_or_brings_back_a_deleted_one() {
    let lives = setting("STEPS", 1200).div_ceil(STEPS_PER_LIFE);
    let mut counts = BTreeMap::from_iter(actions().into_iter().map(|(name, ..)| (name, 0)));
    let mut faults = 0;
    let seeds = Vec::from_iter((setting("SEED", 1) as u64..).take(lives));
    let side_by_side = |seeds: &[u64]| {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(seeds.iter().map(|&seed| scope.spawn(move || (seed, live(&steps_of(seed))))));
            Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
        })
    };
    for (seed, outcome) in seeds.chunks(LIVES_AT_ONCE).flat_map(side_by_side) {
        match outcome {
            Ok(done) => done.into_iter().for_each(|name| *counts.entry(name).or_default() += 1),
            Err(fault) => {
                let step = fault.step;
                let Fault { cause, story, .. } = shrink(steps_of(seed), fault);
                println!("seed {seed}, step {step}: {cause}\n    {}", story.join("\n    "));
                faults += 1;
                assert!(faults < setting("FAULTS", 1), "a life failed");
            }
        }
    }
    println!("{counts:?}");
    assert_eq!(faults, 0, "lives failed");
    assert!(lives < 30 || counts.values().all(|&count| count > 0), "an action never found anything to do");
}
