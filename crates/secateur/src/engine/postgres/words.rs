//! The word index. A row lists hashes of its words, so that no word is too long for it and no text is refused.
//!
//! A text that has a term as whole words has all of the term's hashes. The hashes are stored, so they must not change.

use foldhash::HashSet;
use unicode_normalization::char::decompose_canonical;

use crate::hermes::searchable::searchable;
use crate::terms::{Term, Terms, is_unspaced, is_word_char};

/// A row with more different words would take too long to index. It lists only this, and searches scan it.
pub(super) const UNINDEXED: i32 = 0;
const MOST_WORDS: usize = 250_000;

/// The hashes for a row with these values in the searched columns, in rising order.
pub(super) fn of_row(stored: [&[u8]; 3]) -> Vec<i32> {
    let mut hashes = HashSet::default();
    for bytes in stored.map(searchable) {
        let text = String::from_utf8_lossy(&bytes);
        // To the matcher a combining accent ends a word, and to a file's index it is not there.
        let joined =
            if !text.is_ascii() && text.contains(is_accent) { text.replace(is_accent, "") } else { String::new() };
        for text in [&*text, &joined] {
            for (start, word) in words(text) {
                hashes.insert(hash(word));
                // In JSON text, a word may follow an escaped line break or tab.
                if word.len() > 1 && word.starts_with(['n', 't']) && text[..start].ends_with('\\') {
                    hashes.insert(hash(&word[1..]));
                }
                if hashes.len() > MOST_WORDS {
                    return vec![UNINDEXED];
                }
            }
        }
    }
    let mut hashes = Vec::from_iter(hashes);
    hashes.sort_unstable();
    hashes
}

/// Empty if the index cannot look the term up: if it is only punctuation, or the start of one word.
pub(super) fn of_term(term: &Term) -> Vec<i32> {
    let mut hashes = Vec::from_iter(words(&term.text).map(|(_, word)| hash(word)));
    if term.is_prefix {
        hashes.pop();
    }
    hashes
}

/// Whether a file's word index would find the terms in these values. It ignores accents, and what separates words.
pub(super) fn match_loosely(terms: &Terms, stored: [&[u8]; 3]) -> bool {
    let spelled = |text: &str| -> String {
        let text = text.replace(is_accent, "");
        [' '].into_iter().chain(words(&text).flat_map(|(_, word)| plain(word).chain([' ']))).collect()
    };
    let texts = stored.map(|bytes| spelled(&String::from_utf8_lossy(bytes)));
    terms.are_met(|term| {
        let phrase = spelled(&term.text);
        texts.iter().any(|text| text.contains(if term.is_prefix { phrase.trim_end() } else { &phrase }))
    })
}

/// Each run of letters and digits, and each character of a script without spaces, with the offset of its start.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (offset, first) = text[end..].char_indices().find(|&(_, c)| is_word_char(c) || is_unspaced(c))?;
        let start = end + offset;
        let run = text[start..].find(|c| !is_word_char(c)).unwrap_or(text.len() - start);
        end = start + run.max(first.len_utf8());
        Some((start, &text[start..end]))
    })
}

/// In lower case, and without accents on Latin letters.
fn plain(word: &str) -> impl Iterator<Item = char> {
    word.chars().flat_map(char::to_lowercase).filter(|&c| !is_accent(c)).map(without_accent)
}

/// A combining mark that is no letter.
fn is_accent(c: char) -> bool {
    matches!(c, '\u{300}'..='\u{344}')
}

fn without_accent(c: char) -> char {
    let (mut base, mut parts) = (None, 0);
    decompose_canonical(c, |part| {
        base.get_or_insert(part);
        parts += 1;
    });
    base.filter(|base| base.is_ascii() && parts == 2).unwrap_or(c)
}

/// FNV-1a.
fn hash(word: &str) -> i32 {
    const BASIS: u32 = 0x811c_9dc5;
    let step = |hash: u32, code: u32| (hash ^ code).wrapping_mul(0x0100_0193);
    let hash = match word.is_ascii() {
        true => word.bytes().map(|byte| byte.to_ascii_uppercase().into()).fold(BASIS, step),
        // Going on to upper case makes one of all the forms of a letter.
        false => plain(word).flat_map(char::to_uppercase).map(u32::from).fold(BASIS, step),
    };
    hash.cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::terms::Fit;

    #[test]
    fn a_text_that_has_a_term_as_whole_words_has_all_its_hashes() {
        let pieces = [
            "a", "K", "\u{212a}", "s", "ſ", "ς", "Σ", "é", "É", "ß", "ẞ", "İ", "归", "\\", "n", " ", "-", "1", "*",
            "\u{301}",
        ];
        let mut random = fastrand::Rng::with_seed(17);
        let mut text_of = |most| (0..random.usize(1..most)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let mut matches = 0;
        for _ in 0..300 {
            let query: String = text_of(4);
            let Ok(terms) = Terms::parse(&query) else { continue };
            for text in
                (0..100).map(|_| -> String { text_of(12) }).filter(|it| terms.fit(&[it.as_bytes()]) == Fit::Words)
            {
                let hashes = of_row([text.as_bytes(), b"", b""]);
                assert!(terms.iter().flat_map(of_term).all(|it| hashes.contains(&it)), "{query:?} in {text:?}");
                matches += 1;
            }
        }
        assert!(matches > 1000);
    }

    #[test]
    fn the_hashes_are_those_that_stores_hold() {
        assert_eq!(of_row([b"a", "Á".as_bytes(), b""]), [0xc40b_f6cc_u32.cast_signed()]);
    }
}
