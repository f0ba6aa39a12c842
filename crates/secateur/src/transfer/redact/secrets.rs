//! A secret that has been found in a text.

use std::ops::Range;

use regex::Regex;

/// Where two overlap, they are masked as one, of the kind that is listed first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    PrivateKey,
    Known,
    Token,
    InUrl,
    Assignment,
    Phone,
    Home,
}

impl Kind {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::PrivateKey => "private keys",
            Self::Known => "known values",
            Self::Token => "keys and tokens",
            Self::InUrl => "passwords in URLs",
            Self::Assignment => "assigned secrets",
            Self::Phone => "phone numbers",
            Self::Home => "home paths",
        }
    }

    pub(super) fn mask(self) -> &'static str {
        if self == Self::Home { "~" } else { "[REDACTED]" }
    }
}

pub(super) struct Secret {
    pub(super) range: Range<usize>,
    pub(super) kind: Kind,
}

/// The secrets in the order of the text, with no overlaps.
pub(super) fn merged(mut secrets: Vec<Secret>) -> Vec<Secret> {
    secrets.sort_by_key(|secret| secret.range.start);
    secrets.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
            kept.kind = kept.kind.min(next.kind);
        }
        overlaps
    });
    secrets
}

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a pattern written in this crate is valid")
}

/// Whether a word may start here. An escaped line break or a colour code ends in a letter, but is no part of a word.
pub(super) fn starts_word(text: &str, at: usize) -> bool {
    let before = &text[..at];
    let is_colour_code = || {
        let code = before.strip_suffix('m').unwrap_or_default();
        code.trim_end_matches(|c: char| c.is_ascii_digit() || c == ';').ends_with("\x1b[")
    };
    !before.ends_with(|c: char| c.is_ascii_alphanumeric())
        || ["\\n", "\\r", "\\t", "%20", "%3D"].iter().any(|escape| before.ends_with(escape))
        || is_colour_code()
}
