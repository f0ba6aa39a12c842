//! Handles: the content hashes by which a stub refers to its original.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::content;
use crate::error::{Error, Result};

pub(crate) const PREFIX: &str = "recall:";
const DIGITS: usize = 16;

/// A stub has fewer characters than this. Hermes accepts no lower size threshold for pruning.
pub(crate) const STUB_CHARS: usize = 200;

/// How the last line of a cut result starts. That line is a stub, and the lines before it are the result's start.
pub(crate) const CUT_OPENING: &str = "[cut from the result of call ";

/// Identifies a body by a hash of its bytes, so it stays valid after a compaction, dedupe or export changes row ids.
///
/// It is written `recall:` and the first 16 hex digits of the BLAKE3 hash of the stored `content` value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Handle(u64);

impl Handle {
    pub(crate) fn of(stored_body: &[u8]) -> Self {
        let [a, b, c, d, e, f, g, h, ..] = *blake3::hash(stored_body).as_bytes();
        Self(u64::from_be_bytes([a, b, c, d, e, f, g, h]))
    }

    /// The handle of a body that is a stub or a cut result, or that has a stub in place of an image.
    pub(crate) fn in_content(body: &Value) -> Option<Self> {
        match body {
            Value::String(text) => Self::in_stub(text).or_else(|| Self::in_cut(text.as_bytes())),
            _ => content::parts(body).iter().find_map(|part| Self::in_stub(part.get("text")?.as_str()?)),
        }
    }

    pub(crate) fn in_stub(text: &str) -> Option<Self> {
        if !text.starts_with('[') || text.len() >= 4 * STUB_CHARS || text.chars().count() >= STUB_CHARS {
            return None;
        }
        Self::from_digits(text.rsplit_once(PREFIX)?.1)
    }

    pub(crate) fn in_cut(body: &[u8]) -> Option<Self> {
        let end = &body[body.len().saturating_sub(STUB_CHARS)..];
        let last_line = str::from_utf8(&end[memchr::memrchr(b'\n', end)? + 1..]).ok()?;
        Self::in_stub(last_line).filter(|_| last_line.starts_with(CUT_OPENING))
    }

    /// Every handle that a text mentions.
    pub(crate) fn all_in(text: &[u8]) -> impl Iterator<Item = Self> {
        let digits = |at: usize| str::from_utf8(text.get(at + PREFIX.len()..)?.get(..DIGITS)?).ok();
        memchr::memmem::find_iter(text, PREFIX).filter_map(move |at| Self::from_digits(digits(at)?))
    }

    fn from_digits(digits: &str) -> Option<Self> {
        let well_formed = digits.len() == DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        u64::from_str_radix(digits, 16).ok().filter(|_| well_formed).map(Self)
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:016x}", self.0)
    }
}

impl Serialize for Handle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Handle {
    type Err = Error;

    /// Takes a handle with or without `recall:`, in either letter case.
    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        Self::from_digits(lower.strip_prefix(PREFIX).unwrap_or(&lower).trim_start()).ok_or_else(|| {
            Error::invalid(format!("{:?} is not a handle", text.chars().take(60).collect::<String>()))
                .with_hint("copy the end of the stub: `recall:` and 16 hex digits")
        })
    }
}
