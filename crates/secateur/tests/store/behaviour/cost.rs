//! The cost strategy, and the score by which it is judged.

use secateur::{CachePrices, Commit, Message, Policy, Skip, Strategy, Transcript, plan, read_transcript};

use super::Scratch;
use crate::support::*;

fn by_cost(prices: CachePrices) -> Policy {
    let mut policy = Policy::default();
    (policy.strategy, policy.prices) = (Strategy::Cost, prices);
    policy
}

/// Shows each request of a run as the provider would get it.
fn each_request(messages: &[Message], policy: &Policy, mut send: impl FnMut(&[Message])) {
    let mut transcript = Transcript::default();
    for message in messages {
        if message.role() == "assistant" {
            if transcript.messages().last().is_some_and(|last| last.role() == "tool") {
                transcript.apply(plan(&transcript, policy, Some(transcript.tokens())));
            }
            send(transcript.messages());
        }
        transcript.push(message.clone());
    }
}

/// Prices each request by comparing it with the one before.
fn bill(messages: &[Message], policy: &Policy) -> f64 {
    let (mut previous, mut total): (Vec<(Message, f64)>, f64) = (Vec::new(), 0.0);
    each_request(messages, policy, |request| {
        let cached = request.iter().zip(&previous).take_while(|(now, (then, _))| *now == then).count();
        previous.truncate(cached);
        previous.extend(request[cached..].iter().map(|message| (message.clone(), message.tokens() as f64)));
        let price = |at| if at < cached { policy.prices.read } else { policy.prices.write };
        total += previous.iter().enumerate().map(|(at, (_, tokens))| price(at) * tokens).sum::<f64>();
    });
    total
}

#[test]
fn the_reported_score_is_what_the_requests_cost_and_beats_the_recommended_trigger() {
    let (messages, policy) = (read_transcript(SAMPLE).unwrap(), by_cost(CachePrices::default()));
    let report = Scratch::with(&[]).store.replay(&messages, &policy, Commit::InPlace, &()).unwrap();
    let recomputed = bill(&messages, &policy);
    assert!((report.cache_priced_tokens as f64 - recomputed).abs() < 1.0, "{report:?} against {recomputed}");
    assert!(recomputed < bill(&messages, &Policy::default()));
}

#[test]
fn the_head_the_tail_and_unseen_results_are_never_touched() {
    for tail in [0, 1, 20] {
        let mut policy = by_cost(CachePrices::new(1.0, 1.0));
        policy.protect_last_n = tail;
        let mut last = Vec::new();
        each_request(&rounds(0..30, 2000), &policy, |request| {
            last = stub_positions(request);
            assert!(
                last.iter().all(|&at| at >= 3 && at + tail.max(2) < request.len()),
                "{last:?} with a tail of {tail}"
            );
        });
        assert_eq!(last.len(), 29 - 1 - tail.max(2) / 2, "with no cache to lose, all else goes");
    }
}

#[test]
fn a_small_saving_waits_until_it_has_cost_as_much_as_the_cache_it_would_forfeit() {
    let long_turns = |count| vec![Message::new("assistant", body("thinking", 100)); count];
    let reason = |turns| {
        let transcript = [chatter(), rounds(0..1, 2000), long_turns(turns)].concat().into_iter().collect();
        plan(&transcript, &by_cost(CachePrices::default()), None).skipped
    };
    assert_eq!([10, 25, 500].map(reason), [Some(Skip::NothingEligible), Some(Skip::NotWorthTheCache), None]);
}
