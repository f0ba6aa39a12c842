//! An in-memory transcript, with running token totals and indexes so that planning a prune need not scan every message.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use serde_json::Value;

use super::given::Given;
use super::plan::{Edit, PrunePlan};
use super::policy::{CacheKind, Policy};
use super::stub::{self, Call};
use crate::message::handle::STUB_CHARS;
use crate::message::{Handle, Message, Origin, content, shape};

/// How many blocks before a breakpoint Anthropic looks for a cached start of the prompt.
const LOOK_BACK_BLOCKS: usize = 20;

/// The messages that go to the model, in order. Each is measured once, when it is added or edited.
#[derive(Debug, Clone, Default)]
pub struct Transcript {
    /// Every position in this crate is one of a row, unless it is said to be one of a message.
    rows: Vec<Message>,
    given: Given,
    entries: Vec<Entry>,
    /// For each call id, the latest calls with that id, as `(message position, index in its tool calls)`.
    latest_calls: HashMap<String, Vec<(usize, usize)>>,
    /// The results that a stub could shorten, by position.
    pub(super) bulky: BTreeMap<usize, Bulky>,
    pub(super) bulky_by_chars: BTreeSet<(u64, usize)>,
    bulky_by_body: HashMap<Handle, BTreeSet<usize>>,
    /// The handles of bodies that occur in more than one bulky result.
    repeated: BTreeSet<Handle>,
    pub(super) with_images: BTreeSet<usize>,
    /// The position of the latest todo list result. Hermes restores the list from it, and would restore an older list
    /// if it were pruned.
    pub(crate) task_list: Option<usize>,
    pub(crate) unwritten: BTreeSet<usize>,
    compacted: bool,
    pub(crate) rearm_tokens: u64,
}

#[derive(Debug, Clone)]
struct Entry {
    tokens: u64,
    /// The size of the transcript up to and including this message.
    total: u64,
    /// The number of assistant messages up to and including this one. Each counts as one request to the model.
    turns: u64,
    call: Option<(usize, usize)>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Bulky {
    pub(super) chars: u64,
    pub(super) handle: Handle,
}

impl Transcript {
    /// The messages, oldest first.
    pub fn messages(&self) -> &[Message] {
        self.given.messages(&self.rows)
    }

    pub(crate) fn of_rows(rows: Vec<Message>) -> Self {
        let mut transcript = Self::default();
        transcript.push_rows(rows);
        transcript
    }

    pub(crate) fn rows(&self) -> &[Message] {
        &self.rows
    }

    pub(crate) fn first_row_of(&self, message: usize) -> usize {
        self.given.rows_of(message, self.rows.len()).start
    }

    /// The positions of the messages that these rows belong to. The rows must be in order.
    pub(crate) fn message_positions(&self, rows: impl Iterator<Item = usize>) -> Vec<usize> {
        self.given.positions_of(rows)
    }

    /// The estimated size of all messages.
    pub fn tokens(&self) -> u64 {
        self.tokens_before(self.entries.len())
    }

    /// The size to which the transcript must regrow before the next prune.
    pub fn rearm_tokens(&self) -> u64 {
        self.rearm_tokens
    }

    /// Sets the re-arm mark (see [`Transcript::rearm_tokens`]), for a caller that stores it itself.
    pub fn set_rearm_tokens(&mut self, tokens: u64) {
        self.rearm_tokens = tokens;
    }

    /// Adds a message in memory.
    pub fn push(&mut self, message: Message) {
        if message.needs_splitting() { self.push_rows(message.split().into_owned()) } else { self.push_rows([message]) }
    }

    pub(crate) fn push_rows(&mut self, rows: impl IntoIterator<Item = Message>) {
        let first_new = self.rows.len();
        rows.into_iter().for_each(|row| self.push_row(row));
        self.given.extend(&self.rows, first_new);
    }

