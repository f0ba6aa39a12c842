//! Parsing a search query and matching it against text. The only syntax is `"a phrase"` and a final `*`.

use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::error::{Error, ErrorKind, Result};

const MAX_QUERY_CHARS: usize = 2048;
const SNIPPET_CONTEXT_CHARS: usize = 70;

pub(crate) struct Terms {
    terms: Vec<Term>,
    /// Whether one term is enough for a match.
    pub(crate) takes_any: bool,
}

pub(crate) struct Term {
    pub(crate) text: String,
    pub(crate) is_prefix: bool,
    pattern: Regex,
    /// The prefilter from [`trace_of`]. It is compiled only if a scan needs it.
    trace: OnceLock<Option<Regex>>,
    /// A pattern for each of its [`words_in`], compiled on first use.
    words: OnceLock<Vec<Regex>>,
}

/// How well a text matches a query.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    None,
    /// Every term occurs, but some only inside a longer word.
    InsideWords,
    Words,
}

/// Whether `c` is from a script with no spaces between words, such as Chinese, where any substring may be a word.
pub(crate) fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{0e00}'..='\u{0eff}' | '\u{2e80}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}'
        | '\u{ff66}'..='\u{ff9f}' | '\u{20000}'..='\u{3ffff}')
}

pub(crate) fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() && !is_unspaced(c)
}

/// Splits text at ASCII spaces and punctuation, and into single characters in a script without spaces.
///
/// Cold files store such words, so this must never change. For that reason it does not ask what Unicode calls a letter.
pub(crate) fn words_in(mut text: &str) -> impl Iterator<Item = &str> {
    let separates = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric();
    std::iter::from_fn(move || {
        text = text.trim_start_matches(separates);
        let first = text.chars().next()?;
        let end = text.find(|c| separates(c) || is_unspaced(c)).unwrap_or(text.len());
        let word;
        (word, text) = text.split_at(end.max(first.len_utf8()));
        Some(word)
    })
}

fn in_any_case(pattern: &str) -> Result<Regex> {
    RegexBuilder::new(pattern).case_insensitive(true).build().map_err(|error| Error::invalid(error.to_string()))
}

/// A prefilter pattern that matches any stored text containing the term, even if JSON has escaped it. It is the term's
/// longest run of ASCII letters and digits, or else its first character, plain or escaped.
fn trace_of(term: &str) -> String {
    match longest_ascii_run(term) {
        "" => {
            let spellings = |c: char| format!(r"\x{{{:x}}}|\\u{:04x}", u32::from(c), c.encode_utf16(&mut [0; 2])[0]);
            let cases = term.chars().take(1).flat_map(|c| c.to_lowercase().chain(c.to_uppercase()).chain([c]));
            cases.map(spellings).collect::<Vec<_>>().join("|")
        }
        run => format!("(?-u){run}"),
    }
}

/// The longest run of ASCII letters and digits. Any stored text that has the term has this too, even if it is JSON.
pub(crate) fn longest_ascii_run(term: &str) -> &str {
    term.split(|c: char| !c.is_ascii_alphanumeric()).max_by_key(|run| run.len()).unwrap_or_default()
}

