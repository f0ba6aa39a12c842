//! The columns of `sessions` and `messages` in a new store, and the values that they take.

use Kind::{Blob, Counter, Integer, Real, Required, Text};

use crate::hermes::cell::{Cell, CellRef};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Text,
    Real,
    Blob,
    Integer,
    /// An integer that is 0 unless it is given.
    Counter,
    /// An integer that is never NULL, and its default.
    Required(i64),
}

pub(crate) type UsualColumns = &'static [(&'static str, Kind)];

pub(crate) const SESSION_COLUMNS: UsualColumns = &[
    ("id", Text),
    ("source", Text),
    ("created_source", Text),
    ("user_id", Text),
    ("session_key", Text),
    ("chat_id", Text),
    ("chat_type", Text),
    ("thread_id", Text),
    ("display_name", Text),
    ("origin_json", Text),
    ("expiry_finalized", Counter),
    ("profile_name", Text),
    ("transport_profile", Text),
    ("cwd", Text),
    ("git_branch", Text),
    ("git_repo_root", Text),
    ("git_metadata_generation", Required(0)),
    ("model", Text),
    ("model_config", Text),
    ("system_prompt", Text),
    ("system_prompt_hash", Text),
    ("tool_names", Text),
    ("title", Text),
    ("title_source", Text),
    ("parent_session_id", Text),
    ("started_at", Real),
    ("ended_at", Real),
    ("end_reason", Text),
    ("last_activity_at", Real),
    ("last_activity_description", Text),
    ("last_activity_provenance", Text),
    ("last_read_at", Real),
    ("archived", Required(0)),
    ("auto_archived", Required(0)),
    ("pinned", Required(0)),
    ("hidden", Required(0)),
    ("rewind_count", Required(0)),
    ("handoff_state", Text),
    ("handoff_platform", Text),
    ("handoff_error", Text),
    ("message_count", Counter),
    ("tool_call_count", Counter),
    ("api_call_count", Counter),
    ("input_tokens", Counter),
    ("output_tokens", Counter),
    ("reasoning_tokens", Counter),
    ("cache_read_tokens", Counter),
    ("cache_write_tokens", Counter),
    ("billing_provider", Text),
    ("billing_base_url", Text),
    ("billing_mode", Text),
    ("estimated_cost_usd", Real),
    ("actual_cost_usd", Real),
    ("cost_status", Text),
    ("cost_source", Text),
    ("pricing_version", Text),
    ("compression_failure_cooldown_until", Real),
    ("compression_failure_error", Text),
    ("compression_recovery_deadline", Real),
    ("compression_fallback_streak", Required(0)),
    ("compression_ineffective_count", Required(0)),
    ("compression_overload_streak", Required(0)),
];

pub(crate) const MESSAGE_COLUMNS: UsualColumns = &[
    ("id", Integer),
    ("session_id", Text),
    ("role", Text),
    ("timestamp", Real),
    ("active", Required(1)),
    ("compacted", Required(0)),
    ("tool_call_id", Text),
    ("tool_name", Text),
    ("effect_disposition", Text),
    ("token_count", Integer),
    ("finish_reason", Text),
    ("platform_message_id", Text),
    ("observed", Counter),
    ("_compressed_summary", Required(0)),
    ("message_uid", Text),
    ("absorbed_message_uids", Text),
    ("tool_call_uids", Text),
    ("tool_call_uid", Text),
    ("display_kind", Text),
    ("display_identity", Blob),
    ("display_order", Integer),
    ("display_metadata", Text),
    ("content", Text),
    ("tool_calls", Text),
    ("api_content", Text),
    ("reasoning", Text),
    ("reasoning_content", Text),
    ("reasoning_details", Text),
    ("codex_reasoning_items", Text),
    ("codex_message_items", Text),
];

pub(crate) fn kind_of(columns: UsualColumns, name: &str) -> Option<Kind> {
    columns.iter().find(|(usual, _)| *usual == name).map(|&(_, kind)| kind)
}

impl Kind {
    pub(crate) fn default_value(self) -> CellRef<'static> {
        match self {
            Counter => CellRef::Integer(0),
            Required(default) => CellRef::Integer(default),
            Text | Real | Blob | Integer => CellRef::Null,
        }
    }

    /// What a file's column makes of a value, if it does not store it as it is.
    pub(crate) fn converted(self, value: CellRef<'_>) -> Option<Cell> {
        match (self, value) {
            (Required(default), CellRef::Null) => Some(Cell::Integer(default)),
            (Real, CellRef::Integer(number)) => Some(Cell::Real(number as f64)),
            (Text, CellRef::Integer(number)) => Some(number.to_string().into()),
            _ => None,
        }
    }
}
