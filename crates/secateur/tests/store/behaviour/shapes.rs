//! Messages in each provider's shape come back as given, and every request made from them is well formed.

use fastrand::Rng;
use secateur::{Compaction, ConfigPatch, ErrorKind, Fit, Message, Transcript, plan};
use serde_json::{Value, json};

use super::Scratch;
use super::fit::{handles_in, is_summary};
use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Api {
    Chat,
    Responses,
    Anthropic,
}

struct Call {
    id: String,
    tool: &'static str,
    arguments: Value,
    text: String,
    has_image: bool,
}

fn messages(values: impl IntoIterator<Item = Value>) -> Vec<Message> {
    values.into_iter().map(|value| Message::from_value(value).unwrap()).collect()
}

impl Api {
    /// The model's answer, with reasoning if `thought` is set.
    fn answer(self, thought: Option<&str>, said: &str, calls: &[Call]) -> Vec<Value> {
        match self {
            Self::Chat => {
                let call = |call: &Call| json!({"id": call.id, "type": "function", "function": {"name": call.tool, "arguments": call.arguments.to_string()}});
                let mut message = json!({"role": "assistant", "content": said});
                if !calls.is_empty() {
                    message["tool_calls"] = calls.iter().map(call).collect();
                }
                vec![message]
            }
            Self::Responses => {
                let reasoning = thought
                    .map(|id| json!({"type": "reasoning", "id": id, "summary": [], "encrypted_content": "c2VhbGVk"}));
                let content = json!([{"type": "output_text", "text": said, "annotations": []}]);
                let mut items = vec![json!({"type": "message", "role": "assistant", "content": content})];
                items.extend(calls.iter().map(|call| json!({"type": "function_call", "call_id": call.id, "name": call.tool, "arguments": call.arguments.to_string()})));
                // The test's own key says which reasoning item each of these needs.
                items.iter_mut().for_each(|item| item["needs"] = json!(thought));
                reasoning.into_iter().chain(items).collect()
            }
            Self::Anthropic => {
                let mut blocks = Vec::from_iter(
                    thought.map(|text| json!({"type": "thinking", "thinking": text, "signature": "c2ln"})),
                );
                blocks.push(json!({"type": "text", "text": said}));
                blocks.extend(calls.iter().map(
                    |call| json!({"type": "tool_use", "id": call.id, "name": call.tool, "input": call.arguments}),
                ));
                vec![json!({"role": "assistant", "content": blocks})]
            }
        }
    }

