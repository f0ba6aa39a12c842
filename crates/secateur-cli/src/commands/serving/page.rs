//! Cutting long text into pages for a model, which sees each page as JSON.

use serde::Serialize;

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Page {
    pub(crate) content: String,
    /// The offset of the next page; `None` on the last.
    pub(crate) next_offset: Option<usize>,
    pub(crate) total_chars: usize,
}

impl Page {
    /// The page that starts at character `offset` and takes at most `max_chars` once JSON-escaped. It has at least one
    /// character if any is left, so that paging always ends.
    pub(crate) fn of(text: &str, offset: usize, max_chars: usize) -> Self {
        let (mut taken, mut spelled) = (0, 0usize);
        let fits = |c: &char| {
            spelled += json_width(*c);
            let fits = taken == 0 || spelled <= max_chars;
            taken += usize::from(fits);
            fits
        };
        let content = text.chars().skip(offset).take_while(fits).collect();
        let total_chars = text.chars().count();
        Self { content, next_offset: Some(offset + taken).filter(|&end| end < total_chars), total_chars }
    }
}

fn json_width(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' | '\x08' | '\x0c' => 2,
        '\0'..' ' => 6,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_join_up_to_the_text_and_stay_within_their_size_once_escaped() {
        let alphabet: Vec<char> = ('\0'..='#').chain("\\\u{7f}é数😀".chars()).collect();
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let text: String = (0..random.usize(..300)).map(|_| *random.choice(&alphabet).unwrap()).collect();
            let (max_chars, mut joined, mut next) = (random.usize(6..80), String::new(), Some(0));
            while let Some(offset) = next {
                let page = Page::of(&text, offset, max_chars);
                assert!(serde_json::to_string(&page.content).unwrap().chars().count() - 2 <= max_chars);
                joined += &page.content;
                next = page.next_offset;
            }
            assert_eq!(joined, text);
        }
    }

    #[test]
    fn paging_ends_whatever_the_size_and_offset() {
        assert_eq!(Page::of("\0b", 0, 0).next_offset, Some(1));
        assert_eq!(Page::of("ab", usize::MAX, 5), Page { content: String::new(), next_offset: None, total_chars: 2 });
    }
}
