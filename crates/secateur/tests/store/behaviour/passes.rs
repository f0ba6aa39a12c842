//! The planner: its gates, and which results it chooses.

use secateur::{Message, Policy, Skip, Transcript, plan};
use serde_json::json;

use super::Scratch;
use crate::support::*;

fn with(change: impl FnOnce(&mut Policy)) -> Policy {
    let mut policy = eager();
    change(&mut policy);
    policy
}

fn then_chatter(messages: impl IntoIterator<Item = Message>) -> Vec<Message> {
    messages.into_iter().chain(chatter()).collect()
}

#[test]
fn each_gate_gives_its_reason() {
    let transcript: Transcript = history().into_iter().collect();
    let cases = [
        (with(|policy| policy.prune_tokens = 0), None, Some(Skip::Off)),
        (with(|policy| policy.prune_tokens = 500), Some(499), Some(Skip::BelowTrigger)),
        (with(|policy| policy.prune_tokens = 500), Some(500), None),
        (with(|policy| policy.prune_tokens = u64::MAX), None, None),
        (with(|policy| policy.protect_last_n = 16), None, Some(Skip::TailOnly)),
        (
            with(|policy| (policy.protect_first_n, policy.protect_last_n) = (usize::MAX, usize::MAX)),
            None,
            Some(Skip::TailOnly),
        ),
        (with(|policy| policy.min_result_chars = u64::MAX), None, Some(Skip::NothingEligible)),
        (with(|policy| policy.min_reclaim_tokens = 7000), None, Some(Skip::ReclaimBelowMinimum)),
    ];
    for (policy, tokens, reason) in cases {
        assert_eq!(plan(&transcript, &policy, tokens).skipped, reason, "{policy:?}");
    }
}

#[test]
fn the_mark_holds_until_the_prompt_is_about_to_be_compacted() {
    let (mut transcript, policy): (Transcript, _) =
        (history().into_iter().collect(), with(|policy| policy.context_window = Some(128_000)));
    transcript.set_rearm_tokens(1_000_000);
    assert_eq!(
        [95_999, 96_000].map(|tokens| plan(&transcript, &policy, Some(tokens)).skipped),
        [Some(Skip::NotRearmed), None]
    );
}

#[test]
fn the_floor_counts_characters_and_is_never_below_200() {
    let messages = then_chatter([8000, 8001, 200, 201].into_iter().flat_map(|chars| round("call", "é".repeat(chars))));
    for (floor, stubs) in [(8000, &[3][..]), (0, &[3]), (1, &[1, 3, 7])] {
        assert_eq!(stub_positions(&pruned(&messages, &with(|policy| policy.min_result_chars = floor))), stubs);
    }
}

#[test]
fn the_head_is_protected_until_the_session_is_compacted() {
    let (mut messages, policy) = (history(), with(|policy| policy.protect_first_n = 3));
    assert_eq!(stub_positions(&pruned(&messages, &policy)), [4, 6]);
    messages[0] = Message::new("user", "[CONTEXT COMPACTION — REFERENCE ONLY] so far");
    assert_eq!(stub_positions(&pruned(&messages, &policy)), [2, 4, 6]);
}

#[test]
fn the_pending_round_is_protected_unless_it_would_crowd_the_window() {
    let mut policy = with(|policy| policy.protect_last_n = 0);
    assert_eq!(stub_positions(&pruned(&rounds(0..2, 9000), &policy)), [1]);
    policy.context_window = Some(8000);
    assert_eq!(stub_positions(&pruned(&rounds(0..2, 9000), &policy)), [1, 3]);
}

#[test]
fn a_duplicate_names_its_target_and_still_resolves_once_that_is_pruned_too() {
    let (small, large) = (body("same", 900), format!("Exit code 2\n{}", body("error: same", 9000)));
    let messages = [round("a", &*small), round("b", &*small), round("c", &*large), round("d", &*large)];
    let mut scratch = Scratch::with(&then_chatter(messages.concat()));
    assert_eq!(scratch.prune().edited, [1, 5, 7]);
    let live = scratch.live();
    assert!(live[1].text().contains("same as later call b"));
    assert!(live[5].text().contains("exit 2") && !live[5].text().contains("same as"));
    for (at, original) in [(1, &small), (5, &large), (7, &large)] {
        assert_eq!(scratch.store.recall(SESSION, live[at].handle().unwrap()).unwrap(), original.as_bytes());
    }
}

