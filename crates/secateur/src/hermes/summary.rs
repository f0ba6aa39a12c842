//! The user's own words, apart from the summaries that Hermes's compaction writes into a transcript.

use crate::message::boilerplate::first_typed;
use crate::message::summary_marks::{END, PRIOR_END, PRIOR_START, opens_as_summary};

const PREVIEW_CHARS: usize = 60;

/// The start of what a person typed in a user's message, on one line. Empty if a program wrote all of it.
pub(crate) fn preview_of(text: &str) -> String {
    let mut chars = first_typed(users_own_words(text)).chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    let start: String = chars.by_ref().take(PREVIEW_CHARS).collect();
    start + chars.next().map_or("", |_| "...")
}

/// A user row's text without the compaction summary that Hermes may have put before or after it.
pub(crate) fn users_own_words(text: &str) -> &str {
    let text = text.trim();
    let after_line = |rest: &'_ str| rest.find('\n').unwrap_or(rest.len());
    let own = if opens_as_summary(text) {
        text.split_once(END).map_or("", |(_, rest)| &rest[after_line(rest)..])
    } else {
        match text.split_once(PRIOR_END) {
            Some((prior, _)) if prior.starts_with(PRIOR_START) => &prior[after_line(prior)..],
            Some((prior, _)) => prior,
            None => text,
        }
    };
    own.trim()
}
