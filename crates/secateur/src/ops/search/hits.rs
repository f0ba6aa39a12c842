//! Turning matching rows into search hits, one for each message however many rows hold a copy of it.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::engine::query::Candidate;
use crate::error::Result;
use crate::fit;
use crate::hermes::limits::INDEXED_RESULT_CHARS;
use crate::hermes::row::RowState;
use crate::hermes::searchable::{readable_calls, readable_json, searchable};
use crate::hermes::version::{Key, Version, key_of};
use crate::message::{Handle, MessageId, content};
use crate::terms::{Fit, Terms};

/// A message that matches a search.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Hit {
    /// The session that it is in.
    pub session_id: String,
    /// The row in which the text was found.
    pub message_id: MessageId,
    /// Its role.
    pub role: String,
    /// One line of text around the match, which is marked `>>>` and `<<<`.
    pub snippet: String,
    /// Unix seconds; `None` if the stored value is not a number.
    pub timestamp: Option<f64>,
    /// Whether the row is part of the live transcript.
    pub live: bool,
    /// For a tool result that is not a stub itself, the handle that recalls its whole body.
    pub handle: Option<Handle>,
    /// The title of its session.
    pub title: Option<String>,
    /// Whether it is the title that matches. The hit is then on the session's first prompt, and the snippet is the
    /// title.
    pub in_title: bool,
    /// For a partial match, the terms that the message lacks.
    pub missing_terms: Vec<String>,
    /// Whether the message has the terms only inside longer words. A search returns such hits only if it has no others.
    #[serde(skip)]
    pub inside_words: bool,
}

/// The hits collected so far. Matches inside longer words are returned only if there is no whole-word match.
pub(crate) struct Hits<'a> {
    terms: &'a Terms,
    limit: usize,
    words: Found,
    inside_words: Found,
}

#[derive(Default)]
struct Found {
    hits: Vec<Hit>,
    /// `(message key, text key)` for each hit, to recognise copies. A message can have two keys: by uid and by
    /// timestamp.
    texts: HashSet<(Key, Key)>,
    /// The keys of the messages with a hit. If the hit is a stub, the value is its position, so that the original can
    /// replace it.
    messages: HashMap<Key, Option<usize>>,
}

impl<'a> Hits<'a> {
    pub(crate) fn new(terms: &'a Terms, limit: usize) -> Self {
        Self { terms, limit, words: Found::default(), inside_words: Found::default() }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.words.hits.len() >= self.limit
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.words.hits.is_empty()
    }

    /// Adds the row if it matches the query.
    ///
    /// `is_searchable` may read the whole session, so it is called last, and never for a live row.
    pub(crate) fn offer(
        &mut self,
        candidate: &Candidate<'_>,
        is_searchable: impl FnOnce(&Version) -> Result<bool>,
    ) -> Result<()> {
        let session_id = candidate.session_id.bytes().unwrap_or_default();
        let bytes = |name| candidate.row.bytes(name);
        let stored = bytes("content");
        // Apart from its prose, a summary of ours only repeats what the folded messages say.
        let prose = stored.starts_with(b"[").then(|| fit::prose_in(str::from_utf8(stored).ok()?)).flatten();
        let body = searchable(prose.as_ref().map_or(stored, String::as_bytes));
        let calls = searchable(bytes("tool_calls"));
        let texts = [&*body, &*calls, bytes("tool_name")];
        // Recheck index matches that may be false: the index also covers the JSON keys and images of multipart content,
        // and may truncate a long result in mid-word.
        let is_cut = prose.is_some() || bytes("role") == b"tool" && stored.len() > INDEXED_RESULT_CHARS;
        let is_proved = candidate.matched_by_index && !is_cut && !stored.starts_with(content::MARKER.as_bytes());
        let fit = if is_proved { Fit::Words } else { self.terms.fit(&texts) };
        let found = match fit {
            Fit::Words => &mut self.words,
            Fit::InsideWords if self.words.hits.is_empty() => &mut self.inside_words,
            _ => return Ok(()),
        };
        let row = Version::read(|name| candidate.row.get(name));
        // Recognise copies and stubs of a message by its uid or timestamp. Trim the text, as Hermes does when it
        // copies.
        let by_uid = row.uid.map(|uid| key_of((session_id, uid, bytes("role"), bytes("tool_call_id"))));
        let keys = Vec::from_iter(by_uid.into_iter().chain([key_of((session_id, row.event_key))]));
        let text = key_of((stored.trim_ascii(), first_call(bytes("tool_calls"))));
        let Some(place) = found.place_for(&keys, text, row.is_stub).filter(|&place| place < self.limit) else {
            return Ok(());
        };
        if row.is_hidden || row.state != RowState::Live && !is_searchable(&row)? {
            return Ok(());
        }
        let readable = [readable_json(stored), readable_calls(bytes("tool_calls"))];
        let hit = Hit {
            session_id: String::from_utf8_lossy(session_id).into_owned(),
            message_id: MessageId(row.id),
            role: String::from_utf8_lossy(bytes("role")).into_owned(),
            snippet: self.terms.snippet(&[readable[0].as_bytes(), &body, readable[1].as_bytes(), texts[2], &calls]),
            timestamp: candidate.row.get("timestamp").number(),
            live: row.state == RowState::Live,
            handle: (row.is_result && !row.is_stub).then(|| Handle::of(stored)),
            title: None,
            in_title: false,
            inside_words: fit == Fit::InsideWords,
            missing_terms: if self.terms.takes_any { self.terms.missing_in(&texts) } else { Vec::new() },
        };
        match found.hits.get_mut(place) {
            Some(stubs_hit) => *stubs_hit = hit,
            None => found.hits.push(hit),
        }
        found.texts.extend(keys.iter().map(|&key| (key, text)));
        found.messages.extend(keys.iter().map(|&key| (key, row.is_stub.then_some(place))));
        Ok(())
    }

    pub(crate) fn into_hits(self) -> Vec<Hit> {
        if self.is_empty() { self.inside_words.hits } else { self.words.hits }
    }
}

impl Found {
    /// The position for a row's hit: the end, or that of its stub's hit. `None` if the row duplicates an existing hit.
    fn place_for(&self, keys: &[Key], text: Key, is_stub: bool) -> Option<usize> {
        let earlier = keys.iter().find_map(|key| self.messages.get(key));
        if is_stub && earlier.is_some() || keys.iter().any(|&key| self.texts.contains(&(key, text))) {
            return None;
        }
        let of_stub = earlier.copied().flatten().filter(|&place| self.hits[place].handle.is_none());
        Some(of_stub.unwrap_or(self.hits.len()))
    }
}

/// The `tool_calls` JSON up to the first `"arguments"`. Hermes 0.19 shortens arguments in copies, so they cannot be
/// compared.
fn first_call(tool_calls: &[u8]) -> &[u8] {
    &tool_calls[..memchr::memmem::find(tool_calls, b"\"arguments\"").unwrap_or(tool_calls.len())]
}
