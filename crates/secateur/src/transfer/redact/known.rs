//! The secrets that the caller knows: the values in a `.env` file, and the path of the user's home.

use std::fmt;
use std::path::Path;

use super::assignments::names_a_secret;
use super::secrets::{Kind, Secret, starts_word};

/// A shorter value is masked only if its name says that it is secret. Otherwise `true` or `local` would be, everywhere.
const LEAST_CHARS: usize = 8;
const LEAST_SECRET_CHARS: usize = 4;
/// A stub may end a value early with `...`. This much of its start is enough to recognise it.
const START_CHARS: usize = 12;

/// What a redacted export masks besides the keys, tokens and passwords that it recognises by their form.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Redaction {
    values: Vec<String>,
    homes: Vec<String>,
}

impl fmt::Debug for Redaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redaction").finish_non_exhaustive()
    }
}

impl Redaction {
    /// Also masks this text, wherever it occurs.
    #[must_use]
    pub fn with_value(mut self, value: impl Into<String>) -> Self {
        self.values.extend(Some(value.into()).filter(|value| !value.is_empty()));
        self
    }

    /// Also masks the values in the text of a `.env` file, commented ones too. One of under 8 characters is masked only
    /// if it has at least 4 and its name suggests a secret.
    // The `dotenvy` crate would expand a `$` in a password, and skip comments and malformed lines.
    #[must_use]
    pub fn with_dotenv(mut self, text: &str) -> Self {
        for (name, written) in text.lines().filter_map(|line| line.split_once('=')) {
            let name = name.trim_start_matches(['\u{feff}', '#', ' ', '\t']).trim_start_matches("export ").trim();
            let is_comment = !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
            let least = if names_a_secret(name) { LEAST_SECRET_CHARS } else { LEAST_CHARS };
            let value = unquoted(written.trim());
            let spellings = [value.to_owned(), value.replace("\\\"", "\"").replace("\\\\", "\\")];
            let listed = value.split(',').map(|item| item.trim().to_owned()).filter(|item| item.len() >= LEAST_CHARS);
            let values = spellings.into_iter().chain(listed).filter(|value| value.chars().count() >= least);
            self.values.extend(values.filter(|_| !is_comment));
        }
        self.values.sort();
        self.values.dedup();
        self
    }

    /// Writes `~` for this folder, wherever a path starts with it.
    #[must_use]
    pub fn with_home(mut self, folder: impl AsRef<Path>) -> Self {
        let path = folder.as_ref().to_string_lossy();
        let path = path.trim_end_matches('/');
        if let Some(below_root) = path.strip_prefix('/') {
            self.homes.push(path.to_owned());
            // Claude Code names a project's folder after its path, with hyphens.
            self.homes.extend(below_root.contains('/').then(|| path.replace(['/', '.', '_'], "-")));
        }
        self
    }

    pub(super) fn find(&self, text: &str) -> Vec<Secret> {
        let mut found = Vec::new();
        for value in &self.values {
            let start = &value[..value.char_indices().nth(START_CHARS).map_or(value.len(), |(at, _)| at)];
            for (at, _) in text.match_indices(start) {
                let same = text[at..].chars().zip(value.chars()).take_while(|(one, other)| one == other);
                let length: usize = same.map(|(c, _)| c.len_utf8()).sum();
                if length == value.len() || text[at + length..].starts_with("..") {
                    found.push(Secret { range: at..at + length, kind: Kind::Known });
                }
            }
        }
        for home in &self.homes {
            let ends_name = |end: usize| !text[end..].starts_with(|c: char| c.is_alphanumeric() || c == '_');
            let is_whole =
                |&at: &usize| (home[1..].contains('/') || starts_word(text, at)) && ends_name(at + home.len());
            let starts = text.match_indices(home.as_str()).map(|(at, _)| at).filter(is_whole);
            found.extend(starts.map(|at| Secret { range: at..at + home.len(), kind: Kind::Home }));
        }
        found
    }
}

/// A value without its quotes, or without the comment after it.
fn unquoted(written: &str) -> &str {
    let quoted = |quote: char| {
        let inside = written.strip_prefix(quote)?;
        let end = inside.match_indices(quote).map(|(at, _)| at).find(|&at| !inside[..at].ends_with('\\'));
        Some(&inside[..end.unwrap_or(inside.len())])
    };
    quoted('"').or_else(|| quoted('\'')).unwrap_or_else(|| written.split(" #").next().unwrap_or(written).trim())
}
