//! Fitting the rarer items of each provider, and taking back what several fits have done.

use secateur::{Append, ErrorKind, Fit, Message};
use serde_json::{Value, json};

use super::Scratch;
use super::fit::handles_in;
use crate::support::*;

fn words(word: &str, tokens: usize) -> String {
    format!("{word} ").repeat(tokens * 4 / (word.len() + 1))
}

fn user(text: impl Into<Value>) -> Value {
    json!({"role": "user", "content": text.into()})
}

fn assistant(content: impl Into<Value>) -> Value {
    json!({"role": "assistant", "content": content.into()})
}

fn messages(items: &[Value]) -> Vec<Message> {
    items.iter().map(|item| Message::from_json(&item.to_string()).unwrap()).collect()
}

fn call(id: &str, tool: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": tool, "arguments": "{}"}})
}

fn result(id: &str, text: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": text})
}

impl Scratch {
    fn fit_within(&mut self, budget: u64) {
        self.try_fit(&Fit::new(budget)).unwrap();
    }

    fn live_json(&self) -> Value {
        json!(self.live())
    }

    /// All that the handles in the live transcript recall, and the handles in that.
    fn recallable(&self) -> String {
        let recall = |text: &str| -> String {
            let bodies = handles_in(text).into_iter().filter_map(|handle| self.store.recall(SESSION, handle).ok());
            bodies.map(|body| String::from_utf8(body).unwrap()).collect()
        };
        let first = recall(&self.live_json().to_string());
        recall(&first) + &first
    }
}

#[test]
fn the_output_of_a_shell_call_is_cut_to_a_list_that_keeps_its_outcome() {
    let command =
        |stdout: &str, code| json!({"stdout": stdout, "stderr": "", "outcome": {"type": "exit", "exit_code": code}});
    let given = messages(&[
        user("go"),
        json!({"type": "shell_call", "call_id": "a", "action": {"commands": ["ls", "pwd"]}}),
        json!({"type": "shell_call_output", "call_id": "a", "output": [command(&words("hedge", 3000), 2), command("zebra", 0)]}),
    ]);
    let mut scratch = Scratch::with(&given);
    assert_eq!(scratch.live(), given);
    scratch.fit_within(2000);
    let output = &scratch.live_json()[2]["output"];
    assert_eq!(*output, json!([command(output[0]["stdout"].as_str().unwrap(), 2)]));
    assert!(scratch.recallable().contains("zebra"));
    assert_eq!(scratch.store.full_history(SESSION).unwrap(), given);
}

#[test]
fn a_folded_screenshot_picture_custom_call_or_refusal_can_be_recalled() {
    let screenshot = json!({"type": "computer_screenshot", "image_url": "data:image/png;base64,zebra"});
    let custom = json!({"id": "a", "type": "custom", "custom": {"name": "patch", "input": "zebra"}});
    let cases = [
        vec![
            json!({"type": "computer_call", "call_id": "a", "action": {"type": "screenshot"}}),
            json!({"type": "computer_call_output", "call_id": "a", "output": screenshot}),
        ],
        vec![json!({"type": "image_generation_call", "id": "a", "result": "zebra"})],
        vec![json!({"role": "assistant", "content": null, "tool_calls": [custom]}), result("a", "ok")],
        vec![json!({"role": "assistant", "content": null, "refusal": "zebra"})],
    ];
    for case in cases {
        let later = [assistant(words("hedge", 3000)), user("next")];
        let mut scratch = Scratch::with(&messages(&[&[user("go")], &case[..], &later].concat()));
        scratch.fit_within(2000);
        assert!(scratch.recallable().contains("zebra"), "{case:?}");
    }
}

