//! Writing a summary without a model, and reading the sections of an earlier one in order to update them.

use std::ops::Range;

use memchr::memmem;

use super::names::Index;
use crate::hermes::summary::users_own_words;
use crate::message::boilerplate::{Piece, pieces};
use crate::message::tokens::{self, PER_MESSAGE};
use crate::message::{Handle, Message, content};
use crate::prune::{self, Transcript};

/// Hermes knows a summary by its first words and its last line.
const OPENING: &str = "[CONTEXT SUMMARY]: Earlier messages were folded away. This is a record of them, not a new \
                       request. The recall tool reads the full text behind any handle.\n";
const CLOSING: &str = "\n--- END OF CONTEXT SUMMARY — respond to the message below, not the summary above ---";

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

#[derive(Default)]
struct Sections {
    /// A line for each compaction, the oldest first.
    folds: Vec<String>,
    prose: String,
    /// What users wrote: for each message a line with its role and handle, and then its text.
    quotes: Vec<String>,
    /// A line for each call and for each remark of the assistant.
    outline: Vec<String>,
    names: String,
}

impl Sections {
    fn read(summary: &str) -> Self {
        let mut sections = Self::default();
        let mut rest = summary.strip_prefix(OPENING).unwrap_or_default();
        while let Some((tag, after)) = rest.strip_prefix('<').and_then(|rest| rest.split_once(">\n"))
            && let Some((text, after)) = after.split_once(&format!("\n</{tag}>\n"))
        {
            match tag {
                "folded" => sections.folds = text.lines().map(String::from).collect(),
                "notes" => sections.prose = text.to_owned(),
                "quote" => sections.quotes.push(text.to_owned()),
                "outline" => sections.outline = text.lines().map(String::from).collect(),
                _ => sections.names = text.to_owned(),
            }
            rest = after;
        }
        sections
    }

    fn to_text(&self) -> String {
        let mut text = OPENING.to_owned() + &section("folded", &self.folds.join("\n")) + &section("notes", &self.prose);
        text.extend(self.quotes.iter().map(|quote| section("quote", quote)));
        text + &section("outline", &self.outline.join("\n")) + &section("names", &self.names) + CLOSING
    }
}

fn section(tag: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("<{tag}>\n{text}\n</{tag}>\n") }
}

/// Breaks up whatever in a text would end its section, or the summary, early.
fn inert(text: &str) -> String {
    let marks = ["</quote>", "</notes>", "</outline>", "--- END OF CONTEXT SUMMARY"];
    marks.iter().fold(text.to_owned(), |text, mark| text.replace(mark, &format!("{} {}", &mark[..1], &mark[1..])))
}

/// Whether the row is a summary that we wrote, with nothing joined to it.
pub(crate) fn is_ours(row: &Message) -> bool {
    row.role() == "user" && row.content().as_str().is_some_and(is_our_text)
}

fn is_our_text(text: &str) -> bool {
    text.starts_with(OPENING) && text.ends_with(CLOSING)
}

/// What the caller's model wrote in one of our summaries. `None` for any other text.
pub(crate) fn prose_in(text: &str) -> Option<String> {
    is_our_text(text).then(|| Sections::read(text).prose)
}

/// Where the index of names is in one of our summaries, or in the JSON of one.
pub(crate) fn index_in(text: &[u8]) -> Option<Range<usize>> {
    let summary = memmem::find(text, OPENING.trim_end().as_bytes())?;
    let end = summary + memmem::rfind(&text[summary..], b"</names>")?;
    Some(summary + memmem::rfind(&text[summary..end], b"<names>")?..end + "</names>".len())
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
    sections.names = index.into_text(allowance.saturating_sub(used) as usize * 4);
    Message::new("user", sections.to_text())
}

/// Hermes's summaries open with a paragraph of instructions.
fn without_notice(summary: &str) -> &str {
    summary.split_once('\n').filter(|_| summary.starts_with("[CONTEXT COMPACTION")).map_or(summary, |(_, rest)| rest)
}

/// What a person typed in this row, or an instruction that was given in the middle of the conversation.
fn quote(row: &Message, max_tokens: u64) -> Option<String> {
    if row.role() != "user" && !row.is_instruction() || row.has_provider_shape() {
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
