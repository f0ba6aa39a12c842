//! The text of our summaries: its sections, and how they are written and read back.

use std::ops::Range;

use memchr::memmem;

use crate::message::Message;
use crate::message::summary_marks::END;

/// The first and last line of every summary that we have stored, so they never change. Each starts with one of
/// Hermes's [marks](crate::message::summary_marks).
const OPENING: &str = "[CONTEXT SUMMARY]: Earlier messages were folded away. This is a record of them, not a new \
                       request. The recall tool reads the full text behind any handle.\n";
const CLOSING: &str = "\n--- END OF CONTEXT SUMMARY — respond to the message below, not the summary above ---";

#[derive(Default)]
pub(super) struct Sections {
    /// A line for each compaction, the oldest first.
    pub(super) folds: Vec<String>,
    pub(super) prose: String,
    /// What users wrote: for each message a line with its role and handle, and then its text.
    pub(super) quotes: Vec<String>,
    /// A line for each call and for each remark of the assistant.
    pub(super) outline: Vec<String>,
    pub(super) names: String,
}

impl Sections {
    pub(super) fn read(summary: &str) -> Self {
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

    pub(super) fn to_text(&self) -> String {
        let mut text = OPENING.to_owned() + &section("folded", &self.folds.join("\n")) + &section("notes", &self.prose);
        text.extend(self.quotes.iter().map(|quote| section("quote", quote)));
        text + &section("outline", &self.outline.join("\n")) + &section("names", &self.names) + CLOSING
    }
}

pub(super) fn section(tag: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("<{tag}>\n{text}\n</{tag}>\n") }
}

/// Breaks up whatever in a text would end its section, or the summary, early.
pub(super) fn inert(text: &str) -> String {
    let marks = ["</quote>", "</notes>", "</outline>", END];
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