    /// The results, and what the user typed meanwhile.
    fn results(self, calls: &[Call], typed: Option<&str>) -> Vec<Value> {
        let body = |call: &Call| match self {
            Self::Responses if call.has_image => {
                json!([{"type": "input_text", "text": call.text}, {"type": "input_image", "image_url": "data:image/png;base64,AA=="}])
            }
            Self::Anthropic if call.has_image => {
                json!([{"type": "text", "text": call.text}, {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}])
            }
            Self::Anthropic if call.text.len().is_multiple_of(2) => json!([{"type": "text", "text": call.text}]),
            _ => json!(call.text),
        };
        let result = |call: &Call| match self {
            Self::Chat => json!({"role": "tool", "tool_call_id": call.id, "content": body(call)}),
            Self::Responses => json!({"type": "function_call_output", "call_id": call.id, "output": body(call)}),
            Self::Anthropic => {
                json!({"type": "tool_result", "tool_use_id": call.id, "content": body(call), "is_error": false})
            }
        };
        let mut results = Vec::from_iter(calls.iter().map(result));
        if self != Self::Anthropic {
            results.extend(typed.map(|text| json!({"role": "user", "content": text})));
            return results;
        }
        results.extend(typed.map(|text| json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}})));
        vec![json!({"role": "user", "content": results})]
    }

    /// The rules that the providers document for a request.
    fn assert_well_formed(self, request: &[Value]) {
        let conversation = Vec::from_iter(request.iter().skip_while(|message| message["role"] == "system"));
        assert_eq!(conversation[0]["role"], "user");
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let (mut open, mut reasoning) = (Vec::new(), Value::Null);
        for (at, &message) in conversation.iter().enumerate() {
            let blocks = list(&message["content"]);
            let of_kind = |kind: &str, key: &str| {
                Vec::from_iter(blocks.iter().filter(|block| block["type"] == kind).map(|block| block[key].clone()))
            };
            let is_kind = |kind: &str| message["type"] == kind;
            let (made, answered) = match self {
                Self::Chat => (
                    list(&message["tool_calls"]).iter().map(|call| call["id"].clone()).collect(),
                    Vec::from_iter(message.get("tool_call_id").cloned()),
                ),
                Self::Responses => {
                    let [made, answered] = ["function_call", "function_call_output"]
                        .map(|kind| Vec::from_iter(is_kind(kind).then(|| message["call_id"].clone())));
                    (made, answered)
                }
                Self::Anthropic => (of_kind("tool_use", "id"), of_kind("tool_result", "tool_use_id")),
            };
            assert!(open.starts_with(&answered), "a result has no call: {message}");
            open.drain(..answered.len());
            let may_wait = self != Self::Anthropic && !answered.is_empty() || is_kind("function_call");
            assert!(open.is_empty() || may_wait, "a call has no result before {message}");
            open.extend(made);

            let first_blocks = blocks.iter().take_while(|block| block["type"] == "tool_result").count();
            assert!(self != Self::Anthropic || first_blocks == answered.len(), "results must come first");
            assert!(list(&message["output"]).iter().all(|part| part["type"].as_str().unwrap().starts_with("input_")));
            assert!(!message.to_string().contains("secateur") && message["content"] != "");
            if is_kind("reasoning") {
                reasoning = message["id"].clone();
                assert_eq!(conversation[at + 1]["needs"], reasoning, "a reasoning item lacks what followed it");
            }
            assert!(message["needs"].is_null() || message["needs"] == reasoning, "an item lacks its reasoning");
        }
        assert!(open.is_empty());
    }
}

fn random_calls(random: &mut Rng, step: usize) -> Vec<Call> {
    let count = random.usize(..4);
    let call = |at| {
        let chars = *random.choice(&[0, 40, 400, 400, 2000, 2000, 9000, 70_000]).unwrap();
        let tool = if random.u8(..25) == 0 { "TodoWrite" } else { "terminal" };
        let arguments = json!({"command": format!("make part_{step}")});
        let text = body(&format!("output{step}x{at}"), chars + random.usize(..2) * 9);
        Call { id: format!("call_{step}_{at}"), tool, arguments, text, has_image: random.u8(..12) == 0 }
    };
    (0..count).map(call).collect()
}

#[test]
fn every_request_is_well_formed_and_within_the_budget_and_the_history_is_whole() {
    let seeds = std::env::var("SECATEUR_FIT_SEEDS").map_or(4, |count| count.parse().unwrap());
    for (api, seed) in
        [Api::Chat, Api::Responses, Api::Anthropic].into_iter().flat_map(|api| (0..seeds).map(move |seed| (api, seed)))
    {
        println!("{api:?}, seed {seed}");
        let mut random = Rng::with_seed(seed);
        let fit = Fit::new([1500, 4000, 9000, 20_000][seed as usize % 4]);
        let mut request = "Start.".to_owned();
        let mut given = vec![Message::new("system", "Be careful."), Message::new("user", &*request)];
        let mut scratch = Scratch::with(&given);
        let mut session = scratch.store.session(SESSION).unwrap();
        let mut compactions = 0;
        for step in 0..40 {
            let calls = random_calls(&mut random, step);
            let thought = random.bool().then(|| format!("thought_{step}"));
            let typed = (calls.is_empty() || random.u8(..6) == 0).then(|| format!("Request {step}."));
            let answer = api.answer(thought.as_deref(), &body("said", random.usize(..1500)), &calls);
            let new = messages([answer, api.results(&calls, typed.as_deref())].concat());
            session.append_batch(&mut scratch.store, &new).unwrap();
            given.extend(new);
            request = typed.unwrap_or(request);
            if random.u8(..8) == 0 {
                session.prune(&mut scratch.store, &eager(), None).unwrap();
            }
            compactions += u64::from(session.fit(&mut scratch.store, &fit).unwrap().compacted);

            let live = scratch.live();
            assert_eq!(session.messages(), live);
            assert!(live.iter().map(Message::tokens).sum::<u64>() <= fit.budget);
            assert!(live[0] == given[0] && live.iter().any(|it| !is_summary(it) && it.text().contains(&request)));
            api.assert_well_formed(json!(live).as_array().unwrap());
        }
        assert!(compactions > 0);
        for handle in handles_in(&json!(scratch.live()).to_string()) {
            scratch.store.recall(SESSION, handle).unwrap();
        }
        assert!(scratch.store.full_history(SESSION).unwrap() == given, "the history is not whole");
        for _ in 0..compactions {
            scratch.store.restore_compaction(SESSION).unwrap();
        }
        scratch.store.restore(SESSION, None).unwrap();
        assert!(
            scratch.live() == given && scratch.store.full_history(SESSION).unwrap() == given,
            "not all is restored"
        );
        scratch.assert_sound();
    }
}

