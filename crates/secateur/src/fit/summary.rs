//! Writing a summary without a model, or updating an earlier one.

use super::names::Index;
use super::sections::{Sections, inert, section};
use crate::hermes::summary::users_own_words;
use crate::message::boilerplate::{Piece, pieces};
use crate::message::summary_marks::HERMES_START;
use crate::message::tokens::{self, BYTES_PER_TOKEN, PER_MESSAGE};
use crate::message::{Handle, Message, content};
use crate::prune::{self, Transcript};

/// The tokens of a summary that has only the handle of its compaction.
pub(super) const SMALLEST_SUMMARY: u64 = 100;
/// The tokens of the tags around all sections, at most.
const TAG_TOKENS: u64 = 25;
/// How many compactions a summary names. The text of each names the one before it.
const FOLDS_NAMED: usize = 5;
const MAX_QUOTE_TOKENS: u64 = 1000;
const REMARK_CHARS: usize = 300;

pub(super) struct Sources<'a> {
    pub(super) transcript: &'a Transcript,
    pub(super) folded: &'a [usize],
    pub(super) kept: &'a [usize],
    pub(super) earlier_summary: Option<usize>,
}

/// The most that the prose may take of a summary's allowance.
pub(super) fn prose_tokens(allowance: u64) -> u64 {
    allowance.saturating_sub(SMALLEST_SUMMARY + TAG_TOKENS) / 3
}

/// A summary of at most `allowance` tokens. The index of names gets the room that the other sections leave.
pub(super) fn write(sources: &Sources<'_>, handle: Handle, prose: Option<&str>, allowance: u64) -> Message {
    let rows = sources.transcript.rows();
    let mut sections = sources.earlier_summary.map(|at| Sections::read(&rows[at].text())).unwrap_or_default();
    let folded = || sources.folded.iter().map(|&at| &rows[at]);
    let room = allowance.saturating_sub(SMALLEST_SUMMARY + TAG_TOKENS);
    let mut index = Index::after(&std::mem::take(&mut sections.names));
    sections.quotes.iter().chain(&sections.outline).for_each(|text| index.add_summarized(text));
    index.add(folded());

    let mut folds = std::mem::take(&mut sections.folds);
    folds.drain(..folds.len().saturating_sub(FOLDS_NAMED - 1));
    sections.folds = newest_within(folds, room / 20, 0);
    if !sources.folded.is_empty() || sections.folds.is_empty() {
        sections.folds.push(format!("{} messages {handle}", sources.folded.len()));
    }

    // A summary that another program wrote stands in for prose.
    let foreign = folded().rfind(|row| row.is_summary()).map(Message::text).filter(|_| sections.prose.is_empty());
    let prose = inert(prose.or(foreign.as_deref().map(without_notice)).unwrap_or(&sections.prose));
    sections.prose = tokens::start_within(&prose, prose_tokens(allowance)).to_owned();
    let room = room - tokens::of_plain(&sections.prose);

    let quote_room = room * 3 / 10;
    sections.quotes.extend(folded().filter_map(|row| quote(row, MAX_QUOTE_TOKENS.min(quote_room / 3))));
    sections.quotes = first_and_newest_within(std::mem::take(&mut sections.quotes), quote_room);

    let lines = sources.folded.iter().rev().filter_map(|&at| outline_line(sources.transcript, at));
    let earlier_lines = std::mem::take(&mut sections.outline);
    sections.outline = taken_within(lines.chain(earlier_lines.into_iter().rev()), room / 5, 0);

    let without_names = sections.to_text();
    index.remove_shown(&without_names);
    sources.kept.iter().for_each(|&at| index.remove_shown_in(&rows[at]));
    let used = PER_MESSAGE + tokens::of_plain(&(without_names + &section("names", " ")));
    sections.names = index.into_text(allowance.saturating_sub(used) as usize * BYTES_PER_TOKEN);
    Message::new("user", sections.to_text())
}

/// Hermes's summaries open with a paragraph of instructions.
fn without_notice(summary: &str) -> &str {
    summary.split_once('\n').filter(|_| summary.starts_with(HERMES_START)).map_or(summary, |(_, rest)| rest)
}

/// What a person typed in this row, or an instruction that was given in the middle of the conversation.
fn quote(row: &Message, max_tokens: u64) -> Option<String> {
    if row.role() != "user" && !row.is_instruction() || row.has_provider_shape() || row.is_feedback() {
        return None;
    }
    let text = row.text();
    let typed = |piece| if let Piece::Typed(words) = piece { Some(words) } else { None };
    let words = inert(&Vec::from_iter(pieces(users_own_words(&text)).into_iter().filter_map(typed)).join("\n"));
    let has_images = content::count_images(row.content()) > 0;
    let start = tokens::start_within(&words, max_tokens);
    let images = if has_images { ", with images" } else { "" };
    let clipped = if start.len() < words.len() { ", clipped" } else { "" };
    (has_images || !words.is_empty()).then(|| format!("{}{images}{clipped} {}\n{start}", row.role(), row.body_handle()))
}

fn outline_line(transcript: &Transcript, at: usize) -> Option<String> {
    let row = &transcript.rows()[at];
    if row.is_tool_result() {
        return Some(inert(&prune::describe(transcript, at)));
    }
    // What the assistant says beside a call mostly announces that call, which has a line of its own.
    let is_remark = row.role() == "assistant" && row.tool_calls().is_empty() && !row.is_summary();
    let remark = Some(prune::clip_line(&row.text(), REMARK_CHARS)).filter(|text| is_remark && !text.is_empty())?;
    Some(format!("[assistant] {} {}", inert(&remark), row.body_handle()))
}

/// As many of these texts as fit, given the newest first and returned the oldest first. Each costs `overhead` more.
fn taken_within(newest_first: impl Iterator<Item = String>, room: u64, overhead: u64) -> Vec<String> {
    let mut used = 0;
    let mut taken = Vec::from_iter(newest_first.take_while(|text| {
        used += tokens::of_plain(text) + 1 + overhead;
        used <= room
    }));
    taken.reverse();
    taken
}

fn newest_within(texts: Vec<String>, room: u64, overhead: u64) -> Vec<String> {
    taken_within(texts.into_iter().rev(), room, overhead)
}

/// The first quote usually states the task, so it outlasts later ones.
fn first_and_newest_within(mut quotes: Vec<String>, room: u64) -> Vec<String> {
    let overhead = tokens::of_plain(&section("quote", " "));
    let first = newest_within(quotes.drain(..quotes.len().min(1)).collect(), room / 2, overhead);
    let used: u64 = first.iter().map(|quote| tokens::of_plain(quote) + 1 + overhead).sum();
    [first, newest_within(quotes, room - used, overhead)].concat()
}
