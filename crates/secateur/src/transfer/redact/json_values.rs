//! Going through the strings and numbers of valid JSON, and finding what each is called.

use std::ops::Range;

/// Where the strings are, with their quotes, and the numbers.
pub(super) fn scalars(json: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (json.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
        at = start + 1;
        if bytes[start] != b'"' {
            at += bytes[at..].iter().take_while(|byte| byte.is_ascii_alphanumeric() || b".+-".contains(byte)).count();
            return Some(start..at);
        }
        loop {
            at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)? + 1;
            if bytes[at - 1] == b'"' {
                return Some(start..at);
            }
            at += 1;
        }
    })
}

/// Where a plain text has JSON objects or lists, as a log or the text of folded messages does. After a bracket that
/// opens none, the rest of its line is skipped.
pub(super) fn embedded(text: &str) -> Vec<Range<usize>> {
    // Each of these may have read to the end of the text.
    let mut long_failures_left = 16;
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(start) = memchr::memchr2(b'{', b'[', &text.as_bytes()[at..]).map(|offset| at + offset)
        && long_failures_left > 0
    {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<serde::de::IgnoredAny>();
        match values.next() {
            Some(Err(error)) => {
                long_failures_left -= usize::from(error.line() > 20);
                at = text[start..].find('\n').map_or(text.len(), |end| start + end);
            }
            _ => {
                at = start + values.byte_offset();
                found.push(start..at);
            }
        }
    }
    found
}

/// A longer text is never taken for a name.
const MOST_NAME_BYTES: usize = 100;

#[derive(Default)]
pub(super) struct Names {
    previous: String,
    previous_end: usize,
    /// The key of the list that the previous value is in.
    list: Option<String>,
    /// The latest value of a member `name` or `key`, as in `{"name": "TOKEN", "value": "..."}`.
    declared: Option<String>,
}

impl Names {
    /// The name of the value at `range`: its key, that of its list, or the flag before it. Call it for each in order.
    pub(super) fn of_next(&mut self, json: &str, range: &Range<usize>, value: &str) -> Option<String> {
        let between = String::from_iter(json[self.previous_end..range.start].split_whitespace());
        let as_name = if value.len() < MOST_NAME_BYTES { value.to_owned() } else { String::new() };
        let previous = std::mem::replace(&mut self.previous, as_name);
        self.previous_end = range.end;
        if between != "," {
            self.list = (between == ":[").then(|| previous.clone());
        }
        if between.contains(['{', '}']) {
            self.declared = None;
        }
        match (between.as_str(), previous.as_str()) {
            (":", "value" | "Value") => self.declared.take(),
            (":", key) => {
                if ["name", "Name", "key", "Key"].contains(&key) {
                    self.declared = Some(self.previous.clone());
                }
                Some(previous)
            }
            (",", flag)
                if flag.starts_with("--")
                    && !flag.contains(['=', ' '])
                    && !value.starts_with('-')
                    && !is_key(json, range) =>
            {
                Some(previous)
            }
            _ => self.list.clone(),
        }
    }
}

fn is_key(json: &str, range: &Range<usize>) -> bool {
    json[range.end..].trim_start().starts_with(':')
}
