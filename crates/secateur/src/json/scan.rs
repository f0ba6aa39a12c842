//! Scans JSON text for what parsing would lose or reject: long numbers, `NaN`, lone surrogates and deep nesting.
//!
//! `serde_json`'s `arbitrary_precision` would keep the numbers, but Cargo would turn it on for our users too, where it
//! breaks `flatten` and untagged enums.

use std::borrow::Cow;

use serde_json::Number;

/// The strings, brackets, numbers and words of valid JSON text, each with its offset.
fn tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let bytes = text.as_bytes();
    let is_separator = |byte: &u8| matches!(byte, b',' | b':') || byte.is_ascii_whitespace();
    let ends_word = move |byte: &u8| is_separator(byte) || matches!(byte, b'[' | b']' | b'{' | b'}' | b'"');
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + bytes.get(end..)?.iter().position(|byte| !is_separator(byte))?;
        end = start + 1;
        match bytes[start] {
            b'[' | b']' | b'{' | b'}' => {}
            b'"' => loop {
                end += memchr::memchr2(b'"', b'\\', bytes.get(end..)?)? + 1;
                if bytes[end - 1] == b'"' {
                    break;
                }
                end += 1;
            },
            _ => end += bytes[end..].iter().position(ends_word).unwrap_or(bytes.len() - end),
        }
        Some((start, text.get(start..end)?))
    })
}

/// Python's `NaN` and infinities count as numbers.
fn is_number(token: &str) -> bool {
    token.starts_with(|first| matches!(first, '0'..='9' | '-' | 'N' | 'I'))
}

fn reprinted(number: &str) -> Option<String> {
    number.parse::<Number>().ok().map(|parsed| parsed.to_string())
}

pub(crate) fn has_lone_surrogate(text: &str) -> bool {
    let has = |escape: &[u8]| memchr::memmem::find(text.as_bytes(), escape).is_some();
    (has(b"\\ud") || has(b"\\uD"))
        && tokens(text).any(|(_, token)| token.starts_with('"') && matches!(super::mend(token), Cow::Owned(_)))
}

/// Whether parsing and printing the text would change a string, or how a number is written.
pub(crate) fn changes_when_parsed(text: &str) -> bool {
    has_lone_surrogate(text)
        || tokens(text).any(|(_, token)| is_number(token) && reprinted(token).as_deref() != Some(token))
}

/// The numbers whose value parsing would change, sorted. `1.50` and `1e-07` are not among them.
pub(crate) fn rounded_numbers(text: &str) -> Vec<&str> {
    let is_rounded = |number: &&str| reprinted(number).is_none_or(|printed| digits(&printed) != digits(number));
    let mut numbers: Vec<_> =
        tokens(text).map(|(_, token)| token).filter(|token| is_number(token)).filter(is_rounded).collect();
    numbers.sort_unstable();
    numbers
}

/// The significant digits of a number.
fn digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}

/// Clamps numbers outside the range of `f64`, which the parser rejects, to `f64::MAX` or its negative.
pub(super) fn clamp_numbers(text: &str) -> String {
    let mut clamped = String::with_capacity(text.len());
    let mut copied = 0;
    for (start, token) in tokens(text) {
        if let Some(number) = token.parse::<f64>().ok().filter(|number| is_number(token) && number.is_infinite()) {
            clamped.push_str(&text[copied..start]);
            clamped.push_str(&format!("{:e}", f64::MAX.copysign(number)));
            copied = start + token.len();
        }
    }
    clamped + &text[copied..]
}

/// The nesting depth of the text's arrays and objects.
pub(crate) fn text_depth(text: &str) -> usize {
    let levels = tokens(text).scan(0_usize, |level, (_, token)| {
        match token {
            "[" | "{" => *level += 1,
            "]" | "}" => *level = level.saturating_sub(1),
            _ => {}
        }
        Some(*level)
    });
    levels.max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_lose_digits_count_as_rounded() {
        let text = r#"{"1e400 \" é\\": [1.50, 1e-07, -0, 18446744073709551615, 18446744073709551617, 1e-400, NaN]}"#;
        assert_eq!(rounded_numbers(text), ["18446744073709551617", "1e-400", "NaN"]);
        assert!(changes_when_parsed("[1.50]") && !changes_when_parsed(r#"[1.5, "1.50 \ud83d\ude00", null]"#));
    }

    #[test]
    fn brackets_in_strings_add_no_depth() {
        assert_eq!(text_depth(r#"[{"a": "[[\"[["}, []]"#), 2);
    }
}
