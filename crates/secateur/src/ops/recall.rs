//! Reading the original tool result that a stub replaced.

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::more_if;
use crate::error::{Error, ErrorKind, Result};
use crate::message::content;
use crate::message::handle::Handle;

/// Looks in the session and then in its ancestors, in rows of any state.
pub(crate) fn recall(reader: &dyn Reader, session_id: &str, handle: Handle) -> Result<Vec<u8>> {
    reader.require_session(session_id)?;
    let mut found = None;
    reader.each_result_in_line(session_id, |_, result| {
        let body = result.bytes("content");
        found = (Handle::of(body) == handle).then(|| recalled(body));
        more_if(found.is_none())
    })?;
    found.ok_or_else(|| no_such_original(session_id, handle))
}

/// What a recall returns for a stored body: text as it is, and a list of parts as its JSON.
fn recalled(stored: &[u8]) -> Vec<u8> {
    match stored.strip_prefix(content::MARKER.as_bytes()).map(|json| (json, content::decode(stored))) {
        Some((_, serde_json::Value::String(text))) if text != String::from_utf8_lossy(stored) => text.into_bytes(),
        Some((json, body)) if !body.is_string() => json.to_vec(),
        _ => stored.to_vec(),
    }
}

pub(super) fn no_such_original(session_id: &str, handle: Handle) -> Error {
    let message = format!("neither session {session_id:?} nor its ancestors hold the original of {handle}");
    Error::new(ErrorKind::NotFound, message)
        .with_hint("check the handle and the session; a parent that Hermes deleted takes its originals along")
}
