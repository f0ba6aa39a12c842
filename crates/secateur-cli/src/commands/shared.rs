//! Helpers shared by several command groups.

use anyhow::Result;
use secateur::maintain::holders;
use secateur::transfer::Located;
use secateur::{Message, ReadOnlyStore};
use serde_json::value::RawValue;

use crate::failure::failed;

/// Resolves a session's full id. Fails if the session is frozen, since it cannot be changed then.
pub(crate) fn resolve_unfrozen(store: &ReadOnlyStore, id_or_prefix: &str) -> Result<String> {
    match store.locate(id_or_prefix)? {
        Located { id, frozen: false, .. } => Ok(id),
        Located { id, .. } => {
            Err(failed(format!("session {id:?} is frozen"), "`secateur sessions thaw` brings it back"))
        }
    }
}

/// Like `resolve_unfrozen`, but without `force` it also fails if an agent may have the session in memory. That agent
/// would overwrite our edit with its own copy.
pub(crate) fn resolve_unattended(store: &ReadOnlyStore, session: &str, force: bool) -> Result<String> {
    let id = resolve_unfrozen(store, session)?;
    if !force
        && store.path().is_file()
        && store.session_info(&id)?.ended_at.is_none()
        && let Some(holder) = holders(store.path())?.first()
    {
        let message = format!("session {id:?} is open and {holder} holds the store; nothing was changed");
        return Err(failed(message, "stop that process, or add --force if it is not working on this session"));
    }
    Ok(id)
}

/// A message as raw JSON, keeping lone surrogates. If it has Python's `NaN`, which is invalid JSON, a lossy form is
/// used.
pub(crate) fn spell_message(message: &Message) -> serde_json::Result<Box<RawValue>> {
    RawValue::from_string(message.to_json()).or_else(|_| serde_json::value::to_raw_value(message))
}
