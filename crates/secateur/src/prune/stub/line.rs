//! Text helpers for stubs: flattening to one line, truncating and formatting counts.

use std::sync::LazyLock;

use regex::Regex;

const ELLIPSIS: &str = "...";
/// More than any stub can show. Longer text is cut before it is cleaned.
const SOURCE_CHARS: usize = 2000;

pub(super) static COLOUR_CODE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[A-Za-z]"));

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a pattern written in this crate is valid")
}

/// Collapses white space and control characters, and rewrites `recall:` so that it cannot be mistaken for a handle.
pub(super) fn one_line(text: &str) -> String {
    let end = text.char_indices().nth(SOURCE_CHARS).map_or(text.len(), |(at, _)| at);
    let plain =
        if text[..end].contains('\x1b') { COLOUR_CODE.replace_all(&text[..end], "") } else { text[..end].into() };
    let words = plain.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").replace(crate::message::handle::PREFIX, "recall ")
}

/// The start of a text, in at most `chars` characters.
pub(super) fn clip(text: &str, chars: usize) -> String {
    if text.chars().nth(chars).is_none() {
        return text.to_owned();
    }
    text.chars().take(chars.saturating_sub(ELLIPSIS.len())).chain(ELLIPSIS.chars()).take(chars).collect()
}

/// As [`clip`], but keeps the end of the text, which is the most informative part of a path.
pub(super) fn clip_start(text: &str, chars: usize) -> String {
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    reversed(&clip(&reversed(text), chars))
}

/// As [`clip`], but first shortens long paths to their last folder and file name.
pub(super) fn abridge(text: &str, chars: usize) -> String {
    static FOLDERS: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(^|[ '"])~?(?:/[^ /:'"]+){3,}(/[^ /:'"]+/)"#));
    let fits = text.chars().nth(chars).is_none();
    if fits { text.to_owned() } else { clip(&FOLDERS.replace_all(text, "$1...$2"), chars) }
}

/// A count with thousands commas.
pub(super) fn grouped(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}