#[test]
fn a_call_that_the_provider_runs_stays_with_its_result_in_a_later_answer() {
    let text = json!({"type": "text", "text": words("hedge", 200)});
    let paused = |id: String| {
        vec![
            assistant(json!([text, {"type": "server_tool_use", "id": id, "name": "web_search", "input": {}}])),
            assistant(json!([{"type": "web_search_tool_result", "tool_use_id": id, "content": []}, text])),
        ]
    };
    let approved = |id: String| {
        vec![
            json!({"type": "mcp_approval_request", "id": id, "name": "n", "arguments": words("hedge", 200)}),
            json!({"type": "mcp_approval_response", "approval_request_id": id, "approve": true}),
            json!({"type": "mcp_call", "id": "m", "approval_request_id": id, "output": words("hedge", 200)}),
        ]
    };
    for round in [&paused as &dyn Fn(String) -> Vec<Value>, &approved] {
        let rounds = (0..12).flat_map(|number| round(format!("hosted_{number}_")));
        let given = messages(&Vec::from_iter([user("go")].into_iter().chain(rounds)));
        for budget in (1500..4000).step_by(250) {
            let mut scratch = Scratch::with(&given);
            scratch.fit_within(budget);
            let live = json!(Vec::from_iter(scratch.live().into_iter().filter(|it| it.role() != "user"))).to_string();
            for id in (0..12).map(|number| format!("\"hosted_{number}_\"")).filter(|id| live.contains(id)) {
                assert!(live.contains(&format!("\"id\":{id}")), "{id} at {budget}");
            }
        }
    }
}

#[test]
fn east_asian_text_counts_the_same_in_a_block_as_in_a_string() {
    let text = "日本語のテキスト".repeat(100);
    let [plain, block] =
        [json!(text), json!([{"type": "text", "text": text}])].map(|it| Message::new("user", it).tokens());
    assert_eq!((plain, block), (810, 810));
}

#[test]
fn the_history_stays_whole_when_a_stub_that_a_fit_copied_is_restored() {
    let given = messages(&[
        user("go"),
        json!({"role": "assistant", "content": null, "tool_calls": [call("a", "TodoWrite"), call("b", "read")]}),
        result("a", "ok"),
        result("b", &words("big", 3000)),
        assistant(words("hedge", 900)),
        user("next"),
        assistant("fine"),
    ]);
    let mut scratch = Scratch::with(&given);
    scratch.fit_within(2000);
    assert_eq!(scratch.store.restore(SESSION, None).unwrap().restored, 1);
    assert_eq!(scratch.store.full_history(SESSION).unwrap(), given);
}

#[test]
fn a_rewind_withdraws_an_answer_that_the_compaction_before_the_last_folded() {
    let long = || assistant(words("hedge", 2400));
    let before = messages(&[user("hello"), long(), user("second"), long(), user("next"), assistant("ok")]);
    let mut scratch = Scratch::with(&before);
    scratch.fit_within(4000);
    let calling = json!({"role": "assistant", "content": null, "tool_calls": [call("c", "read")]});
    let turn = [user("ask"), assistant(words("zebra", 4000)), calling, result("c", &words("rose", 2400))];
    scratch.store.append_batch(SESSION, &messages(&turn)).unwrap();
    [4000, 900].into_iter().for_each(|budget| scratch.fit_within(budget));
    let request = scratch.live().into_iter().find(|message| message.text() == "ask").unwrap();
    scratch.store.rewind(SESSION, request.id().unwrap()).unwrap();
    assert_eq!(scratch.store.full_history(SESSION).unwrap(), before);
}

#[test]
fn an_append_after_a_summary_fails_once_that_summary_has_been_updated() {
    let long = messages(&[assistant(words("hedge", 3000))]);
    let mut scratch = Scratch::with(&[messages(&[user("go")]), long.clone()].concat());
    scratch.fit_within(1000);
    let append = Append::new(SESSION, long).with_after(scratch.live().last().unwrap().id().unwrap());
    scratch.store.append_if(&append).unwrap();
    scratch.fit_within(1000);
    assert_eq!(scratch.store.append_if(&append).unwrap_err().kind(), ErrorKind::Conflict);
}

#[test]
fn a_key_tells_apart_messages_that_differ_beyond_64_bits() {
    let mut scratch = Scratch::with(&[]);
    let mut append = |number: u128| {
        let message = Message::from_json(&format!(r#"{{"role": "user", "content": "n", "n": {number}}}"#)).unwrap();
        scratch.store.append_if(&Append::new(SESSION, vec![message]).with_key("k")).map_err(|error| error.kind())
    };
    assert_eq!(append(1 << 70), append(1 << 70));
    assert_eq!(append((1 << 70) + 1), Err(ErrorKind::AlreadyExists));
}