    fn push_row(&mut self, message: Message) {
        let at = self.rows.len();
        for (position, id) in message.call_ids().enumerate().filter_map(|(position, id)| Some((position, id?))) {
            let calls = self.latest_calls.entry(id.to_owned()).or_default();
            calls.retain(|&(turn, _)| turn == at);
            calls.push((at, position));
        }
        // Providers reuse call ids, so a result answers the nearest earlier call; within a turn, in order.
        let calls = message.tool_call_id().and_then(|id| self.latest_calls.get_mut(id));
        let call = calls.and_then(|calls| if calls.len() > 1 { Some(calls.remove(0)) } else { calls.first().copied() });
        self.compacted |= message.is_summary();
        if !message.is_stored() {
            self.unwritten.insert(at);
        }
        let turns = self.turns() + u64::from(self.is_new_answer(&message));
        let tokens = message.tokens();
        self.entries.push(Entry { tokens, total: self.tokens() + tokens, turns, call });
        self.rows.push(message);
        self.classify(at);
        if self.holds_task_list(at) {
            self.task_list = Some(at);
        }
    }

    /// Whether this row, added next, would start an answer of the model, and so follow a request.
    pub(crate) fn is_new_answer(&self, row: &Message) -> bool {
        row.role() == "assistant" && !self.rows.last().is_some_and(|last| row.shares_answer_with(last))
    }

    fn holds_task_list(&self, at: usize) -> bool {
        let message = &self.rows[at];
        let mut names = [self.call_of(at).tool].into_iter().chain(message.tool_name());
        message.is_tool_result()
            && names.any(|tool| matches!(tool, "todo" | "todo_list"))
            && message.text().contains("\"todos\"")
    }

    /// Applies a plan to this transcript in memory only, for a caller with no store.
    pub fn apply(&mut self, plan: PrunePlan) {
        let of_rows = |edit: &Edit| {
            let rows = self.given.rows_of(edit.index, self.rows.len()).zip(edit.replacement.rows().into_owned());
            rows.map(|(index, replacement)| Edit { index, replacement })
        };
        let edits = plan.edits.iter().flat_map(of_rows).collect();
        self.apply_to_rows(PrunePlan { edits, ..plan });
    }

    /// Turns a plan for rows into one for the messages that they belong to.
    pub(crate) fn for_messages(&self, plan: PrunePlan) -> PrunePlan {
        let positions = self.message_positions(plan.edits.iter().map(|edit| edit.index));
        let mut edited: HashMap<_, _> = plan.edits.into_iter().map(|edit| (edit.index, edit.replacement)).collect();
        let of_message = |index| {
            let rows = self.given.rows_of(index, self.rows.len());
            let rows = Vec::from_iter(rows.map(|at| edited.remove(&at).unwrap_or_else(|| self.rows[at].clone())));
            Edit { index, replacement: shape::join(&rows) }
        };
        PrunePlan { edits: positions.into_iter().map(of_message).collect(), ..plan }
    }

    pub(crate) fn apply_to_rows(&mut self, plan: PrunePlan) {
        self.rearm_tokens = plan.rearm_tokens.unwrap_or(self.rearm_tokens);
        let changed = Vec::from_iter(plan.edits.iter().map(|edit| edit.index));
        let first = changed.iter().copied().fold(self.entries.len(), usize::min);
        for edit in plan.edits {
            self.replace(edit.index, edit.replacement);
        }
        self.given.update(&self.rows, changed.into_iter());
        let mut total = self.tokens_before(first);
        for entry in &mut self.entries[first..] {
            total += entry.tokens;
            entry.total = total;
        }
    }

    fn replace(&mut self, at: usize, message: Message) {
        let Some(held) = self.rows.get_mut(at) else { return };
        self.entries[at].tokens = message.tokens();
        *held = message;
        self.with_images.remove(&at);
        if let Some(Bulky { chars, handle }) = self.bulky.remove(&at) {
            self.bulky_by_chars.remove(&(chars, at));
            let equals = self.bulky_by_body.entry(handle).or_default();
            equals.remove(&at);
            if equals.len() < 2 {
                self.repeated.remove(&handle);
            }
        }
        self.classify(at);
    }

