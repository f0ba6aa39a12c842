//! What the user typed while Claude Code was working. Most of it becomes a message later, but some is only in the
//! queue.

use std::collections::VecDeque;

use crate::hermes::row::RowState;
use crate::transfer::import::anthropic;
use crate::transfer::import::source::Object;
use crate::transfer::import::turn::Turn;

/// How many of the latest undelivered prompts a new record is compared with.
const LOOK_BACK: usize = 64;

#[derive(Default)]
pub(super) struct Queue {
    /// The prompts that have not become a message, the oldest first.
    undelivered: VecDeque<Prompt>,
}

struct Prompt {
    turn: Turn,
    text: String,
    is_waiting: bool,
}

impl Queue {
    pub(super) fn apply(&mut self, mut record: Object<'_>, time: Option<f64>) {
        let operation = record.take_text("operation").unwrap_or_default();
        record.0.retain(|(key, value)| key == "content" && !value.is_null());
        let mut given = Vec::new();
        if record.has("content") {
            anthropic::add(&mut given, None, "user", record, time);
        }
        let text = given.first().map(|turn| turn.text().trim().to_owned());
        if operation == "enqueue" {
            if let Some((mut turn, text)) = given.into_iter().next().zip(text) {
                // The model has not seen a prompt that is still waiting, or that the user took back.
                turn.state = RowState::Withdrawn;
                self.undelivered.push_back(Prompt { turn, text, is_waiting: true });
            }
            return;
        }
        let is_meant =
            |prompt: &&mut Prompt| prompt.is_waiting && text.as_ref().is_none_or(|text| *text == prompt.text);
        let most = if operation == "popAll" { LOOK_BACK } else { 1 };
        let start = self.undelivered.len().saturating_sub(LOOK_BACK);
        for prompt in self.undelivered.range_mut(start..).filter(is_meant).take(most) {
            prompt.is_waiting = false;
            // It was passed to the model during the turn. Older releases log no message for that, and do not resume it.
            if operation == "remove" {
                prompt.turn.state = RowState::Archived;
            }
        }
    }

    /// Forgets the prompts that this message delivers. It may join several.
    pub(super) fn note_delivery(&mut self, message: &Turn) {
        if self.undelivered.is_empty() {
            return;
        }
        let text = message.text();
        let mut recent = self.undelivered.split_off(self.undelivered.len().saturating_sub(LOOK_BACK));
        match recent.iter().rposition(|prompt| prompt.text == text.trim()) {
            Some(exact) => _ = recent.remove(exact),
            None => recent.retain(|prompt| !prompt.is_in(&text)),
        }
        self.undelivered.append(&mut recent);
    }

    /// Puts the undelivered prompts among the turns, by their times.
    pub(super) fn merge_undelivered(self, turns: Vec<Turn>) -> Vec<Turn> {
        let mut prompts = self.undelivered.into_iter().map(|prompt| prompt.turn).filter(Turn::is_prompt).peekable();
        let mut merged = Vec::with_capacity(turns.len());
        for turn in turns {
            // Nothing goes between a call and its result.
            let is_due = |prompt: &Turn| turn.role != "tool" && prompt.time < turn.time;
            merged.extend(std::iter::from_fn(|| prompts.next_if(is_due)));
            merged.push(turn);
        }
        merged.extend(prompts);
        merged
    }
}

impl Prompt {
    fn is_in(&self, message: &str) -> bool {
        let (command, arguments) = self.text.split_once(char::is_whitespace).unwrap_or((&self.text, ""));
        let is_command = message.contains(&format!("<command-name>{command}<")) && message.contains(arguments.trim());
        is_command || format!("\n{message}\n").contains(&format!("\n{}\n", self.text))
    }
}
