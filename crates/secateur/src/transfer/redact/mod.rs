//! Masking secrets in what is exported.

mod assignments;
mod json_values;
mod known;
mod secrets;
mod tokens;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use json_values::{Names, embedded, scalars};
pub use known::Redaction;
use secrets::{Kind, Secret};

use crate::hermes::cell::Cell;
use crate::hermes::record::Record;
use crate::json;
use crate::message::content::MARKER;

/// How many levels of JSON inside strings are decoded. Deeper ones are searched as plain text.
const JSON_LEVELS: u8 = 4;

/// Masks text, and counts what it has masked.
pub(super) struct Redactor<'a> {
    known: &'a Redaction,
    counts: RefCell<BTreeMap<Kind, u64>>,
}

impl<'a> Redactor<'a> {
    pub(super) fn new(known: &'a Redaction) -> Self {
        Self { known, counts: RefCell::default() }
    }

    /// The same rules with counts of its own, for text that is not written.
    pub(super) fn uncounted(&self) -> Self {
        Self::new(self.known)
    }

    pub(super) fn counts(&self) -> BTreeMap<String, u64> {
        self.counts.borrow().iter().map(|(kind, count)| (kind.label().to_owned(), *count)).collect()
    }

    /// Text that is JSON stays valid JSON.
    pub(super) fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.mask(text, JSON_LEVELS)
    }

    pub(super) fn cell(&self, cell: &mut Cell) {
        if let Cell::Text(bytes) | Cell::Blob(bytes) = cell
            && let Cow::Owned(masked) = self.text(&String::from_utf8_lossy(bytes))
        {
            *bytes = masked.into_bytes();
        }
    }

    pub(super) fn record(&self, record: &mut Record) {
        record.0.iter_mut().for_each(|(_, cell)| self.cell(cell));
    }

    fn mask<'t>(&self, text: &'t str, json_levels: u8) -> Cow<'t, str> {
        let body = text.strip_prefix(MARKER).unwrap_or(text);
        let is_json = || serde_json::from_str::<serde::de::IgnoredAny>(&json::mend(body)).is_ok();
        match () {
            () if is_inline_image(text) => text.into(),
            () if json_levels == 0 => changed(text, self.changes_in_plain(text)),
            () if body.trim_start().starts_with(['{', '[']) && is_json() => {
                changed(text, self.changes_in_json(text, json_levels - 1))
            }
            () => {
                let inner = |range: Range<usize>| {
                    let changes = self.changes_in_json(&text[range.clone()], json_levels - 1);
                    changes.into_iter().map(move |(at, masked)| (range.start + at.start..range.start + at.end, masked))
                };
                match changed(text, embedded(text).into_iter().flat_map(inner).collect()) {
                    Cow::Borrowed(text) => changed(text, self.changes_in_plain(text)),
                    Cow::Owned(text) => changed(&text, self.changes_in_plain(&text)).into_owned().into(),
                }
            }
        }
    }

    fn changes_in_plain(&self, text: &str) -> Vec<(Range<usize>, String)> {
        let mut found = self.known.find(text);
        found.extend(tokens::find(text).into_iter().chain(assignments::find(text)));
        secrets::merged(found).into_iter().map(|Secret { range, kind }| (range, self.count(kind).to_owned())).collect()
    }

    /// Each string is decoded before it is searched, since escapes could hide a secret or the word before it.
    fn changes_in_json(&self, text: &str, json_levels: u8) -> Vec<(Range<usize>, String)> {
        let mut changes = Vec::new();
        let mut names = Names::default();
        for range in scalars(text) {
            let written = &text[range.clone()];
            let is_number = !written.starts_with('"');
            let value: String = match is_number {
                true => written.into(),
                false => serde_json::from_str(&json::mend(written)).unwrap_or_default(),
            };
            let is_secret = if is_number { assignments::is_secret_number } else { assignments::is_secret_member };
            let masked = match names.of_next(text, &range, &value).is_some_and(|name| is_secret(&name, &value)) {
                true => self.count(Kind::Assignment).to_owned().into(),
                false if is_number && self.known.find(&value).is_empty() => continue,
                false => self.mask(&value, json_levels),
            };
            if let Cow::Owned(masked) = masked {
                changes.push((range, json::spell(&masked.into())));
            }
        }
        changes
    }

    fn count(&self, kind: Kind) -> &'static str {
        *self.counts.borrow_mut().entry(kind).or_default() += 1;
        kind.mask()
    }
}

/// The text with these replacements, which are in order.
fn changed(text: &str, changes: Vec<(Range<usize>, String)>) -> Cow<'_, str> {
    if changes.is_empty() {
        return text.into();
    }
    let (mut masked, mut at) = (String::with_capacity(text.len()), 0);
    for (range, replacement) in changes {
        masked.extend([&text[at..range.start], &replacement]);
        at = range.end;
    }
    (masked + &text[at..]).into()
}

/// Base64 can look like a token by chance, and masking that would break the image.
fn is_inline_image(text: &str) -> bool {
    let data = text.strip_prefix("data:image/").and_then(|rest| rest.split_once(";base64,"));
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    data.is_some_and(|(kind, data)| is_plain(kind) && is_plain(data))
}

#[cfg(test)]
mod tests;
