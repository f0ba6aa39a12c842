//! Checking a row against its `display_identity`, which is a SHA-256 of Python's `repr` of its main values.

use std::sync::LazyLock;

use regex::bytes::Regex;
use sha2::{Digest, Sha256};

use crate::hermes::cell::CellRef;
use crate::hermes::summary::users_own_words;

/// The characters that Python escapes and we do not, or that it escapes in some of the versions that Hermes runs on.
static MAY_BE_ESCAPED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\p{Other}\P{Age=13.0}]").expect("the pattern is valid"));

/// Whether the row's values give its stored identity. `None` if that cannot be told.
pub(super) fn matches<'a>(value: impl Fn(&str) -> CellRef<'a>) -> Option<bool> {
    let CellRef::Blob(stored) = value("display_identity") else { return None };
    // Hermes hashes only the ids of a turn's calls.
    if !value("tool_calls").is_null() {
        return None;
    }
    let mut repr = b"(".to_vec();
    write_text(value("role"), &mut repr)?;
    write_text(value("content"), &mut repr)?;
    repr.extend(format!("{:?}, ", value("timestamp").number()?).bytes());
    for column in ["tool_call_id", "tool_calls", "tool_name"] {
        write_text(value(column), &mut repr)?;
    }
    repr.truncate(repr.len() - 2);
    repr.push(b')');
    if Sha256::digest(&repr).as_slice() == stored {
        return Some(true);
    }
    // Of a summary only the user's part is hashed.
    let body = value("content").text().unwrap_or_default();
    let may_be_summary = value("role").bytes() == Some(b"user")
        && (users_own_words(&body) != body.trim() || body.starts_with('\0') || !value("display_kind").is_null());
    (!may_be_summary && !MAY_BE_ESCAPED.is_match(&repr)).then_some(false)
}

/// Writes a value as Python shows it, and a comma. `None` for anything but NULL and valid text.
fn write_text(value: CellRef<'_>, repr: &mut Vec<u8>) -> Option<()> {
    if value.is_null() {
        repr.extend(b"None, ");
        return Some(());
    }
    let text = value.valid_text()?;
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let is_escaped = |c: char| c == quote || c == '\\' || c != ' ' && (c.is_control() || c.is_whitespace());
    repr.push(quote as u8);
    let mut written = 0;
    for (at, c) in text.char_indices().filter(|(_, c)| is_escaped(*c)) {
        repr.extend(&text.as_bytes()[written..at]);
        written = at + c.len_utf8();
        match c {
            '\t' => repr.extend(b"\\t"),
            '\n' => repr.extend(b"\\n"),
            '\r' => repr.extend(b"\\r"),
            '\\' | '\'' => repr.extend([b'\\', c as u8]),
            ..='\u{ff}' => repr.extend(format!("\\x{:02x}", c as u32).bytes()),
            _ => repr.extend(format!("\\u{:04x}", c as u32).bytes()),
        }
    }
    repr.extend(&text.as_bytes()[written..]);
    repr.extend([quote as u8, b',', b' ']);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(content: &str, time: f64, identity: &str) -> Option<bool> {
        let identity: Vec<_> = (0..32).map(|at| u8::from_str_radix(&identity[2 * at..][..2], 16).unwrap()).collect();
        matches(|column| match column {
            "role" => "user".into(),
            "content" => content.into(),
            "timestamp" => CellRef::Real(time),
            "display_identity" => CellRef::Blob(&identity),
            _ => CellRef::Null,
        })
    }

    #[test]
    fn identities_that_hermes_computed_match_and_a_changed_body_does_not() {
        let chinese = "653fd2318bc44129a5b1b560a9d4ec20294e6765da1a990cbe4d809bfff5b423";
        let parts = "152afa506bd8bd6c1b629e8e683a92a741956dd760bd6a5a409d9e9f78c84ccf";
        assert_eq!(verdict("hello 数据库膨胀", 100.0, chinese), Some(true));
        assert_eq!(verdict("\0json:[{\"type\": \"text\", \"text\": \"zebra \\u00e9\"}]", 104.0, parts), Some(true));
        assert_eq!(verdict("hello", 100.0, chinese), Some(false));
        assert_eq!(verdict("hello 数据库 — ✅", 100.0, chinese), Some(false));
        assert_eq!(verdict("hello \u{200d}", 100.0, chinese), None);
        assert_eq!(verdict("hello \u{1fae0}", 100.0, chinese), None);
    }
}