impl Terms {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        if text.chars().nth(MAX_QUERY_CHARS).is_some() {
            let message = format!("the query is longer than {MAX_QUERY_CHARS} characters");
            return Err(Error::new(ErrorKind::LimitExceeded, message).with_hint("search for a few words of it"));
        }
        let mut terms = Vec::new();
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            let phrase = rest.strip_prefix('"').and_then(|rest| rest.split_once('"')).filter(|(inner, after)| {
                !inner.trim().is_empty() && after.chars().next().is_none_or(char::is_whitespace)
            });
            let (term, after) = phrase.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
            let stem = term.strip_suffix('*').filter(|stem| phrase.is_none() && stem.ends_with(is_word_char));
            terms.push(Term::new(stem.unwrap_or(term).trim(), stem.is_some())?);
            rest = after.trim_start();
        }
        if terms.is_empty() {
            return Err(Error::invalid("the query is empty").with_hint("give one or more words to find"));
        }
        Ok(Self { terms, takes_any: false })
    }

    /// A quick prefilter on the stored bytes, with no decoding. False means that the row cannot match.
    pub(crate) fn may_fit(&self, stored: &[&[u8]]) -> bool {
        self.are_met(|term| {
            let trace = term.trace.get_or_init(|| in_any_case(&trace_of(&term.text)).ok());
            trace.as_ref().is_none_or(|trace| stored.iter().any(|bytes| trace.is_match(bytes)))
        })
    }

    /// Whether a text may match, judged by a list of its [`words_in`].
    pub(crate) fn may_be_among(&self, words: &[u8]) -> bool {
        self.are_met(|term| {
            let compile = || words_in(&term.text).filter_map(|word| in_any_case(&regex::escape(word)).ok()).collect();
            term.words.get_or_init(compile).iter().all(|word| word.is_match(words))
        })
    }

    pub(crate) fn are_met(&self, is_met: impl Fn(&Term) -> bool) -> bool {
        if self.takes_any { self.terms.iter().any(is_met) } else { self.terms.iter().all(is_met) }
    }

    /// The terms that the texts do not have as whole words.
    pub(crate) fn missing_in(&self, texts: &[&[u8]]) -> Vec<String> {
        self.terms.iter().filter(|term| term.fit(texts) != Fit::Words).map(|term| term.text.clone()).collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter()
    }

    /// Whether the terms are only words, so that a word index hit needs no recheck. The index ignores punctuation, but
    /// our matching does not.
    pub(crate) fn is_plain_words(&self) -> bool {
        self.terms.iter().all(|term| term.text.chars().all(|c| is_word_char(c) || c == ' '))
    }

    pub(crate) fn fit(&self, texts: &[&[u8]]) -> Fit {
        if self.takes_any {
            return self.terms.iter().map(|term| term.fit(texts)).max().unwrap_or(Fit::None);
        }
        let mut worst = Fit::Words;
        for term in &self.terms {
            worst = worst.min(term.fit(texts));
            if worst == Fit::None {
                break;
            }
        }
        worst
    }

    /// One line around the first term, which is marked `>>>` and `<<<` as in Hermes.
    pub(crate) fn snippet(&self, texts: &[&[u8]]) -> String {
        let mut found = self.terms.iter().flat_map(|term| texts.iter().map(move |text| (*text, term.find(text))));
        let first = texts.iter().copied().find(|text| !text.is_empty()).unwrap_or_default();
        let (text, hit) =
            found.find(|(_, (fit, _))| *fit != Fit::None).map_or((first, 0..0), |(text, (_, hit))| (text, hit));
        let reach = 4 * SNIPPET_CONTEXT_CHARS;
        let before = String::from_utf8_lossy(&text[hit.start.saturating_sub(reach)..hit.start]);
        let after = String::from_utf8_lossy(&text[hit.end..text.len().min(hit.end + reach)]);
        let start = before.char_indices().rev().nth(SNIPPET_CONTEXT_CHARS - 1).map_or(0, |(at, _)| at);
        let end = after.char_indices().nth(SNIPPET_CONTEXT_CHARS).map_or(after.len(), |(at, _)| at);
        let dots = |is_cut: bool| if is_cut { "..." } else { "" };
        let marked =
            if hit.is_empty() { String::new() } else { format!(">>>{}<<<", String::from_utf8_lossy(&text[hit])) };
        let line =
            format!("{}{}{marked}{}{}", dots(start > 0), &before[start..], &after[..end], dots(end < after.len()));
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Term {
    fn new(text: &str, is_prefix: bool) -> Result<Self> {
        let source = text.split_whitespace().map(regex::escape).collect::<Vec<_>>().join(r"(?-u:\s)+");
        Ok(Self {
            text: text.to_owned(),
            is_prefix,
            pattern: in_any_case(&source)?,
            trace: OnceLock::new(),
            words: OnceLock::new(),
        })
    }

    /// Whether the word index can find the term: it has a word, and no character of a script without spaces.
    pub(crate) fn has_spaced_words(&self) -> bool {
        self.text.chars().any(is_word_char) && !self.text.chars().any(is_unspaced)
    }

    fn fit(&self, texts: &[&[u8]]) -> Fit {
        texts.iter().map(|text| self.find(text).0).max().unwrap_or(Fit::None)
    }

    /// The best occurrence: the first as a whole word, or else the first inside a word.
    fn find(&self, text: &[u8]) -> (Fit, Range<usize>) {
        let mut best = (Fit::None, 0..0);
        for found in self.pattern.find_iter(text).map(|found| found.range()) {
            let before = String::from_utf8_lossy(&text[found.start.saturating_sub(4)..found.start]);
            let after = String::from_utf8_lossy(&text[found.end..text.len().min(found.end + 4)]);
            // In JSON text, a word may follow an escaped line break or tab.
            let after_escape = ["\\n", "\\t"].iter().any(|escape| before.ends_with(escape));
            let joins_before = self.text.starts_with(is_word_char) && before.ends_with(is_word_char) && !after_escape;
            let joins_after = !self.is_prefix && self.text.ends_with(is_word_char) && after.starts_with(is_word_char);
            if !joins_before && !joins_after {
                return (Fit::Words, found);
            }
            if best.0 == Fit::None {
                best = (Fit::InsideWords, found);
            }
        }
        best
    }
}
