//! Sorting the driver's errors by what can be done about them.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::DbError;

use crate::error::{Error, ErrorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The connection is gone or leads to no primary. Another may do.
    Lost,
    /// The transaction collided with another and was rolled back. It may succeed if it runs again.
    Collision,
    Lasting,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(super) cause: Cause,
    pub(super) error: Error,
}

const CHECK_SERVER: &str = "check the host and the port, and that the server is running";
const NAME_PRIMARY: &str = "name the primary, or all servers; only to read, open the store without creating it";

impl Failure {
    pub(super) fn new(cause: Cause, kind: ErrorKind, message: impl Into<String>, hint: &str) -> Self {
        Self { cause, error: Error::new(kind, message).with_hint(hint) }
    }

    pub(super) fn lost(message: impl Into<String>) -> Self {
        Self::new(Cause::Lost, ErrorKind::Unavailable, message, CHECK_SERVER)
    }

    pub(super) fn read_only() -> Self {
        Self::new(
            Cause::Lost,
            ErrorKind::ReadOnly,
            "the server is a read-only replica, or set to read only",
            NAME_PRIMARY,
        )
    }

    /// As `from`, for an attempt to connect. What is no network error then concerns the credentials or TLS.
    pub(super) fn to_connect(error: tokio_postgres::Error) -> Self {
        let failure = Self::from(error);
        if failure.error.kind() != ErrorKind::Io {
            return failure;
        }
        Self::new(Cause::Lasting, ErrorKind::Denied, failure.error.to_string(), "check the password and the sslmode")
    }

    fn of_server(error: &DbError) -> Self {
        use Cause::{Collision, Lasting, Lost};
        let (cause, kind, hint) = match error.code().code() {
            "25006" => return Self::read_only(),
            "40001" | "40P01" | "23505" => (Collision, ErrorKind::Busy, "try again"),
            "55P03" | "57014" => {
                (Lasting, ErrorKind::Busy, "another client holds the session, or a time-out is too low")
            }
            "28000" | "28P01" => (Lasting, ErrorKind::Denied, "check the user and the password, and pg_hba.conf"),
            "42501" => {
                (Lasting, ErrorKind::Denied, "grant the user the schema and its tables, or CREATE on the database")
            }
            "3D000" => (Lasting, ErrorKind::NotFound, "create the database first, or name another"),
            "42P01" | "42P07" | "42703" => (Lasting, ErrorKind::NotAStore, "name a schema that only the store uses"),
            "53100" => (Lasting, ErrorKind::DiskFull, "free some space on the server"),
            "54000" => (Lasting, ErrorKind::LimitExceeded, "keep ids, owners and titles below 1,000 bytes"),
            "XX001" | "XX002" => (Lasting, ErrorKind::Damaged, "restore the database from a backup"),
            "53300" => (Lost, ErrorKind::Unavailable, "lower the pool_size, or put a pooler before the server"),
            // PgBouncer has one code for all its errors.
            "08P01" if error.message().contains("authentication failed") => {
                (Lasting, ErrorKind::Denied, "check the user and the password")
            }
            code if code.starts_with("08") || code.starts_with("57P") || code == "25P03" => {
                (Lost, ErrorKind::Unavailable, CHECK_SERVER)
            }
            _ => (Lasting, ErrorKind::Io, "see the server's log"),
        };
        Self::new(cause, kind, error.message(), hint)
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return Self::of_server(error);
        }
        let message = error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
        match error.source().and_then(|source| source.downcast_ref::<io::Error>()) {
            Some(error) if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
                let hint = "check that sslrootcert names the certificate's authority, and that the host is its name";
                Self::new(Cause::Lasting, ErrorKind::Denied, message, hint)
            }
            // This is how the driver reports that no host meets `target_session_attrs`.
            Some(error) if error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none() => {
                Self::new(Cause::Lost, ErrorKind::ReadOnly, message, NAME_PRIMARY)
            }
            Some(_) => Self::lost(message),
            None if error.is_closed() => Self::lost(message),
            None => Self::new(Cause::Lasting, ErrorKind::Io, message, "see the server's log"),
        }
    }
}
