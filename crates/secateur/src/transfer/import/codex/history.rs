//! Which turns of a thread Codex would resume, as its compactions, rollbacks and reverts decide.

use std::collections::HashMap;

use super::items;
use crate::error::Result;
use crate::hermes::row::RowState;
use crate::hermes::version::{Key, key_of};
use crate::transfer::import::LeftOut;
use crate::transfer::import::source::{Json, Object};
use crate::transfer::import::turn::Turn;

/// How many turns before and after a prompt's event its message is looked for.
const PROMPT_REACH: usize = 8;

#[derive(Default)]
pub(super) struct History {
    pub(super) turns: Vec<Turn>,
    /// One for each turn of the earlier records.
    spans: Vec<Span>,
    /// The position of the current record in the thread, and whether it comes from a fork's source.
    ordinal: i64,
    is_inherited: bool,
    /// The prompts that events have announced, each with the number of turns before it.
    announced: Vec<(usize, Turn)>,
}

/// The ordinals between which a turn was live.
struct Span {
    start: i64,
    end: Option<i64>,
    /// Whether a compaction made it as a copy of an earlier turn.
    is_copy: bool,
}

impl History {
    pub(super) fn begin_record(&mut self, ordinal: Option<i64>, is_inherited: bool) {
        self.note_new_turns();
        self.ordinal = ordinal.unwrap_or(self.ordinal.saturating_add(1));
        self.is_inherited = is_inherited;
    }

    fn note_new_turns(&mut self) {
        for turn in &mut self.turns[self.spans.len()..] {
            turn.is_inherited |= self.is_inherited;
            self.spans.push(Span { start: self.ordinal, end: None, is_copy: false });
        }
    }

    fn live(&self) -> Vec<usize> {
        (0..self.spans.len()).filter(|&at| self.turns[at].state == RowState::Live).collect()
    }

    fn end(&mut self, at: usize, state: RowState) {
        self.turns[at].state = state;
        self.spans[at].end = Some(self.ordinal);
    }

    /// Withdraws the last `count` prompts, and all that followed them.
    pub(super) fn roll_back(&mut self, count: i64) {
        let prompts = (0..self.spans.len()).rev();
        let prompts = prompts.filter(|&at| self.turns[at].state == RowState::Live && self.turns[at].is_prompt());
        let Some(first) = prompts.take(count.try_into().unwrap_or(0)).last() else { return };
        for at in first..self.spans.len() {
            if self.turns[at].state == RowState::Live {
                self.end(at, RowState::Withdrawn);
            }
        }
    }

    /// Goes back to how things were before the record with this ordinal.
    pub(super) fn revert_to(&mut self, ordinal: i64) {
        for (turn, span) in self.turns.iter_mut().zip(&mut self.spans) {
            if span.start >= ordinal {
                turn.state = RowState::Withdrawn;
                // Ordinals are given out again after a revert, so no later one may bring this turn back.
                span.end = Some(i64::MIN);
            } else if span.end.take_if(|end| *end >= ordinal).is_some() {
                turn.state = RowState::Live;
            }
        }
    }

    /// Replaces the live turns with those that the record lists. Early records have only the summary, which Codex puts
    /// after the user's prompts.
    pub(super) fn compact(&mut self, mut record: Object<'_>, time: Option<f64>, left_out: &mut LeftOut) -> Result<()> {
        let live = self.live();
        let mut replacement = Vec::new();
        let summary = record.take_string("message").filter(|summary| summary.text != "\"\"");
        match record.take("replacement_history").and_then(Json::items) {
            Some(listed) => (listed.into_iter().filter_map(Json::object))
                .try_for_each(|item| items::add(&mut replacement, item, time, left_out))?,
            None => {
                let Some(summary) = summary else {
                    left_out.add("\"compacted\" records");
                    return Ok(());
                };
                replacement.extend(live.iter().map(|&at| &self.turns[at]).filter(|turn| turn.is_prompt()).cloned());
                replacement.push_mut(Turn::new("user", time)).say(summary);
            }
        }
        left_out.add_keys(&record, "compactions");

        let sources = self.sources_of(&replacement, &live);
        live.into_iter().for_each(|at| self.end(at, RowState::Archived));
        // Turns stay where they are for as long as they come in their old order, with nothing new between them.
        let mut last_kept = Some(None);
        for (turn, source) in replacement.into_iter().zip(sources) {
            last_kept = last_kept.filter(|last| source > *last).map(|_| source);
            if let Some(Some(kept)) = last_kept {
                self.turns[kept].state = RowState::Live;
                self.spans[kept].end = None;
                continue;
            }
            let mut turn = source.map_or(turn, |source| self.turns[source].clone());
            turn.state = RowState::Live;
            turn.is_inherited |= self.is_inherited;
            self.turns.push(turn);
            self.spans.push(Span { start: self.ordinal, end: None, is_copy: source.is_some() });
        }
        Ok(())
    }

    /// For each of these turns, the live one that it repeats. Codex keeps the latest prompts, so those are matched
    /// first.
    fn sources_of(&self, turns: &[Turn], live: &[usize]) -> Vec<Option<usize>> {
        let key = |turn: &Turn| key_of((&turn.role, &turn.parts, &turn.calls, &turn.answers));
        let mut by_content: HashMap<Key, Vec<usize>> = HashMap::new();
        live.iter().for_each(|&at| by_content.entry(key(&self.turns[at])).or_default().push(at));
        let mut sources: Vec<_> = turns.iter().rev().map(|turn| by_content.get_mut(&key(turn))?.pop()).collect();
        sources.reverse();
        sources
    }

    /// Notes a prompt that an event reports. It is kept if no message has it, as when a turn is cancelled at once.
    pub(super) fn expect_prompt(&mut self, text: Option<Json<'_>>, time: Option<f64>) {
        let mut prompt = Turn::new("user", time);
        text.into_iter().for_each(|text| prompt.say(text));
        prompt.state = RowState::Withdrawn;
        self.announced.push((self.turns.len(), prompt));
    }

    pub(super) fn into_turns(mut self) -> Vec<Turn> {
        self.note_new_turns();
        self.announced.retain(|(position, prompt)| {
            let text = prompt.text();
            let mut near = self.turns.iter().skip(position.saturating_sub(PROMPT_REACH)).take(2 * PROMPT_REACH);
            !text.trim().is_empty() && !near.any(|turn| turn.role == "user" && turn.text().contains(text.trim()))
        });
        let mut unsent = self.announced.into_iter().peekable();
        let mut turns = Vec::with_capacity(self.turns.len());
        for (at, (turn, span)) in self.turns.into_iter().zip(self.spans).enumerate() {
            turns.extend(std::iter::from_fn(|| unsent.next_if(|(position, _)| *position == at)).map(|(_, it)| it));
            // A withdrawn copy would make Hermes hide the turn that it was copied from.
            if !(span.is_copy && turn.state == RowState::Withdrawn) {
                turns.push(turn);
            }
        }
        turns.extend(unsent.map(|(_, prompt)| prompt));
        turns
    }
}
