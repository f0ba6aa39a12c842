//! Twins: archived copies that keep a row's earlier text when the row is edited in place.

use crate::hermes::columns::Columns;
use crate::hermes::row::{Changes, Row, RowState};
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

/// The changes that archive a summary or prompt that has been replaced. It is then neither displayed nor searched,
/// since each new summary repeats much of the last.
pub(crate) fn retirement(row: &Row, columns: &Columns) -> Changes {
    let mut changes = RowState::Archived.flags();
    changes.push(("display_metadata", twin_metadata(row.metadata()).into()));
    if columns.has_message_column("display_kind") {
        changes.push(("display_kind", "hidden".to_owned().into()));
    }
    changes
}

/// The row as it was before its [`retirement`].
pub(crate) fn before_retirement(mut row: Row) -> Row {
    let mut metadata = row.metadata();
    metadata.remove(MODEL_ONLY);
    row.set("display_metadata", metadata.to_stored().into());
    row.set("display_kind", None::<String>.into());
    row
}
