//! Changing valid input a little: as JSON values, and as bytes.

use fastrand::Rng;
use serde_json::{Value, json};

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\"", "'", "\\", "{", "}", "[", "]", ",", ":", ": ", "- ", "#", " #", "\n", "\r\n", "\r", "\t", " ", "  ", "\0", "*", "%",
    "&a ", "*a", "<<: ", "|", ">", "? ", "!!str ", "---\n", "...\n", "\u{feff}", "é", "İ", "ß", "数", "😀", "\u{301}", "\u{85}",
    "\u{2028}", "\\ud800", "\\udc00", "\\u0000", "\\u", "NaN", "-Infinity", "null", "1e999", "-", "+", ".", "/", "0", "9999",
    "9223372036854775808", " OR ", "NEAR(", "^", "(", ")", "T", "Z", "y", "\0json:", "recall:0123456789abcdef",
];

pub(super) fn pick<'a, T>(items: &'a [T], random: &mut Rng) -> &'a T {
    &items[random.usize(..items.len())]
}

pub(super) fn bytes(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let (span, token) = (start..bytes.len().min(start + random.usize(1..12)), pick(TOKENS, random).bytes());
        match random.u8(..12) {
            0 => bytes.truncate(start),
            1 | 2 => drop(bytes.drain(span)),
            3 => drop(bytes.splice(span.clone(), bytes[span].repeat(random.usize(2..40)))),
            4 | 5 => bytes[span].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
            6 => bytes[span].fill(*pick(&[0, 1, 3, 5, 0x7f, 0xff], random)),
            7 => drop(bytes.splice(span, token)),
            _ => drop(bytes.splice(start..start, token)),
        }
    }
    bytes
}

pub(super) fn text(original: &str, random: &mut Rng) -> String {
    String::from_utf8_lossy(&bytes(original.as_bytes(), random)).into_owned()
}

fn pointers(value: &Value, here: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().zip(0..).for_each(|(item, at)| pointers(item, format!("{here}/{at}"), found))
        }
        Value::Object(members) => members.iter().for_each(|(key, member)| {
            pointers(member, format!("{here}/{}", key.replace('~', "~0").replace('/', "~1")), found);
        }),
        _ => {}
    }
    found.push(here);
}

fn extreme_number(random: &mut Rng) -> Value {
    random
        .choice(json!([0, 1, 2, -1, 0.5, 65_536, u32::MAX, i64::MAX, i64::MIN, u64::MAX, 1e308]).as_array().unwrap())
        .unwrap()
        .clone()
}

/// Drops, repeats, swaps or replaces a few of the parts.
pub(super) fn value(original: &Value, random: &mut Rng) -> Value {
    let mut whole = original.clone();
    for _ in 0..random.usize(1..4) {
        let mut places = Vec::new();
        pointers(&whole, String::new(), &mut places);
        let other = whole.pointer(pick(&places, random).as_str()).unwrap().clone();
        let part = whole.pointer_mut(pick(&places, random).as_str()).unwrap();
        match (random.u8(..8), &mut *part) {
            (0..=2, Value::Array(items)) if !items.is_empty() => drop(items.remove(random.usize(..items.len()))),
            (3 | 4, Value::Array(items)) => items.extend(random.choice(items.clone())),
            (0..=4, Value::Object(members)) => members.retain(|_, _| random.u8(..5) > 0),
            (0..=4, Value::String(string)) => *string = text(string, random),
            (0..=4, Value::Number(_)) => *part = extreme_number(random),
            (5, _) => *part = other,
            (6, _) => *part = (0..*pick(&[1, 1, 95, 125], random)).fold(part.take(), |inner, _| vec![inner].into()),
            _ => *part = pick(&[json!(null), json!(""), json!([]), json!({}), json!(true), json!(-1)], random).clone(),
        }
    }
    whole
}

/// A list as a file with one item a line, mutated as values or as bytes.
pub(super) fn lines(records: &Value, random: &mut Rng) -> Vec<u8> {
    let spell = |records: &Value| match records {
        Value::Array(items) => items.iter().map(|item| format!("{item}\n")).collect(),
        other => other.to_string(),
    };
    match random.u8(..8) {
        0 | 1 => bytes(spell(records).as_bytes(), random),
        2 => format!("{:#}", value(records, random)).into_bytes(),
        _ => spell(&value(records, random)).into_bytes(),
    }
}
