//! Estimates a message's tokens the way Hermes does, so that token thresholds mean the same in both.

use serde_json::Value;

use super::{Message, content, name_and_arguments};
use crate::json;

pub(crate) const PER_MESSAGE: u64 = 10;
pub(crate) const BYTES_PER_TOKEN: usize = 4;
const PER_IMAGE: u64 = 1500;

pub(super) fn of_row(message: &Message) -> u64 {
    let sent_instead = message.text_at("api_content").filter(|_| matches!(message.role(), "user" | "assistant"));
    let body = match sent_instead {
        Some(text) if !text.is_empty() => of_text(text, 0),
        _ => of_content(message.content()) + message.only_in_note().map_or(0, of_item),
    };
    PER_MESSAGE + body + message.tool_calls().iter().map(of_call).sum::<u64>() + of_reasoning(message)
}

/// The tokens of a row's text and call arguments alone, which every provider sends to the model.
pub(crate) fn of_words(row: &Message) -> u64 {
    let arguments = row.tool_calls().iter().filter_map(|call| name_and_arguments(call).1.as_str());
    by_characters(&row.text()) + arguments.map(by_characters).sum::<u64>()
}

/// The longest start of a text that has at most this many tokens.
pub(crate) fn start_within(text: &str, tokens: u64) -> &str {
    let mut bytes_left = tokens.saturating_mul(BYTES_PER_TOKEN as u64);
    for (at, c) in text.char_indices() {
        match bytes_left.checked_sub(if is_dense(c) { BYTES_PER_TOKEN } else { c.len_utf8() } as u64) {
            Some(left) => bytes_left = left,
            None => return &text[..at],
        }
    }
    text
}

pub(crate) fn of_plain(text: &str) -> u64 {
    of_text(text, 0)
}

/// A Responses item of a kind that has no chat equivalent.
fn of_item(value: &Value) -> u64 {
    match value {
        Value::String(text) if text.starts_with("data:image/") => PER_IMAGE,
        Value::String(text) => of_plain(text),
        Value::Array(items) => items.iter().map(of_item).sum(),
        Value::Object(_) if value["type"] == "image_generation_call" => PER_IMAGE,
        Value::Object(members) => members.values().map(of_item).sum(),
        _ => 0,
    }
}

fn of_content(body: &Value) -> u64 {
    match body {
        Value::String(text) => of_text(text, 0),
        _ => by_characters(&content::text(body)) + PER_IMAGE * content::count_images(body) as u64,
    }
}

/// One token for each East Asian character, and one for every four other bytes.
fn of_text(text: &str, more_bytes: usize) -> u64 {
    let dense = count_dense(text);
    (dense + (text.len() - 3 * dense + more_bytes).div_ceil(BYTES_PER_TOKEN)) as u64
}

fn count_dense(text: &str) -> usize {
    if text.is_ascii() { 0 } else { text.chars().filter(|&c| is_dense(c)).count() }
}

fn is_dense(c: char) -> bool {
    matches!(c, '\u{1100}'..='\u{11ff}' | '\u{2e80}'..='\u{9fff}' | '\u{a960}'..='\u{a97f}'
        | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}' | '\u{ff00}'..='\u{ffef}')
}

/// Hermes counts the Python `repr` of a call: its strings, plus quotes, separators and escapes.
fn of_call(call: &Value) -> u64 {
    fn add_string(text: &str, strings: &mut String) -> usize {
        strings.push_str(text);
        let quotes_escaped = text.contains('"');
        2 + text.bytes().filter(|&b| matches!(b, b'\\' | b'\n' | b'\r' | b'\t') || b == b'\'' && quotes_escaped).count()
    }
    fn punctuation(value: &Value, strings: &mut String) -> usize {
        match value {
            Value::String(text) => add_string(text, strings),
            Value::Array(items) => items.iter().map(|item| 2 + punctuation(item, strings)).sum::<usize>().max(2),
            Value::Object(members) => {
                members.iter().map(|(key, item)| 4 + add_string(key, strings) + punctuation(item, strings)).sum()
            }
            scalar => scalar.to_string().len(),
        }
    }
    let mut strings = String::new();
    let more_bytes = punctuation(call, &mut strings);
    of_text(&strings, more_bytes)
}

fn of_reasoning(message: &Message) -> u64 {
    let items = |key| message.get(key).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let plain = ["reasoning_content", "reasoning"].into_iter().filter_map(|key| message.text_at(key));
    let thought = plain.into_iter().find(|text| !text.trim().is_empty()).map(by_characters).unwrap_or_else(|| {
        let texts = |detail: &Value| -> u64 {
            ["text", "thinking", "summary"].iter().filter_map(|key| detail.get(key)?.as_str()).map(by_characters).sum()
        };
        items("reasoning_details").iter().map(texts).sum()
    });
    let replayed = items("codex_reasoning_items").iter().chain(items("codex_message_items")).map(|item| {
        let sealed = item.get("encrypted_content").and_then(Value::as_str).map_or(0, str::len);
        (json::spell(item).len().saturating_sub(sealed) / BYTES_PER_TOKEN) as u64
    });
    thought + replayed.sum::<u64>()
}

/// Hermes counts such a text by its characters alone, which for East Asian ones would be a quarter of the truth.
fn by_characters(text: &str) -> u64 {
    let dense = count_dense(text);
    (dense + (text.chars().count() - dense) / BYTES_PER_TOKEN) as u64
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_costs_what_hermes_says() {
        let vectors = [("", 0), ("abcd", 1), ("abcde", 2), ("日本語", 3), ("日本語abc", 4), ("привет", 3), ("😀", 1)];
        for (text, tokens) in vectors {
            assert_eq!(of_text(text, 0), tokens, "{text}");
        }
    }

    #[test]
    fn a_call_costs_what_hermes_says() {
        let function = json!({"name": "terminal", "arguments": r#"{"command": "ls"}"#});
        let turn = json!({"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": function}]});
        assert_eq!(Message::from_value(turn).unwrap().tokens(), 35);
    }

    #[test]
    fn an_image_has_a_flat_price_and_reasoning_counts_once() {
        let parts = json!([{"type": "text", "text": "abcdefgh"}, {"type": "image_url", "image_url": {"url": "x"}}]);
        let turn = json!({"role": "assistant", "content": parts, "reasoning": "abcd", "reasoning_content": "abcd"});
        assert_eq!(Message::from_value(turn).unwrap().tokens(), 10 + 2 + 1500 + 1);
    }
}
