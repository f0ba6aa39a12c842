//! Random histories, checked against a plain list of what each live message originally said.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use secateur::{Compaction, ErrorKind, Message, Policy, Search, Session, Transcript};
use serde_json::{Value, json};

use super::Scratch;
use crate::support::*;

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(31), failure_persistence: None, ..ProptestConfig::default() }
}

#[derive(Debug, Clone)]
enum Step {
    Round { shape: u8, reuses_id: bool, by_other: bool },
    Say,
    Prune { by_cost: bool },
    PruneWithoutIds,
    Restore { only: Option<usize> },
    Compact { keep: usize },
    Edit { at: usize },
    Pop,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        10 => (0..5u8, any::<bool>(), any::<bool>()).prop_map(|(shape, reuses_id, by_other)| Step::Round { shape, reuses_id, by_other }),
        2 => Just(Step::Say),
        4 => any::<bool>().prop_map(|by_cost| Step::Prune { by_cost }),
        1 => Just(Step::PruneWithoutIds),
        2 => prop::option::of(0..50usize).prop_map(|only| Step::Restore { only }),
        1 => (0..12usize).prop_map(|keep| Step::Compact { keep }),
        2 => (0..50usize).prop_map(|at| Step::Edit { at }),
        1 => Just(Step::Pop),
        1 => Just(Step::Restart),
    ]
}

/// With no trigger, mark or minimum to stop a second prune, only its having nothing to do can.
fn policy(by_cost: bool) -> Policy {
    let mut policy = eager();
    (policy.min_result_chars, policy.protect_last_n, policy.compaction_threshold) = (500, 2, Some(0));
    if by_cost {
        (policy.strategy, policy.prices) = (secateur::Strategy::Cost, secateur::CachePrices::new(1.0, 1.0));
    }
    policy
}

struct World {
    scratch: Scratch,
    session: Session,
    originals: Vec<Message>,
    /// What compactions have taken out of the transcript.
    archived: Vec<Message>,
}

impl World {
    fn run(&mut self, step: Step, word: &str) {
        match step {
            Step::Round { shape, reuses_id, by_other } => {
                let result: Value = match shape {
                    0 => word.into(),
                    1 => body("repeated", 300).into(),
                    2 => json!([{"type": "text", "text": word}, image()]),
                    3 => json!([{"type": "text", "text": body(word, 900)}]),
                    _ => (body("\0", 9000) + word).into(),
                };
                self.append(&round(if reuses_id { "call_0" } else { word }, result), by_other);
            }
            Step::Say => self.append(&[Message::new("user", word)], false),
            Step::Prune { by_cost } => self.prune(&policy(by_cost)),
            Step::PruneWithoutIds => {
                let mut held: Transcript = without_ids(&self.scratch.live()).into_iter().collect();
                self.scratch.other().prune(SESSION, &mut held, &policy(false), None).unwrap();
                assert_eq!(held.messages(), self.scratch.live());
            }
            Step::Restore { only } => self.restore(only),
            Step::Compact { keep } => self.compact(keep, word),
            Step::Edit { at } => self.edit(at, word),
            Step::Pop => {
                assert_eq!(self.scratch.other().pop(SESSION).unwrap().is_some(), self.originals.pop().is_some())
            }
            Step::Restart => self.scratch.store = self.scratch.other(),
        }
    }

    fn append(&mut self, messages: &[Message], by_other: bool) {
        match by_other {
            true => self.scratch.other().append_batch(SESSION, messages).unwrap(),
            false => self.session.append_batch(&mut self.scratch.store, messages).unwrap(),
        };
        self.originals.extend_from_slice(messages);
    }

    fn prune(&mut self, policy: &Policy) {
        let (rows, store) = (self.scratch.rows(), &mut self.scratch.store);
        let report = self.session.prune(store, policy, None).unwrap_or_else(|error| {
            assert_eq!(error.kind(), ErrorKind::Stale, "{error}");
            self.session.prune(store, policy, None).unwrap()
        });
        assert_eq!(self.session.prune(store, policy, None).unwrap().edits, 0, "a second prune changed something");
        assert_eq!(self.scratch.rows(), rows + report.edited.len());
        self.session.refresh(&self.scratch.store).unwrap();
        assert_eq!(self.session.messages(), self.scratch.live());
    }

    fn restore(&mut self, only: Option<usize>) {
        let handles: Vec<_> = self.scratch.live().iter().filter_map(Message::handle).collect();
        let only = only.and_then(|at| handles.get(at.checked_rem(handles.len())?).copied());
        assert_eq!(self.scratch.other().restore(SESSION, only).unwrap().missing, []);
        let remains = |handle| only.is_none_or(|only| only == handle);
        assert!(!self.scratch.live().iter().filter_map(Message::handle).any(remains));
    }

    fn compact(&mut self, keep: usize, word: &str) {
        let (summary, mut how) = (Message::new("user", word), Compaction::default());
        let cut = self.originals.len().saturating_sub(keep);
        (how.held, how.tail_count) = (self.scratch.live(), self.originals.len() - cut);
        let messages = [std::slice::from_ref(&summary), &how.held[cut..]].concat();
        self.scratch.other().archive_and_compact(SESSION, &messages, &how).unwrap();
        self.archived.extend(self.originals.splice(..cut, [summary]));
    }

    fn edit(&mut self, at: usize, word: &str) {
        let Some(at) = at.checked_rem(self.originals.len()) else { return };
        let (id, text) = (self.scratch.live()[at].id().unwrap(), body(word, 900));
        self.scratch.execute(&format!("UPDATE messages SET content = '{text}' WHERE id = {id}"));
        self.originals[at] = self.originals[at].clone().with("content", text);
    }

    /// Each live message is its original, in its place, or a stub of it.
    fn check_order(&self) {
        let live = self.scratch.live();
        assert_eq!(live.len(), self.originals.len());
        for (stored, original) in live.into_iter().zip(&self.originals) {
            match stored.handle() {
                Some(handle) => assert_eq!(handle, original.body_handle()),
                None => assert_eq!(stored.content(), original.content()),
            }
            assert_eq!(&stored.with("content", original.content().clone()), original);
        }
    }

    fn check_nothing_is_lost(&self) {
        for original in self.originals.iter().chain(&self.archived) {
            if original.role() == "tool" {
                let recalled = self.scratch.store.recall(SESSION, original.body_handle()).unwrap();
                let as_parts = serde_json::from_slice::<Value>(&recalled).ok();
                assert!(as_parts.as_ref() == Some(original.content()) || recalled == original.text().as_bytes());
            }
            if let Some(word) = original.text().split_whitespace().find(|word| word.starts_with("word")) {
                let mut search = Search::new(word);
                search.roles = vec![original.role().into()];
                let hits = self.scratch.store.search(&search).unwrap();
                assert!(!hits.is_empty(), "{word} is not found");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn no_text_is_lost_order_is_kept_and_a_second_prune_changes_nothing(steps in prop::collection::vec(step(), 10..50)) {
        let scratch = Scratch::with(&[]);
        let session = scratch.store.session(SESSION).unwrap();
        let mut world = World { scratch, session, originals: Vec::new(), archived: Vec::new() };
        for (number, step) in steps.into_iter().enumerate() {
            world.run(step, &format!("word{number:02}"));
            world.check_order();
        }
        world.check_nothing_is_lost();
        world.restore(None);
        prop_assert_eq!(world.scratch.live(), world.originals);
        world.scratch.assert_sound();
    }
}
