//! Keeping a session from a redacted export apart from its original.

use super::Incoming;
use super::source::Object;
use crate::hermes::limits::MAX_TITLE_CHARS;
use crate::transfer::values::{EXTRAS_KEY, REDACTED_KEY};

const ID_SUFFIX: &str = "_redacted";
const TITLE_SUFFIX: &str = " (redacted)";

pub(super) fn is_marked(session: &Object<'_>) -> bool {
    let mark = session.get(EXTRAS_KEY).and_then(|extras| extras.object()?.get(REDACTED_KEY));
    mark.is_some_and(|mark| mark.text == "true")
}

/// Gives the session an id and a title of its own, and links it only to other redacted sessions.
pub(super) fn set_apart(incoming: &mut Incoming<'_>) {
    let marked = |id: &str| format!("{}{ID_SUFFIX}", id.strip_suffix(ID_SUFFIX).unwrap_or(id));
    incoming.earlier_ids.iter_mut().for_each(|id| *id = marked(id));
    let row = &mut incoming.session.row;
    row.set("id", row.text("id").as_deref().map(marked));
    if let Some(parent) = row.text("parent_session_id") {
        let [old, new] = [&parent, &marked(&parent)].map(|id| crate::json::spell(&id.as_str().into()));
        row.set("model_config", row.text("model_config").map(|config| config.replace(&old, &new)));
        row.set("parent_session_id", marked(&parent));
    }
    if let Some(title) = row.text("title").filter(|title| !title.ends_with(TITLE_SUFFIX)) {
        row.set("title", title.chars().take(MAX_TITLE_CHARS - TITLE_SUFFIX.len()).collect::<String>() + TITLE_SUFFIX);
    }
    // Hermes's gateway finds a chat's session by this key, and must not resume the redacted one.
    row.take("session_key");
}
