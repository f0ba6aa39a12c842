//! What commands of several groups need.

use anyhow::Result;
use secateur::maintain::holders;
use secateur::transfer::Located;
use secateur::{Message, ReadOnlyStore};
use serde_json::value::RawValue;

use crate::failure::failed;

/// The full id of a session that a command is to change. A frozen session cannot be changed.
pub(crate) fn resolve_unfrozen(store: &ReadOnlyStore, id_or_prefix: &str) -> Result<String> {
    match store.locate(id_or_prefix)? {
        Located { id, frozen: false, .. } => Ok(id),
        Located { id, .. } => {
            Err(failed(format!("session {id:?} is frozen"), "`secateur sessions thaw` brings it back"))
        }
    }
}

/// The session's id, unless an agent may hold it in memory: that agent would publish its own copy over our edit.
pub(crate) fn resolve_unattended(store: &ReadOnlyStore, session: &str, force: bool) -> Result<String> {
    let id = resolve_unfrozen(store, session)?;
    if !force
        && store.session_info(&id)?.ended_at.is_none()
        && let Some(holder) = holders(store.path())?.first()
    {
        let message = format!("session {id:?} is open and {holder} holds the store; nothing was changed");
        return Err(failed(message, "stop that process, or add --force if it is not working on this session"));
    }
    Ok(id)
}

/// A message with its lone surrogates. Only if Python's `NaN` would make that no JSON is it written roughly.
pub(crate) fn spell_message(message: &Message) -> serde_json::Result<Box<RawValue>> {
    RawValue::from_string(message.to_json()).or_else(|_| serde_json::value::to_raw_value(message))
}
