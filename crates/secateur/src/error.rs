//! The crate's error type: a kind for programs to match on, and a message and a hint for people.

use std::fmt::{self, Display};
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::Path;

use serde::Serialize;

use crate::remedy::Remedy;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error, for programs to match on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// No such file, session, message or handle.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// An argument or an input file is malformed or ambiguous.
    InvalidInput,
    /// The input exceeds a documented limit on size or nesting.
    LimitExceeded,
    /// The file is not a Hermes store.
    NotAStore,
    /// The file has a schema or version that cannot be handled safely.
    Unsupported,
    /// Timed out waiting for another connection's lock on the store.
    Busy,
    /// Another process has the store open, and the operation needs exclusive access.
    Held,
    /// Someone else holds the session's turn lease or compaction lock.
    Leased,
    /// The session ended in a compaction and continues under another id.
    SessionClosed,
    /// A message cannot be matched to exactly one row for an in-place edit. The caller may fall back to
    /// [`Store::archive_and_compact`](crate::Store::archive_and_compact).
    Unresolved,
    /// A row changed after it was read. Reload and plan again; do not fall back to rewriting the whole transcript.
    Stale,
    /// A file is corrupt.
    Damaged,
    /// There is too little free space.
    DiskFull,
    /// The file or its folder cannot be written.
    ReadOnly,
    /// The caller asked the work to stop.
    Interrupted,
    /// The operation's result failed verification and was discarded.
    ProofFailed,
    /// Any other failure of the file system or of the database.
    Io,
    /// The messages that a transcript must keep are larger than the budget.
    OverBudget,
    /// An append was to follow a message that is no longer the last.
    Conflict,
    /// The server cannot be reached, or the connection to it was lost.
    Unavailable,
    /// The server refused the password or a permission, or its certificate is not trusted.
    Denied,
}

/// Why a commit refused to change a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Refusal {
    /// The message was merged from several rows.
    Merged,
    /// No live row matches the message.
    NoMatch,
    /// More than one live row matches the message, or two edits refer to the same row.
    SeveralMatches,
    /// Only assistant and tool rows are edited in place.
    NotEditable,
    /// The replacement has a different role or tool call id from the original.
    OtherMessage,
    /// A message that is not stored yet comes before one that is.
    Unwritten,
    /// The row no longer holds what the caller read.
    Changed,
    /// The row has left the live transcript.
    NotLive,
}

impl Refusal {
    fn describe(self) -> (ErrorKind, &'static str) {
        match self {
            Self::Merged => (ErrorKind::Unresolved, "was merged from several rows"),
            Self::NoMatch => (ErrorKind::Unresolved, "matches no live row"),
            Self::SeveralMatches => (ErrorKind::Unresolved, "cannot be told apart from another live row"),
            Self::NotEditable => (ErrorKind::Unresolved, "is neither a tool result nor an assistant turn"),
            Self::OtherMessage => (ErrorKind::Unresolved, "would change its role or call id"),
            Self::Unwritten => (ErrorKind::Unresolved, "is not stored yet, but a later one is"),
            Self::Changed => (ErrorKind::Stale, "was changed by another writer"),
            Self::NotLive => (ErrorKind::Stale, "is no longer in the live transcript"),
        }
    }
}

/// A failure. It displays as what failed and where; [`Error::hint`] says what to do next.
///
/// The message is complete: it includes the text of its [`source`](std::error::Error::source), if it has one.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    remedy: Option<Remedy>,
    refusal: Option<Refusal>,
    /// The wrapper keeps `Error` unwind safe. A source is never changed once it is stored.
    source: Option<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, remedy: None, refusal: None, source: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn refused(refusal: Refusal, subject: impl Display) -> Self {
        let (kind, reason) = refusal.describe();
        let hint = match kind {
            ErrorKind::Stale => "reload the session and plan again",
            _ => "name the row by its id, or commit through archive_and_compact",
        };
        let message = format!("{subject} {reason}; nothing was written");
        Self { refusal: Some(refusal), ..Self::new(kind, message).with_hint(hint) }
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self.remedy = None;
        self
    }

    pub(crate) fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self.with_hint(remedy.hint()) }
    }

    /// Adds `remedy` if the operation failed because another process has the store open or locked.
    pub(crate) fn if_held(self, remedy: Remedy) -> Self {
        if matches!(self.kind, ErrorKind::Held | ErrorKind::Busy) { self.with_remedy(remedy) } else { self }
    }

    pub(crate) fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(AssertUnwindSafe(Box::new(source))), ..self }
    }

    /// Prefixes the message with where the error happened.
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Names `shown` wherever the message names `actual`, which is a private copy of it.
    pub(crate) fn renamed(mut self, actual: &Path, shown: &Path) -> Self {
        self.message = self.message.replace(&*actual.to_string_lossy(), &shown.to_string_lossy());
        self
    }

    pub(crate) fn concerns_cold_file(&self) -> bool {
        matches!(
            self.remedy,
            Some(Remedy::ThawUndamaged | Remedy::ReplaceOrAcceptColdFile | Remedy::RemoveOrAcceptColdFile)
        )
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What to do next, if there is any advice.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// The hint as an enum value, if it has one, so that a front end can word it in its own terms.
    pub fn remedy(&self) -> Option<Remedy> {
        self.remedy
    }

    /// The reason behind an [`ErrorKind::Unresolved`] or [`ErrorKind::Stale`].
    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    /// An error with the usual hint for its kind.
    pub(crate) fn classified(kind: ErrorKind, message: String) -> Self {
        let error = Self::new(kind, message);
        match kind {
            ErrorKind::Busy => error.with_hint("another process is writing; try again when it is done"),
            ErrorKind::Damaged => error.with_remedy(Remedy::Check),
            ErrorKind::NotAStore => error.with_remedy(Remedy::RecoverOrNameStore),
            ErrorKind::DiskFull => error.with_hint("free some space on that disk and try again"),
            ErrorKind::ReadOnly => error.with_hint("check the permissions of the file and of its folder"),
            ErrorKind::NotFound => error.with_hint("check the path"),
            _ => error,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_ref()?.0.as_ref())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::AlreadyExists => ErrorKind::AlreadyExists,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::DiskFull,
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => ErrorKind::ReadOnly,
            _ => ErrorKind::Io,
        };
        Self::classified(kind, error.to_string()).caused_by(error)
    }
}

/// Prefixes an error's message with a file's path.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|error| error.into().at(path.display()))
    }
}

/// An error in one part of an operation that continued with the other parts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The session, if it concerns one whose id is known.
    pub session_id: Option<String>,
    /// The class of the failure.
    pub kind: ErrorKind,
    /// What failed, and where.
    pub error: String,
    /// What to do next.
    pub hint: Option<String>,
    /// See [`Error::remedy`].
    #[serde(skip)]
    pub remedy: Option<Remedy>,
}

impl Failure {
    pub(crate) fn general(error: &Error) -> Self {
        Self {
            session_id: None,
            kind: error.kind,
            error: error.to_string(),
            hint: error.hint.clone(),
            remedy: error.remedy,
        }
    }

    pub(crate) fn of(session_id: &str, error: &Error) -> Self {
        Self { session_id: Some(session_id.to_owned()), ..Self::general(error) }
    }
}
