//! How a command fails: what went wrong, what to do next, and the exit status.

use std::io;

/// A failure that the command itself found, as opposed to the library.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    message: String,
    pub(crate) hint: String,
    pub(crate) status: u8,
}

/// The command failed, was refused or found damage: exit status 1.
pub(crate) fn failed(message: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    Failure { message: message.into(), hint: hint.into(), status: 1 }.into()
}

/// The arguments make no sense together: exit status 2.
pub(crate) fn misused(message: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    Failure { message: message.into(), hint: hint.into(), status: 2 }.into()
}

/// Whether the command stopped only because the reader of its output has gone away, as `head` does.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
