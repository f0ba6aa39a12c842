//! Twins: archived copies that keep a row's earlier text when the row is edited in place.

use crate::json::RawObject;

/// Hermes's key in `display_metadata` for a row that it never displays.
pub(crate) const MODEL_ONLY: &str = "model_only";
/// Hermes's key in `display_metadata` for the user's emoji reactions.
pub(crate) const REACTIONS: &str = "reactions";

/// The columns in which a twin and its stub have equal values. They identify the two rows as one message.
pub(crate) const SHARED_WITH_STUB: [&str; 3] = ["timestamp", "message_uid", "tool_call_uid"];

/// The `display_metadata` for the twin of a row that has this metadata.
pub(crate) fn twin_metadata(mut metadata: RawObject) -> Option<String> {
    // Without this flag, Hermes would display the twin as an extra message at the end of the session.
    metadata.set(MODEL_ONLY, "true".into());
    // The live row keeps its reactions; a second copy would be delivered to the agent again.
    metadata.remove(REACTIONS);
    metadata.to_stored()
}
