//! Reading and writing JSON as Python's `json` module does, because Hermes writes the store's JSON with it.
//!
//! Python's spacing and escapes differ from `serde_json`'s, and it allows lone surrogates and `NaN`.

mod scan;

use std::borrow::Cow;
use std::fmt::{self, Write as _};

pub(crate) use scan::{changes_when_parsed, has_lone_surrogate, rounded_numbers, text_depth};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// Serializes a value exactly as Hermes does, since Hermes compares some JSON columns byte for byte.
pub(crate) fn spell(value: &Value) -> String {
    respell(&value.to_string())
}

/// Reformats valid JSON text with Python's spacing and escapes, without decoding its strings.
pub(crate) fn respell(json: &str) -> String {
    let mut out = String::with_capacity(json.len() + json.len() / 16);
    let (mut in_string, mut escaped) = (false, false);
    for c in json.chars() {
        match c {
            _ if escaped => {
                escaped = false;
                out.push(c);
            }
            '\\' | '"' => {
                escaped = c == '\\';
                in_string ^= c == '"';
                out.push(c);
            }
            ',' | ':' if !in_string => out.extend([c, ' ']),
            ' ' | '\t' | '\r' | '\n' if !in_string => {}
            '\x7f'.. => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(out, "\\u{unit:04x}");
                }
            }
            _ => out.push(c),
        }
    }
    out
}

/// Parses Python's JSON. Lone surrogates read as U+FFFD, `NaN` and the infinities as 0, and a long number as the
/// nearest `f64`.
pub(crate) fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&scan::clamp_numbers(&mend(text))))
}

/// Replaces lone surrogates, `NaN` and `Infinity` with standard JSON of the same length, so offsets stay valid.
pub(crate) fn mend(text: &str) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let unit_at = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut mended = Cow::Borrowed(text);
    let (mut at, mut in_string) = (0, false);
    while let Some(&byte) = bytes.get(at) {
        let mut replace = |length: usize, with: &str| {
            mended.to_mut().replace_range(at..at + length, &format!("{with:length$}"));
            length
        };
        at += match byte {
            b'\\' => match unit_at(at) {
                Some(0xD800..=0xDBFF) if matches!(unit_at(at + 6), Some(0xDC00..=0xDFFF)) => 12,
                Some(0xD800..=0xDFFF) => replace(6, "\\ufffd"),
                _ => 2,
            },
            b'N' if !in_string && bytes[at..].starts_with(b"NaN") => replace(3, "0"),
            b'I' if !in_string && bytes[at..].starts_with(b"Infinity") => replace(8, "0"),
            _ => {
                in_string ^= byte == b'"';
                1
            }
        };
    }
    mended
}

/// The nesting depth of a value's arrays and objects.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A JSON object whose values stay text, so that editing one key leaves the others byte for byte.
#[derive(Debug, Default)]
pub(crate) struct RawObject(Vec<(String, String)>);

impl RawObject {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mended = mend(text);
        let mut parser = serde_json::Deserializer::from_str(&mended);
        let members = parser.deserialize_map(Members).ok()?;
        parser.end().ok()?;
        let as_written = |(key, value): (String, &RawValue)| {
            let start = value.get().as_ptr().addr() - mended.as_ptr().addr();
            let rest = text.get(start..)?;
            let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word));
            Some((key, word.or(rest.get(..value.get().len()))?.to_owned()))
        };
        members.into_iter().map(as_written).collect::<Option<_>>().map(Self)
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.members().filter(|(name, _)| *name == key).last().map(|(_, value)| value)
    }

    /// Sets a key to JSON text, in its old position if it had one.
    pub(crate) fn set(&mut self, key: &str, json: String) {
        match self.0.iter_mut().rfind(|(name, _)| name == key) {
            Some((_, value)) => *value = json,
            None => self.0.push((key.to_owned(), json)),
        }
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.0.retain(|(name, _)| name != key);
    }

    /// The text to store. An empty object is stored as NULL.
    pub(crate) fn to_stored(&self) -> Option<String> {
        let members: Vec<_> = self.members().map(|(key, value)| format!("{}: {value}", spell(&key.into()))).collect();
        (!members.is_empty()).then(|| format!("{{{}}}", members.join(", ")))
    }
}

impl FromIterator<(String, String)> for RawObject {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// One spelling for all JSON texts with this value: sorted keys, no spaces, and non-ASCII text unescaped.
pub(crate) fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spelling_is_pythons() {
        let value = json!({"b": [1, 2.0, null], "a": "é/😀\u{7f}\n\"x, y\": \\"});
        assert_eq!(spell(&value), r#"{"b": [1, 2.0, null], "a": "\u00e9/\ud83d\ude00\u007f\n\"x, y\": \\"}"#);
    }

    #[test]
    fn lone_surrogates_and_nan_parse() {
        let value = parse(r#"["\ud800 \ud83d\ude00 \\ud800 NaN", NaN, -Infinity]"#).unwrap();
        assert_eq!(value[0], "\u{fffd} 😀 \\ud800 NaN");
    }

    #[test]
    fn editing_one_key_keeps_the_bytes_of_the_others() {
        let mut object = RawObject::parse(r#"{"a":NaN, "b": ["\ud800",1e400,Infinity], "c": 1}"#).unwrap();
        object.set("c", "2".into());
        assert_eq!(object.to_stored().unwrap(), r#"{"a": NaN, "b": ["\ud800",1e400,Infinity], "c": 2}"#);
    }
}
