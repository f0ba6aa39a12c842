//! Where a transcript can be divided, and which rows a compaction must keep.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::Value;

use super::sections::is_ours;
use crate::hermes::summary::users_own_words;
use crate::message::boilerplate::first_typed;
use crate::message::{Message, content};
use crate::prune::Transcript;

/// The tools of Claude Code, Codex, LangChain and OpenCode that get the whole todo list as their arguments.
const TODO_WRITERS: [&str; 4] = ["TodoWrite", "update_plan", "write_todos", "todowrite"];

const HOSTED_CALLS: [&str; 3] = ["server_tool_use", "mcp_tool_use", "mcp_approval_request"];

pub(super) struct Layout {
    pub(super) head_len: usize,
    /// The positions at which the tail may start, in order. The rows between two of them stay or go together.
    pub(super) starts: Vec<usize>,
    pub(super) request: Option<usize>,
    /// The row that holds the todo list.
    pub(super) todo: Option<usize>,
    /// The summary of our last compaction.
    pub(super) summary: Option<usize>,
    row_count: usize,
}

impl Layout {
    pub(super) fn of(transcript: &Transcript) -> Self {
        let rows = transcript.rows();
        let head_len = rows.iter().take_while(|row| row.is_instruction()).count();
        let writes_todos = |call: &Value| TODO_WRITERS.iter().any(|tool| call["function"]["name"] == *tool);
        let todo_call = rows.iter().rposition(|row| row.tool_calls().iter().any(writes_todos));
        Self {
            head_len,
            starts: starts(transcript, head_len),
            request: rows.iter().rposition(is_request),
            todo: todo_call.max(transcript.task_list),
            summary: rows.iter().rposition(is_ours),
            row_count: rows.len(),
        }
    }

    /// The rows that must stay together with this one.
    pub(super) fn group_of(&self, at: usize) -> Range<usize> {
        let next = self.starts.partition_point(|&start| start <= at);
        let start = next.checked_sub(1).map_or(self.head_len, |own| self.starts[own]);
        start..self.starts.get(next).copied().unwrap_or(self.row_count)
    }

    /// The rows between the head and `tail_start` that stay, in order.
    pub(super) fn pinned(&self, tail_start: usize) -> Vec<usize> {
        let anchors = self.request.into_iter().chain(self.todo).filter(|&at| at < tail_start);
        let mut pinned =
            Vec::from_iter(anchors.flat_map(|at| self.group_of(at)).filter(|&at| Some(at) != self.summary));
        pinned.sort_unstable();
        pinned.dedup();
        pinned
    }
}

/// Whether a person wrote or attached some of this row.
fn is_request(row: &Message) -> bool {
    row.role() == "user"
        && !row.is_feedback()
        && !row.has_provider_shape()
        && (!first_typed(users_own_words(&row.text())).is_empty() || content::count_images(row.content()) > 0)
}

fn starts(transcript: &Transcript, head_len: usize) -> Vec<usize> {
    let rows = transcript.rows();
    let mut starts = Vec::new();
    // Whether the assistant's rows so far include a call or a reasoning item, which its next row belongs with.
    let mut is_answer_open = false;
    let mut hosted = HostedCalls::default();
    for (at, row) in rows.iter().enumerate().skip(head_len) {
        let is_assistant = row.role() == "assistant";
        // A user's message in a provider's shape that was stored whole holds results.
        let holds_results = row.is_tool_result() || row.continues() || !is_assistant && row.has_provider_shape();
        if let Some(caller) = transcript.caller_of(at).into_iter().chain(hosted.follow(at, row)).min() {
            starts.truncate(starts.partition_point(|&start| start <= caller));
        } else if !(holds_results || is_assistant && is_answer_open) {
            starts.push(at);
        }
        let is_reasoning = row.text().is_empty() || row.get("is_reasoning").is_some_and(|flag| flag == true);
        is_answer_open = is_assistant && (is_answer_open || !row.tool_calls().is_empty() || is_reasoning);
    }
    if let Some(&unanswered) = hosted.unanswered.values().min() {
        starts.truncate(starts.partition_point(|&start| start <= unanswered));
        return starts;
    }
    let last_group = &rows[starts.last().copied().unwrap_or(head_len)..];
    let calls: usize = last_group.iter().map(|row| row.tool_calls().len()).sum();
    let awaits_results = calls > last_group.iter().filter(|row| row.is_tool_result()).count();
    let ends_in_answer = rows.last().is_some_and(|last| last.role() == "assistant" && last.has_provider_shape());
    // The provider has yet to see an approval at the end.
    let is_approval = |block: &Value| block["type"] == "mcp_approval_response";
    let ends_in_approval = rows.last().is_some_and(|last| content::parts(last.content()).iter().any(is_approval));
    if !(awaits_results || is_answer_open || ends_in_answer || ends_in_approval) {
        starts.push(rows.len());
    }
    starts
}

/// The calls that the provider runs itself, and its requests for approval. They are blocks of an answer, and their
/// results can be blocks of a later one.
#[derive(Default)]
struct HostedCalls<'a> {
    /// The row of each, by its id.
    all: HashMap<&'a str, usize>,
    unanswered: HashMap<&'a str, usize>,
}

impl<'a> HostedCalls<'a> {
    /// Returns the earliest earlier row with a call that this row answers.
    fn follow(&mut self, at: usize, row: &'a Message) -> Option<usize> {
        let blocks = content::parts(row.content());
        let is_call = |block: &&Value| block["type"].as_str().is_some_and(|kind| HOSTED_CALLS.contains(&kind));
        let calls = Vec::from_iter(blocks.iter().filter(is_call).filter_map(|block| Some((block["id"].as_str()?, at))));
        // A call that has no result when the turn ends will get none.
        if calls.is_empty() && row.role() == "assistant" && row.tool_calls().is_empty()
            || !self.unanswered.is_empty() && !row.continues() && is_request(row)
        {
            self.unanswered.clear();
        }
        self.all.extend(calls.iter().copied());
        self.unanswered.extend(calls);
        let answered =
            blocks.iter().filter_map(|block| block["tool_use_id"].as_str().or(block["approval_request_id"].as_str()));
        let caller = |id| {
            self.unanswered.remove(id);
            self.all.get(id).copied()
        };
        answered.filter_map(caller).filter(|&caller| caller < at).min()
    }
}
