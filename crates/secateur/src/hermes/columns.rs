//! The columns of a store's tables, and the release of Hermes that they indicate.

use crate::error::{Error, ErrorKind, Result};

/// Hermes derives these two columns of a message from the others, and fills them in when they are NULL.
pub(crate) const DISPLAY_COLUMNS: [&str; 2] = ["display_identity", "display_order"];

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

/// The columns of `messages` and `sessions` in the store's order, unknown ones included.
#[derive(Debug)]
pub(crate) struct Columns {
    pub(crate) messages: Vec<String>,
    pub(crate) sessions: Vec<String>,
    /// Unknown tables with a foreign key to `messages`.
    pub(crate) message_referrers: Vec<String>,
    /// Whether a row can also hold values under any other name.
    pub(crate) takes_any: bool,
}

impl Columns {
    pub(crate) fn has_message_column(&self, name: &str) -> bool {
        self.takes_any || self.messages.iter().any(|column| column == name)
    }

    pub(crate) fn has_session_column(&self, name: &str) -> bool {
        self.sessions.iter().any(|column| column == name)
    }

    /// The newest release that has opened the store.
    pub(crate) fn release(&self) -> HermesRelease {
        if self.has_session_column("runtime_revision") || self.has_session_column("transcript_revision") {
            HermesRelease::Current
        } else if self.has_session_column("last_activity_at") {
            HermesRelease::V22
        } else {
            HermesRelease::Early
        }
    }

    /// Call this before work that deletes rows or gives messages new ids.
    pub(crate) fn require_no_message_referrers(&self) -> Result<()> {
        let Some(table) = self.message_referrers.first() else { return Ok(()) };
        let message = format!("the unknown table {table:?} refers to message ids, which this would remove or replace");
        Err(Error::new(ErrorKind::Unsupported, message)
            .with_hint("look for a newer Secateur, or remove the table with the program that made it"))
    }
}