/// A request, a message with two calls, one with their results and a remark, and short turns.
fn anthropic_round() -> Vec<Message> {
    let call = |word: &str| Call {
        id: word.into(),
        tool: "terminal",
        arguments: json!({"command": "make"}),
        text: body(word, 9000),
        has_image: false,
    };
    let calls = [call("roses"), call("tulips")];
    let round =
        [Api::Anthropic.answer(Some("Hm."), "Looking.", &calls), Api::Anthropic.results(&calls, Some("Hurry."))];
    [vec![Message::new("user", "Start.")], messages(round.concat()), chatter()].concat()
}

#[test]
fn each_result_of_one_message_is_pruned_found_recalled_and_restored_by_itself() {
    let given = anthropic_round();
    let mut scratch = Scratch::with(&given);
    assert_eq!(scratch.search("tulips more")[0].role, "tool");
    let planned = plan(&given.iter().cloned().collect(), &eager(), None);
    let report = scratch.prune();
    assert_eq!((report.edits, report.edited, report.cache_breakpoint), (2, vec![2], Some(1)));
    let live = scratch.live();
    assert!(planned.edits.len() == 1 && planned.edits[0].replacement == live[2] && pruned(&given, &eager()) == live);
    let [roses, tulips] = handles_in(&live[2].text())[..] else { panic!("{}", live[2].to_json()) };
    assert!(live[2].text().starts_with("[terminal] ran `make`") && live[2].content()[2] == given[2].content()[2]);
    assert_eq!(scratch.store.recall(SESSION, tulips).unwrap(), body("tulips", 9000).as_bytes());
    scratch.store.restore(SESSION, Some(roses)).unwrap();
    assert_eq!(scratch.live()[2].content()[0], given[2].content()[0]);
    assert_eq!(scratch.live()[2].handle(), Some(tulips));
}

#[test]
fn a_message_of_several_rows_is_edited_compacted_and_withdrawn_as_one() {
    let given = anthropic_round();
    let stubbed = pruned(&given, &eager());
    for forget_ids in [false, true] {
        let mut scratch = Scratch::with(&given);
        let held = if forget_ids { without_ids(&scratch.live()) } else { scratch.live() };
        let change = [(held[2].clone(), stubbed[2].clone())];
        assert_eq!(scratch.store.rewrite_pruned_rows(SESSION, &change, &ConfigPatch::new()).unwrap(), 2);
        assert_eq!(scratch.live(), stubbed);
        scratch.store.restore(SESSION, None).unwrap();
        let mut transcript: Transcript = held.into_iter().collect();
        scratch.prune_held(&mut transcript).unwrap();
        assert!(scratch.live() == stubbed && transcript.messages() == stubbed);

        assert_eq!(scratch.store.rewind(SESSION, scratch.live()[3].id().unwrap()).unwrap(), 12);
        let live = scratch.live();
        let how = Compaction::default().with_watermark(live[2].id().unwrap()).with_tail_count(2);
        scratch.store.archive_and_compact(SESSION, &live[1..], &how).unwrap();
        assert_eq!(scratch.live(), stubbed[1..3]);
        assert_eq!(scratch.store.pop(SESSION).unwrap().as_ref(), Some(&stubbed[2]));
        assert_eq!(scratch.live(), stubbed[1..2]);
        scratch.assert_sound();
    }
}

