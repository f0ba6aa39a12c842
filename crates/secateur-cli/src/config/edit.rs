//! Minimal in-place edits of YAML text. The caller must parse the result to verify it.
//!
//! This is our own code because the file is the user's: YAML serializers drop its comments, quoting and line ends. A
//! real parser still finds the positions (see `outline`), and only the splicing is done here.

use std::ops::Range;

use serde_json::{Value, json};

use super::outline::{Node, Shape};
use super::parse_value;

const LINE_ENDS: [char; 2] = ['\r', '\n'];

pub(super) fn set(text: &str, path: &[&str], value: &Value) -> Option<String> {
    match Node::of(text) {
        Some(top) if top.shape == Shape::Mapping => set_in(text, &top, path, value),
        _ if text.is_empty() || text.ends_with(LINE_ENDS) => {
            Some(text.to_owned() + &lines(text, "", path, value) + eol(text))
        }
        _ => Some(text.to_owned() + eol(text) + &lines(text, "", path, value)),
    }
}

fn set_in(text: &str, mapping: &Node, path: &[&str], value: &Value) -> Option<String> {
    let (name, below) = path.split_first()?;
    let Some(at) = mapping.position(name) else {
        return Some(match mapping.flow {
            true => add_in_flow(text, mapping, &format!("{name}: {}", spell(&nested(below, value)))),
            false => {
                add_below(text, mapping.span.end, &lines(text, indent(text, mapping.children.first()?), path, value))
            }
        });
    };
    let (key, old) = (&mapping.children[at], mapping.children.get(at + 1)?);
    let after_colon = key.after_colon(text)?;
    let is_inline = !old.span.is_empty() && (old.flow || old.children.is_empty());
    if old.shape == Shape::Mapping && !below.is_empty() {
        set_in(text, old, below, value)
    } else if !below.is_empty() && !mapping.flow {
        let emptied = splice(text, after_colon..old.span.end, "");
        Some(add_below(&emptied, after_colon, &lines(text, &format!("{}  ", indent(text, key)), below, value)))
    } else if is_inline && !text[after_colon..old.span.start].contains(['|', '>']) {
        Some(splice(text, old.span.clone(), &spell(&nested(below, value))))
    } else {
        Some(splice(text, after_colon..old.span.end, &format!(" {}", spell(&nested(below, value)))))
    }
}

pub(super) fn unset(text: &str, path: &[&str]) -> Option<String> {
    let (name, above) = path.split_last()?;
    let top = Node::of(text)?;
    let mapping = top.at(above)?;
    let at = mapping.position(name)?;
    let edited = remove(text, mapping, at..at + 2)?;
    // Also remove a section that is left with no keys or comments, so that `unset` undoes `set`.
    let is_bare = |section: &Node| text[..line_start(text, section.span.start)].trim_end().ends_with(':');
    match !above.is_empty() && !mapping.flow && mapping.children.len() == 2 && is_bare(mapping) {
        true => unset(&edited, above),
        false => Some(edited),
    }
}

/// Appends an item to a non-empty list.
pub(super) fn push(text: &str, path: &[&str], item: &Value) -> Option<String> {
    let top = Node::of(text)?;
    let list = top.at(path)?;
    Some(match list.flow {
        true => add_in_flow(text, list, &spell(item)),
        false => add_below(text, list.span.end, &format!("{}- {}", indent(text, list.children.first()?), spell(item))),
    })
}

pub(super) fn remove_item(text: &str, path: &[&str], at: usize) -> Option<String> {
    remove(text, Node::of(text)?.at(path)?, at..at + 1)
}

/// Removes these children: whole lines in block style, or the entries and one comma in flow style.
fn remove(text: &str, parent: &Node, children: Range<usize>) -> Option<String> {
    let (start, end) =
        (parent.children.get(children.start)?.span.start, parent.children.get(children.end - 1)?.span.end);
    let gone = if parent.flow {
        match (parent.children[..children.start].last(), parent.children.get(children.end)) {
            (Some(previous), _) => previous.span.end..end,
            (None, Some(next)) => start..next.span.start,
            (None, None) => parent.span.start + 1..parent.span.end - 1,
        }
    } else {
        let first = line_start(text, start);
        match text[end..].find(LINE_ENDS) {
            Some(length) => first..end + length + if text[end + length..].starts_with("\r\n") { 2 } else { 1 },
            // The last line has no line end, so remove the one before it instead.
            None => first.saturating_sub(eol(text).len())..text.len(),
        }
    };
    text.get(gone.clone()).map(|_| splice(text, gone, ""))
}

fn add_in_flow(text: &str, parent: &Node, entry: &str) -> String {
    match parent.children.last() {
        Some(last) => splice(text, last.span.end..last.span.end, &format!(", {entry}")),
        None => splice(text, parent.span.start + 1..parent.span.start + 1, entry),
    }
}

/// Inserts lines after the line that contains byte offset `place`.
fn add_below(text: &str, place: usize, lines: &str) -> String {
    let end = text[place..].find(LINE_ENDS).map_or(text.len(), |length| place + length);
    splice(text, end..end, &format!("{}{lines}", eol(text)))
}

/// The block that sets the path to the value, without a final line end.
fn lines(text: &str, indent: &str, path: &[&str], value: &Value) -> String {
    let headings = path.iter().enumerate().map(|(depth, name)| format!("{indent}{}{name}:", "  ".repeat(depth)));
    format!("{} {}", headings.collect::<Vec<_>>().join(eol(text)), spell(value))
}

fn nested(path: &[&str], value: &Value) -> Value {
    path.iter().rfold(value.clone(), |inner, &name| json!({ name: inner }))
}

/// Formats a value as one line of YAML: JSON, but with spaces after separators and no quotes around plain words.
fn spell(value: &Value) -> String {
    match value {
        Value::String(word) if is_plain_word(word) => word.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(spell).collect::<Vec<_>>().join(", ")),
        Value::Object(keys) => {
            let entry = |(key, value): (&String, _)| format!("{}: {}", spell(&key.as_str().into()), spell(value));
            format!("{{{}}}", keys.iter().map(entry).collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}

fn is_plain_word(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && parse_value(word).is_ok_and(|read| read == word)
}

fn splice(text: &str, old: Range<usize>, new: &str) -> String {
    [&text[..old.start], new, &text[old.end..]].concat()
}

fn eol(text: &str) -> &'static str {
    ["\r\n", "\n", "\r"].into_iter().find(|eol| text.contains(eol)).unwrap_or("\n")
}

fn line_start(text: &str, place: usize) -> usize {
    text[..place].rfind(LINE_ENDS).map_or(0, |at| at + 1)
}

/// The spaces that begin the node's first line.
fn indent<'a>(text: &'a str, node: &Node) -> &'a str {
    let line = &text[line_start(text, node.span.start)..];
    &line[..line.len() - line.trim_start_matches(' ').len()]
}
