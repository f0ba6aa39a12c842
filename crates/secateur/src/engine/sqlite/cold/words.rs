//! The list of a frozen session's words. A search reads it to learn whether the session is worth unpacking.

use foldhash::HashSet;

use crate::hermes::searchable::searchable;
use crate::hermes::version::{Key, key_of};
use crate::terms::words_in;

/// A smaller session is unpacked about as fast as its list would be.
const LEAST_TEXT_BYTES: usize = 16 << 10;
const MOST_LIST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Words {
    words: HashSet<Box<str>>,
    list_bytes: usize,
    /// The values that have been added. A session may have many copies of each.
    values: HashSet<Key>,
    text_bytes: usize,
}

impl Words {
    pub(super) fn add(&mut self, stored: &[u8]) {
        if self.list_bytes > MOST_LIST_BYTES || !self.values.insert(key_of(stored)) {
            return;
        }
        let text = searchable(stored).to_ascii_lowercase();
        self.text_bytes += str::from_utf8(&text).map_or(0, str::len);
        for word in text.utf8_chunks().flat_map(|chunk| words_in(chunk.valid())) {
            if self.list_bytes <= MOST_LIST_BYTES && !self.words.contains(word) {
                self.list_bytes += word.len() + 1;
                self.words.insert(word.into());
            }
        }
    }

    /// The words in order, one a line. `None` if the list would save too little, as for random data.
    pub(super) fn into_list(self) -> Option<String> {
        let pays = self.text_bytes >= LEAST_TEXT_BYTES && self.list_bytes <= MOST_LIST_BYTES.min(self.text_bytes / 3);
        let mut words = Vec::from_iter(pays.then_some(self.words)?);
        words.sort_unstable();
        Some(words.join("\n"))
    }
}