#[test]
fn odd_blocks_and_items_come_back_exactly() {
    let lines = [
        r#"{"role":"assistant","content":[{"type":"text","text":"a"},{"type":"redacted_thinking","data":"x"},{"type":"text","text":"b","citations":null},{"type":"server_tool_use","id":"s","name":"web_search","input":{}},{"name":"f","input":{"n":123456789012345678901234567890},"id":"a","type":"tool_use","cache_control":{"type":"ephemeral"}}],"own":1}"#,
        r#"{"content":[{"type":"text","text":"before"},{"type":"tool_result","tool_use_id":"a"},{"type":"tool_result","tool_use_id":"b","content":[]},{"type":"tool_result","tool_use_id":"c","content":"lone \ud800 nul \u0000"},"loose",{"type":"tool_result"}],"role":"user","timestamp":1700000000}"#,
        r#"{"role":"assistant","content":[{"type":"tool_use","id":"d","input":"text"},{"type":"tool_use","id":"e"}]}"#,
        r#"{"type":"custom_tool_call","call_id":"f","name":"patch","input":"*** Begin"}"#,
        r#"{"type":"computer_call","call_id":"g","action":{"type":"click","x":1.5}}"#,
        r#"{"type":"computer_call_output","call_id":"g","output":{"type":"computer_screenshot","image_url":"data:image/png;base64,AA=="}}"#,
        r#"{"type":"web_search_call","id":"h","action":{"query":"floribunda"}}"#,
        r#"{"type":"function_call_output"}"#,
    ];
    let given = lines.map(|line| Message::from_json(line).unwrap());
    let scratch = Scratch::with(&given);
    assert_eq!(Vec::from_iter(scratch.live().iter().map(Message::to_json)), given.each_ref().map(Message::to_json));
    assert!(given[5].tokens() > 1500 && scratch.search("floribunda").len() == 1);
    assert_eq!(Message::from_json(r#"{"type": "user"}"#).unwrap_err().kind(), ErrorKind::InvalidInput);
    scratch.assert_sound();
}

#[test]
fn blocks_that_the_first_release_stored_in_one_row_are_read_compacted_and_fitted() {
    let given = anthropic_round();
    let placeholders =
        Vec::from_iter(given.iter().map(|message| Message::new(message.role(), json!([message.content()]))));
    let mut scratch = Scratch::with(&[&given[..1], &placeholders[1..3], &given[3..]].concat());
    scratch.execute(
        "UPDATE messages SET content = CAST(x'00' || 'json:' || substr(CAST(content AS BLOB), 8, length(CAST(content AS BLOB)) - 8) AS TEXT)
         WHERE id IN (2, 3)",
    );
    assert_eq!(scratch.live(), given);
    let how = Compaction::default().with_held(without_ids(&given));
    scratch.store.archive_and_compact(SESSION, &scratch.live(), &how).unwrap();
    assert_eq!(scratch.live(), given);
    scratch.try_fit(&Fit::new(3000)).unwrap();
    Api::Anthropic.assert_well_formed(json!(scratch.live()).as_array().unwrap());
    assert_eq!(scratch.store.full_history(SESSION).unwrap(), given);
}

#[test]
fn a_broken_note_hides_no_text() {
    let scratch = Scratch::with(&anthropic_round()[..3]);
    scratch.execute("UPDATE messages SET display_metadata = replace(display_metadata, '\"/content', '\"/nowhere')");
    let read = json!(scratch.live()).to_string();
    assert!(["Looking.", "roses\\nand more", "tulips\\nand more", "Hurry."].iter().all(|text| read.contains(text)));
}
