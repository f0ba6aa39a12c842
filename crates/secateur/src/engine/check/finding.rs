//! The faults that a check of a store can report.

use serde::Serialize;

use crate::message::MessageId;

/// The kind of a fault. The most serious kinds come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// The file's pages are damaged, so rows may be lost. Nothing is repaired while this holds.
    Pages,
    /// An entry of the schema is duplicated or missing.
    Schema,
    /// Pages that belong to no table or index, as after a schema entry was lost.
    LeakedPages,
    /// An ordinary index does not match its table.
    TableIndex,
    /// A search index does not match the messages, so a search can miss some.
    SearchIndex,
    /// A session's count of messages or tool calls is wrong.
    Counters,
    /// The display columns would make Hermes hide, repeat or misplace a message.
    Display,
    /// The cold file is damaged, or a freeze or thaw was interrupted.
    ColdFile,
    /// The original behind a stub is neither in the store nor in the cold file.
    LostOriginal,
    /// Messages belong to a session that does not exist, or a session's parent does not exist.
    Orphans,
    /// Text that is not valid UTF-8.
    BrokenText,
    /// A timestamp that is not a number, or is far out of range.
    BadTime,
    /// A column that should hold JSON does not.
    BadJson,
    /// A value that breaks a constraint of its table.
    BadValue,
}

/// A fault, and where it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The kind of fault.
    pub kind: FindingKind,
    /// What is wrong and where, in one line.
    pub message: String,
    /// The table, index, trigger or column concerned.
    pub object: Option<String>,
    /// The session concerned.
    pub session_id: Option<String>,
    /// The row concerned.
    pub message_id: Option<MessageId>,
    /// Whether [`repair`](crate::maintain::repair) can put it right.
    pub repairable: bool,
}

impl Finding {
    pub(crate) fn new(kind: FindingKind, message: String) -> Self {
        Self { kind, message, object: None, session_id: None, message_id: None, repairable: false }
    }

    pub(crate) fn about(self, object: &str) -> Self {
        Self { object: Some(object.to_owned()), ..self }
    }

    pub(crate) fn in_session(self, session_id: &str) -> Self {
        Self { session_id: Some(session_id.to_owned()), ..self }
    }

    pub(crate) fn repairable(self, repairable: bool) -> Self {
        Self { repairable, ..self }
    }
}
