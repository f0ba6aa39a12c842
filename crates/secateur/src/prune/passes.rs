//! Chooses the edits of a threshold prune in three passes: oversized results, duplicate results, and old images.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

use super::plan::Edit;
use super::policy::Policy;
use super::stub::{self, Call};
use super::transcript::Transcript;
use crate::message::{Handle, Message};

/// How many of the newest results with images keep them.
const IMAGES_KEPT: usize = 3;
/// A skill loaded within this many messages of the end counts as in use, even if the protected tail is shorter.
const RECENT_SKILL_MESSAGES: usize = 10;

pub(super) fn edits(transcript: &Transcript, policy: &Policy) -> Vec<Edit> {
    let messages = transcript.rows();
    let open = transcript.head_len(policy)..tail_start(transcript, policy);
    let seen = open.start..transcript.unseen_start();
    let in_use = InUse::new(transcript, open.end);
    let mut bodies: BTreeMap<usize, Value> = BTreeMap::new();

    let oversized = transcript.bulky_by_chars.range((policy.size_floor().saturating_add(1), 0)..);
    for &(_, at) in oversized.filter(|&&(_, at)| open.contains(&at) && !in_use.includes(at)) {
        bodies.insert(at, summary(transcript, at, None));
    }

    for equals in transcript.repeats() {
        let Some(&newest) = equals.last() else { continue };
        for &at in equals.range(..newest).filter(|&at| seen.contains(at)) {
            if !bodies.contains_key(&at) && messages[at].stored_body() == messages[newest].stored_body() {
                let kept = messages[newest].tool_call_id().filter(|_| !bodies.contains_key(&newest));
                bodies.insert(at, summary(transcript, at, kept));
            }
        }
    }

    for (age, &at) in transcript.with_images.iter().rev().enumerate() {
        if open.contains(&at) || age >= IMAGES_KEPT && seen.contains(&at) {
            bodies.entry(at).or_insert_with(|| without_images(&messages[at]));
        }
    }
    bodies.into_iter().map(|(index, body)| Edit { index, replacement: messages[index].with_body(body) }).collect()
}

/// Where the protected tail starts. It is extended to cover results that the model has not seen yet, unless they take
/// more than a fifth of the context window.
fn tail_start(transcript: &Transcript, policy: &Policy) -> usize {
    let count = transcript.rows().len();
    let pending: Range<usize> = transcript.unseen_start()..count;
    let fits = policy.context_window.is_none_or(|window| transcript.tokens_in(pending.clone()) <= window / 5);
    let has_results = transcript.rows()[pending.clone()].iter().any(Message::is_tool_result);
    let by_count = count.saturating_sub(policy.protect_last_n);
    if fits && has_results { by_count.min(pending.start) } else { by_count }
}

pub(super) fn summary(transcript: &Transcript, at: usize, same_as_call: Option<&str>) -> Value {
    let message = &transcript.rows()[at];
    stub::summary(&transcript.call_of(at), message.content(), handle_for(transcript, at), same_as_call).into()
}

/// The handle that recalls the whole of a result. If the result was cut before, that is the handle of its original.
fn handle_for(transcript: &Transcript, at: usize) -> Handle {
    let result = &transcript.rows()[at];
    let of_body = || transcript.bulky.get(&at).map_or_else(|| result.body_handle(), |bulky| bulky.handle);
    stub::handle_in_own_cut(result).unwrap_or_else(of_body)
}

/// Cuts a result to its start and a handle, in at most this many tokens.
pub(crate) fn cut(transcript: &Transcript, at: usize, tokens: u64) -> Edit {
    let result = &transcript.rows()[at];
    Edit { index: at, replacement: result.with_body(stub::cut(result, handle_for(transcript, at), tokens).into()) }
}

/// The stub that a result is, or would become.
pub(crate) fn describe(transcript: &Transcript, at: usize) -> String {
    let result = &transcript.rows()[at];
    match result.content().as_str().filter(|text| Handle::in_stub(text).is_some()) {
        Some(stub) => stub.replace('\n', " "),
        None => stub::summary(&transcript.call_of(at), result.content(), handle_for(transcript, at), None),
    }
}

pub(super) fn without_images(message: &Message) -> Value {
    stub::without_images(message.content(), message.body_handle())
}

/// The results that must not be pruned because the agent still uses them: its todo list, and skills that were loaded
/// recently or that the user mentions in the protected tail.
pub(super) struct InUse<'a> {
    transcript: &'a Transcript,
    recent: &'a [Message],
    tail: &'a [Message],
}

impl<'a> InUse<'a> {
    pub(super) fn new(transcript: &'a Transcript, tail_start: usize) -> Self {
        let messages = transcript.rows();
        let recent_start = tail_start.min(messages.len().saturating_sub(RECENT_SKILL_MESSAGES));
        Self { transcript, recent: &messages[recent_start..], tail: &messages[tail_start..] }
    }

    pub(super) fn includes(&self, at: usize) -> bool {
        self.transcript.task_list == Some(at) || self.includes_skill(&self.transcript.call_of(at))
    }

    fn includes_skill(&self, call: &Call<'_>) -> bool {
        let Some(skill) = call.skill() else { return false };
        let mut calls = self.recent.iter().flat_map(Message::tool_calls);
        let mut requests = self.tail.iter().filter(|message| message.role() == "user");
        calls.any(|call| Call::new(call, None).skill().as_ref() == Some(&skill))
            || requests.any(|message| has_word(&message.text().to_lowercase(), &skill))
    }
}

fn has_word(text: &str, word: &str) -> bool {
    let joins = |c: Option<char>| c.is_some_and(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | 'À'..='ɏ'));
    text.match_indices(word)
        .any(|(at, _)| !joins(text[..at].chars().next_back()) && !joins(text[at + word.len()..].chars().next()))
}