    /// Adds a tool result to the indexes that the planner uses: results with images, bulky ones and duplicates.
    fn classify(&mut self, at: usize) {
        let message = &self.rows[at];
        if !message.is_tool_result() {
            return;
        }
        if content::count_images(message.content()) > 0 {
            self.with_images.insert(at);
        }
        let chars = message.text().chars().count() as u64;
        if chars < STUB_CHARS as u64 || message.content().as_str().is_some_and(stub::is_stub) {
            return;
        }
        let handle = message.body_handle();
        self.bulky.insert(at, Bulky { chars, handle });
        self.bulky_by_chars.insert((chars, at));
        let equals = self.bulky_by_body.entry(handle).or_default();
        equals.insert(at);
        if equals.len() > 1 {
            self.repeated.insert(handle);
        }
    }

    /// Records where the rows at these positions are now stored.
    pub(crate) fn set_origins(&mut self, origins: &[(usize, Origin)]) {
        for (at, origin) in origins {
            self.unwritten.remove(at);
            self.rows[*at].origin = origin.clone();
        }
        self.given.update(&self.rows, origins.iter().map(|&(at, _)| at));
    }

    pub(crate) fn tokens_in(&self, range: Range<usize>) -> u64 {
        self.tokens_before(range.end) - self.tokens_before(range.start)
    }

    pub(crate) fn tokens_before(&self, at: usize) -> u64 {
        self.entries[..at].last().map_or(0, |entry| entry.total)
    }

    fn turns(&self) -> u64 {
        self.entries.last().map_or(0, |entry| entry.turns)
    }

    /// The number of requests made after the message at this position was added.
    pub(super) fn turns_after(&self, at: usize) -> u64 {
        self.entries.get(at).map_or(0, |entry| self.turns() - entry.turns)
    }

    /// The positions of each group of identical results, oldest first.
    pub(super) fn repeats(&self) -> impl Iterator<Item = &BTreeSet<usize>> {
        self.repeated.iter().filter_map(|handle| self.bulky_by_body.get(handle))
    }

    /// The call that the result at this position answers.
    pub(super) fn call_of(&self, at: usize) -> Call<'_> {
        let call = self.entries[at].call.and_then(|(turn, position)| self.rows[turn].tool_calls().get(position));
        Call::new(call.unwrap_or(&Value::Null), self.rows[at].tool_name())
    }

    /// The position of the message with the call that the result at this position answers.
    pub(crate) fn caller_of(&self, at: usize) -> Option<usize> {
        self.entries[at].call.map(|(turn, _)| turn)
    }

    /// The fewest rows that an unchanged start must have for the provider to find it in its cache.
    pub(crate) fn shortest_cached_start(&self, cache: CacheKind) -> usize {
        if cache == CacheKind::Prefix {
            return 0;
        }
        let mut blocks = 0;
        let is_within = |row: &&Message| {
            let thoughts = row.get("reasoning_details").and_then(Value::as_array).map_or(0, Vec::len);
            let parts = content::parts(row.content()).len().max(usize::from(!row.content().is_null()));
            blocks += if row.is_tool_result() { 1 } else { (thoughts + parts + row.tool_calls().len()).max(1) };
            blocks <= LOOK_BACK_BLOCKS
        };
        self.rows.len() - self.rows.iter().rev().take_while(is_within).count()
    }

    pub(super) fn head_len(&self, policy: &Policy) -> usize {
        let system = self.rows.first().is_some_and(|message| message.role() == "system");
        usize::from(system).saturating_add(if self.compacted { 0 } else { policy.protect_first_n })
    }

    /// The position of the last assistant message. The model has not yet seen the results after it.
    pub(crate) fn unseen_start(&self) -> usize {
        let turns = self.turns();
        self.entries.partition_point(|entry| entry.turns < turns)
    }
}

impl FromIterator<Message> for Transcript {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        let mut transcript = Self::default();
        messages.into_iter().for_each(|message| transcript.push(message));
        transcript
    }
}
