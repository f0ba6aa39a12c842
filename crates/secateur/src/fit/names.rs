//! The summary's index of the paths and identifiers in use.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use crate::json;
use crate::message::{Handle, Message};

const NAME_BYTES: std::ops::RangeInclusive<usize> = 5..=160;

/// What one mention counts. A name that the agent has used is more likely to be used again than one that it has only
/// seen in a result.
const IN_ARGUMENTS: f64 = 1.0;
const IN_CONVERSATION: f64 = 0.5;
const IN_RESULT: f64 = 0.1;

/// The runs of letters, digits and `_./-` that are not plain words, numbers or handles.
fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let runs = text.split(|c: char| !(c.is_ascii_alphanumeric() || "_./-".contains(c)));
    runs.map(|run| run.trim_end_matches(['.', '/', '-']).trim_start_matches('-')).filter(|name| {
        NAME_BYTES.contains(&name.len())
            && !name.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
            && name.bytes().any(|byte| byte.is_ascii_alphabetic())
            && !(name.len() == 16 && name.parse::<Handle>().is_ok())
    })
}

/// JSON text with its strings decoded, so that an escape does not stick to the name after it.
fn decoded(text: &str) -> Cow<'_, str> {
    fn add_strings(value: &serde_json::Value, strings: &mut String) {
        match value {
            serde_json::Value::String(text) => strings.extend([text, " "]),
            serde_json::Value::Array(items) => items.iter().for_each(|item| add_strings(item, strings)),
            serde_json::Value::Object(members) => members.iter().for_each(|(key, item)| {
                strings.extend([key, " "]);
                add_strings(item, strings);
            }),
            _ => {}
        }
    }
    let Some(Ok(value)) = text.starts_with(['{', '[']).then(|| json::parse(text)) else { return text.into() };
    let mut strings = String::new();
    add_strings(&value, &mut strings);
    strings.into()
}

/// The texts of a row, each with what a mention in it counts.
fn texts_of(row: &Message) -> Vec<(String, f64)> {
    let arguments = row.tool_calls().iter().filter_map(|call| call["function"]["arguments"].as_str());
    let mut texts = Vec::from_iter(arguments.map(|text| (decoded(text).into_owned(), IN_ARGUMENTS)));
    texts.push((decoded(&row.text()).into_owned(), if row.is_tool_result() { IN_RESULT } else { IN_CONVERSATION }));
    texts
}

#[derive(Default)]
pub(super) struct Index {
    scores: HashMap<String, f64>,
}

impl Index {
    /// Starts from an earlier index, whose order says how much each name was used.
    pub(super) fn after(earlier: &str) -> Self {
        let names = Vec::from_iter(names_in(earlier));
        let score = |rank: usize| IN_ARGUMENTS * (1.0 - rank as f64 / names.len() as f64);
        Self { scores: names.iter().enumerate().map(|(rank, &name)| (name.to_owned(), score(rank))).collect() }
    }

    /// Counts the mentions in these rows, the later ones more.
    pub(super) fn add<'a>(&mut self, rows: impl ExactSizeIterator<Item = &'a Message>) {
        let count = rows.len() as f64;
        for (at, row) in rows.enumerate() {
            let recency = 0.5 + 0.5 * at as f64 / count;
            texts_of(row).iter().for_each(|(text, weight)| self.add_text(text, weight * recency));
        }
    }

    /// Counts the mentions in a quote or a line of the earlier summary, whose index left them out.
    pub(super) fn add_summarized(&mut self, text: &str) {
        self.add_text(text, IN_CONVERSATION);
    }

    fn add_text(&mut self, text: &str, weight: f64) {
        for name in HashSet::<_>::from_iter(names_in(text)) {
            match self.scores.get_mut(name) {
                Some(score) => *score += weight,
                None => _ = self.scores.insert(name.to_owned(), weight),
            }
        }
    }

    /// Leaves out the names that the model can still see in this row.
    pub(super) fn remove_shown_in(&mut self, row: &Message) {
        texts_of(row).iter().for_each(|(text, _)| self.remove_shown(text));
    }

    pub(super) fn remove_shown(&mut self, text: &str) {
        names_in(text).for_each(|name| _ = self.scores.remove(name));
    }

    /// The most used names first, in at most this many bytes.
    pub(super) fn into_text(self, max_bytes: usize) -> String {
        let mut ranked = Vec::from_iter(self.scores);
        ranked.sort_unstable_by(|(one, its), (other, others)| others.total_cmp(its).then(one.cmp(other)));
        let mut text = String::new();
        for (name, _) in ranked {
            if text.len() + name.len() < max_bytes {
                text.extend([&name, " "]);
            }
        }
        text.trim_end().to_owned()
    }
}
