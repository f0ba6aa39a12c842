//! Hermes's rules about rows: which hold the same message, which are twins or originals, and which are displayed.
//!
//! Nothing here runs SQL, so the rules serve the store and the cold file alike.

pub(crate) mod display;
pub(crate) mod history;
mod standing;
mod version;

pub(crate) use standing::Standings;
pub(crate) use version::{Columns, Key, MODEL_ONLY, Version, key_of, strings_in};

/// The releases of Hermes whose behaviour differs in ways that matter here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HermesRelease {
    /// Before 0.22.
    Early,
    /// 0.22, the only one that deletes old sessions by default.
    V22,
    /// 0.23 and later.
    Current,
}

impl HermesRelease {
    /// The newest release that has opened a store, told by the columns of its `sessions` table.
    pub(crate) fn of(session_columns: &[String]) -> Self {
        let has = |name: &str| session_columns.iter().any(|column| column == name);
        match has("runtime_revision") || has("transcript_revision") {
            true => Self::Current,
            false if has("last_activity_at") => Self::V22,
            false => Self::Early,
        }
    }
}
