//! How a command fails: what went wrong, what to do next, and the exit status.

use std::io;
use std::process::ExitCode;

use crate::ui;

/// A failure that the command itself found, as opposed to the library.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    message: String,
    hint: String,
    status: u8,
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

/// Prints an error with its hint.
pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    let own = error.downcast_ref::<Failure>();
    ui::error(format_args!("{error:#}"));
    let from_library = || error.downcast_ref::<secateur::Error>()?.hint();
    if let Some(hint) = own.map(|failure| failure.hint.as_str()).or_else(from_library) {
        ui::hint(hint);
    }
    ExitCode::from(own.map_or(1, |failure| failure.status))
}
