//! Collecting hits from rows, one for each message however many rows hold it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use serde::Serialize;

use super::query::{Fit, Query};
use crate::json;
use crate::message::{Handle, MessageId, content};
use crate::prune;
use crate::store::indexes::INDEXED_RESULT_CHARS;

/// A message that answers a search.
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
    /// Unix seconds; `None` if the stored value is no number.
    pub timestamp: Option<f64>,
    /// Whether the row is part of the live transcript.
    pub live: bool,
    /// For a tool result that is not a stub itself, the handle that recalls its whole body.
    pub handle: Option<Handle>,
}

/// The parts of a visible row that a search reads.
pub(crate) struct Candidate<'a> {
    pub(crate) id: MessageId,
    pub(crate) session_id: &'a [u8],
    pub(crate) role: &'a [u8],
    pub(crate) timestamp: Option<f64>,
    pub(crate) live: bool,
    pub(crate) tool_call_id: &'a [u8],
    pub(crate) content: &'a [u8],
    pub(crate) tool_name: &'a [u8],
    pub(crate) tool_calls: &'a [u8],
}

/// The hits so far. Those that match only inside longer words count if there turn out to be no others.
pub(crate) struct Hits<'a> {
    query: &'a Query,
    limit: usize,
    words: Found,
    inside_words: Found,
}

#[derive(Default)]
struct Found {
    hits: Vec<Hit>,
    messages: HashSet<(u64, u64)>,
    /// The calls whose stub, and those whose body, is among the hits.
    stubs: HashSet<u64>,
    bodies: HashSet<u64>,
    digest: RandomState,
}

impl<'a> Hits<'a> {
    pub(crate) fn new(query: &'a Query, limit: usize) -> Self {
        Self { query, limit, words: Found::default(), inside_words: Found::default() }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.words.hits.len() >= self.limit
    }

    pub(super) fn is_empty(&self) -> bool {
        self.words.hits.is_empty()
    }

    /// Adds the row if it answers the query. `vouched` says that an index has already found so.
    pub(crate) fn offer(&mut self, row: &Candidate<'_>, vouched: bool) {
        let is_result = row.role == b"tool";
        let is_stub =
            is_result && row.content.starts_with(b"[") && str::from_utf8(row.content).is_ok_and(prune::is_stub);
        let (body, calls) = (readable_body(row.content), unescaped(row.tool_calls));
        let texts = [&*body, &*calls, row.tool_name];
        // An index also holds the keys and images of a list of parts, and may cut a long result inside a word.
        let is_cut = is_result && row.content.len() > INDEXED_RESULT_CHARS;
        let vouched = vouched && !is_cut && !row.content.starts_with(content::MARKER.as_bytes());
        let found = match if vouched { Fit::Words } else { self.query.fit(&texts) } {
            Fit::Words => &mut self.words,
            Fit::InsideWords if self.words.hits.is_empty() => &mut self.inside_words,
            _ => return,
        };
        if found.hits.len() < self.limit && found.is_new(row, is_stub) {
            found.hits.push(Hit {
                session_id: String::from_utf8_lossy(row.session_id).into_owned(),
                message_id: row.id,
                role: String::from_utf8_lossy(row.role).into_owned(),
                snippet: self.query.snippet(&texts),
                timestamp: row.timestamp,
                live: row.live,
                handle: (is_result && !is_stub).then(|| Handle::of(row.content)),
            });
        }
    }

    pub(crate) fn into_hits(self) -> Vec<Hit> {
        if self.is_empty() { self.inside_words.hits } else { self.words.hits }
    }
}

impl Found {
    /// Copies keep their timestamp, and a stub also keeps the call id of its body. Hermes trims the copies' text.
    fn is_new(&mut self, row: &Candidate<'_>, is_stub: bool) -> bool {
        let call = self.digest.hash_one((row.session_id, row.role, row.tool_call_id, row.timestamp.map(f64::to_bits)));
        if is_stub {
            return !self.bodies.contains(&call) && self.stubs.insert(call);
        }
        let message = (call, self.digest.hash_one((row.content.trim_ascii(), first_call(row.tool_calls))));
        self.bodies.insert(call);
        self.messages.insert(message) && !self.stubs.remove(&call)
    }
}

/// The calls up to their first arguments, which Hermes 0.19 shortens in its copies.
fn first_call(tool_calls: &[u8]) -> &[u8] {
    &tool_calls[..memchr::memmem::find(tool_calls, b"\"arguments\"").unwrap_or(tool_calls.len())]
}

/// A list of parts is searched for its text, not for its JSON or its images.
fn readable_body(stored: &[u8]) -> Cow<'_, [u8]> {
    match stored.starts_with(content::MARKER.as_bytes()) {
        true => content::text(&content::decode(stored)).into_owned().into_bytes().into(),
        false if stored.starts_with(b"{\"") || stored.starts_with(b"[{") => unescaped(stored),
        false => stored.into(),
    }
}

/// JSON text with its `\u` escapes turned back into characters, also those of JSON inside its strings.
fn unescaped(json_text: &[u8]) -> Cow<'_, [u8]> {
    fn strings(value: &serde_json::Value, depth: u8, out: &mut Vec<u8>) {
        use serde_json::Value;
        match value {
            Value::String(text) => match (depth > 0 && text.starts_with(['{', '['])).then(|| json::parse(text)) {
                Some(Ok(inner)) => strings(&inner, depth - 1, out),
                _ => out.extend(text.bytes().chain([b' '])),
            },
            Value::Array(items) => items.iter().for_each(|item| strings(item, depth, out)),
            Value::Object(members) => members.values().for_each(|member| strings(member, depth, out)),
            _ => {}
        }
    }
    let has_escapes = memchr::memmem::find(json_text, b"\\u").is_some();
    match has_escapes.then(|| json::parse(&String::from_utf8_lossy(json_text))) {
        Some(Ok(value)) => {
            let mut text = Vec::new();
            strings(&value, 1, &mut text);
            text.extend_from_slice(json_text);
            text.into()
        }
        _ => json_text.into(),
    }
}