#[test]
fn a_result_that_the_model_has_not_seen_is_never_a_duplicate() {
    let calls = ["a", "b"].map(|id| Message::tool_call(id, "terminal", "{}").tool_calls()[0].clone());
    let results = ["a", "b"].map(|id| Message::tool_result(id, body("same", 900)));
    let mut messages =
        [chatter(), vec![Message::new("assistant", "").with("tool_calls", json!(calls))], results.into()].concat();
    assert_eq!(pruned(&messages, &eager()), messages);
    messages.push(Message::new("assistant", "seen"));
    assert_eq!(stub_positions(&pruned(&messages, &eager())), [13]);
}

#[test]
fn results_that_differ_in_one_byte_are_no_duplicates() {
    let messages = then_chatter([round("a", body("one", 900)), round("b", body("onE", 900))].concat());
    assert_eq!(pruned(&messages, &eager()), messages);
}

#[test]
fn a_list_of_text_parts_is_pruned_and_long_arguments_stay_byte_exact() {
    let arguments = format!(r#"{{ "path":"a.txt",  "content": "{}" }}"#, "x".repeat(50_000));
    let parts = json!([{"type": "text", "text": body("parts", 50_000)}]);
    let messages = then_chatter([Message::tool_call("a", "write_file", &arguments), Message::tool_result("a", parts)]);
    let after = pruned(&messages, &eager());
    assert_eq!((stub_positions(&after), &after[0]), (vec![1], &messages[0]));
}

#[test]
fn a_skill_is_protected_by_its_whole_name_or_a_recent_load() {
    let load =
        |id| [Message::tool_call(id, "skill_view", r#"{"name": "Go"}"#), Message::tool_result(id, body(id, 9000))];
    let ending_in = |last: &[Message]| pruned(&[&then_chatter(load("a")), last].concat(), &eager()).swap_remove(1);
    assert_eq!(ending_in(&[Message::new("user", "use the GO skill")]).handle(), None);
    assert_eq!(ending_in(&load("b")).handle(), None);
    let stub = ending_in(&[Message::new("user", "looks GOOD")]);
    assert!(stub.text().contains("[SKILL_PRUNED:") && stub.text().contains("reload with skill_view(name='Go')"));
}

#[test]
fn the_newest_task_list_stays_whole_since_hermes_restores_its_tasks_from_it() {
    let update = |key: &str, task| {
        let result = json!({key: [body(task, 9000)]}).to_string();
        [Message::tool_call(task, "todo_list", "{}"), Message::tool_result(task, result)]
    };
    let messages = then_chatter([update("todos", "old"), update("todos", "new"), update("error", "failed")].concat());
    let by_cost = with(|policy| (policy.strategy, policy.prices.read) = (secateur::Strategy::Cost, 1.25));
    for policy in [eager(), by_cost] {
        assert_eq!(stub_positions(&pruned(&messages, &policy)), [1, 5]);
    }
}

#[test]
fn only_the_three_newest_results_in_the_tail_and_all_uploads_keep_their_images() {
    let shot = |id: &str| round(id, json!([{"type": "text", "text": id}, image()]));
    let upload = vec![Message::new("user", json!([image()]))];
    let messages = [upload, shot("old").into(), chatter(), ["a", "b", "c", "d"].map(shot).concat()].concat();
    let after = pruned(&messages, &with(|policy| policy.protect_last_n = 10));
    assert_eq!((stub_positions(&after), &after[0]), (vec![2, 16], &messages[0]));
    assert!(after[2].text().starts_with("old\n[screenshot removed to save context] recall:"));
}

#[test]
fn what_hermes_has_pruned_is_left_alone() {
    let long = "x".repeat(250);
    let stubs = [
        format!("[read_file] read {long} from line 1 (9,000 chars)"),
        format!("[web_search] query='{long}' (9,000 chars result)"),
        format!("[screenshot removed] {long}"),
        format!("[terminal] ran `{long}` — full result: /home/user/.hermes/cache/pruned/a.txt"),
    ];
    let messages = then_chatter(stubs.into_iter().flat_map(|stub| round("call", stub)));
    assert_eq!(pruned(&messages, &with(|policy| policy.min_result_chars = 200)), messages);
}
