//! Twins: the archived copies that keep the text of rows which are edited in place.

use crate::json::RawObject;

/// Hermes's key in `display_metadata` for a row that it never displays.
pub(crate) const MODEL_ONLY: &str = "model_only";
/// Hermes's key in `display_metadata` for the user's emoji reactions.
pub(crate) const REACTIONS: &str = "reactions";

/// The columns whose values a twin shares with its stub, by which the two are known to be one message.
pub(crate) const SHARED_WITH_STUB: [&str; 3] = ["timestamp", "message_uid", "tool_call_uid"];

/// The `display_metadata` for the twin of a row that has this metadata.
pub(crate) fn twin_metadata(mut metadata: RawObject) -> Option<String> {
    // Without the mark, Hermes would show the full body after the last message.
    metadata.set(MODEL_ONLY, "true".into());
    // The live row keeps its reactions; a second copy would be delivered to the agent again.
    metadata.remove(REACTIONS);
    metadata.to_stored()
}
