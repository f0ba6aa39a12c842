//! Conversions between `rusqlite`'s values and errors and our own.

use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};
use rusqlite::{ErrorCode, ffi};

use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::{Cell, CellRef};

impl<'a> From<ValueRef<'a>> for CellRef<'a> {
    fn from(value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(bytes) => Self::Text(bytes),
            ValueRef::Blob(bytes) => Self::Blob(bytes),
        }
    }
}

impl From<ValueRef<'_>> for Cell {
    fn from(value: ValueRef<'_>) -> Self {
        CellRef::from(value).into()
    }
}

impl ToSql for CellRef<'_> {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        let value = match *self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(number),
            Self::Real(number) => ValueRef::Real(number),
            Self::Text(bytes) => ValueRef::Text(bytes),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(assign)
    }
}

impl ToSql for Cell {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        self.as_ref().to_sql(assign)
    }
}

impl FromSql for Cell {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(value.into())
    }
}

/// The first `count` values of a result row.
pub(crate) fn cells_of<'a>(row: &'a rusqlite::Row<'_>, count: usize) -> Result<Vec<CellRef<'a>>> {
    let mut cells = Vec::with_capacity(count);
    for at in 0..count {
        cells.push(row.get_ref(at)?.into());
    }
    Ok(cells)
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        if error.sqlite_error().is_some_and(|error| error.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE) {
            return Self::classified(ErrorKind::DiskFull, "the disk is full: the store's -shm file cannot grow".into())
                .caused_by(error);
        }
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::SystemIoFailure) => {
                let hint = "check the disk's free space and health, and any limit on file size";
                return Self::new(ErrorKind::Io, error.to_string()).with_hint(hint).caused_by(error);
            }
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => ErrorKind::Busy,
            Some(ErrorCode::DatabaseCorrupt) => ErrorKind::Damaged,
            Some(ErrorCode::NotADatabase) => ErrorKind::NotAStore,
            Some(ErrorCode::DiskFull) => ErrorKind::DiskFull,
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => ErrorKind::ReadOnly,
            Some(ErrorCode::OperationInterrupted) => ErrorKind::Interrupted,
            Some(ErrorCode::TooBig) => ErrorKind::LimitExceeded,
            _ => ErrorKind::Io,
        };
        Self::classified(kind, error.to_string()).caused_by(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_told_from_other_disk_errors_and_both_have_a_hint() {
        for (code, kind) in [(ffi::SQLITE_IOERR_SHMSIZE, ErrorKind::DiskFull), (ffi::SQLITE_IOERR_WRITE, ErrorKind::Io)]
        {
            let error = Error::from(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None));
            assert_eq!((error.kind(), error.hint().is_some()), (kind, true));
        }
    }
}
