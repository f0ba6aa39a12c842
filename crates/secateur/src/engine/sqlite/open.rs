//! Opens a connection to a store's file, with a specific error for each way in which that can fail.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, ffi};

use super::journal::{remove_wal_on_close, require_no_stranded_wal, wal_bytes};
use super::schema::not_a_store;
use crate::disk::folder_of;
use crate::error::{Error, ErrorKind, Result};
use crate::remedy::Remedy;

/// The first bytes of every SQLite database.
pub(crate) const MAGIC: &[u8] = b"SQLite format 3\0";
/// The same timeout that Hermes uses when it writes a message.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Connects and reads the file once. Until [`finish_opening`] is called, closing the connection removes any `-wal` and
/// `-shm` files that it created.
pub(crate) fn open_file(path: &Path, access: Access) -> Result<Connection> {
    match std::fs::metadata(path) {
        Ok(found) if found.is_file() => {}
        Ok(_) => return Err(not_a_store("it is not a regular file")),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Err(Error::new(ErrorKind::NotFound, "there is no such store").with_remedy(Remedy::NameStore));
        }
        Err(error) => return Err(error.into()),
    }
    let conn = connect(path, access)?;
    // If the file turns out not to be a store, leave no WAL of ours behind, but keep one that was already there.
    remove_wal_on_close(&conn, wal_bytes(path).is_none())?;
    first_read(&conn, path)?;
    Ok(conn)
}

/// Applies the settings for normal use. Call this once the file is known to be a store.
pub(crate) fn finish_opening(conn: &Connection, access: Access) -> Result<()> {
    remove_wal_on_close(conn, false)?;
    if access == Access::Write {
        // EXTRA is FULL in WAL mode. In rollback mode it also syncs the journal's removal, which is the commit.
        conn.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA")?;
        // Zero freed pages. Otherwise text removed by a prune, dedupe or freeze would survive its session's deletion.
        conn.execute_batch("PRAGMA secure_delete = ON")?;
    }
    Ok(())
}

/// Connects to an existing file without reading it. The connection has a busy timeout, and keeps the WAL when it
/// closes.
pub(crate) fn connect(path: &Path, access: Access) -> Result<Connection> {
    require_no_stranded_wal(path)?;
    let flags = match access {
        Access::Read => OpenFlags::SQLITE_OPEN_READ_ONLY,
        Access::Write => OpenFlags::SQLITE_OPEN_READ_WRITE,
    };
    // An absolute path cannot be mistaken for a `file:` URI or for `:memory:`.
    let conn = Connection::open_with_flags(std::path::absolute(path)?, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)
        .map_err(|error| Error::from(error).with_hint("check the permissions of the file and of its folder"))?;
    conn.busy_timeout(BUSY_TIMEOUT)?;
    conn.set_prepared_statement_cache_capacity(64);
    remove_wal_on_close(&conn, false)?;
    // On macOS a plain sync leaves the data in the drive's cache. This covers commits and checkpoints alike.
    conn.execute_batch("PRAGMA fullfsync = ON")?;
    Ok(conn)
}

/// Opens any regular file through SQLite, without locking it or touching its side files.
pub(crate) fn open_unread(path: &Path) -> Option<Connection> {
    let path = path.canonicalize().ok().filter(|path| path.is_file())?;
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()
}

/// The first bytes of any regular file, padded with zeros. It is safe on a database that this process has open.
pub(crate) fn file_header(path: &Path) -> Option<[u8; 100]> {
    super::ffi::header(&open_unread(path)?)
}

fn first_read(conn: &Connection, path: &Path) -> Result<()> {
    let read = |conn: &Connection| conn.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()));
    let Err(error) = read(conn) else { return Ok(()) };
    let folder_is_writable = rustix::fs::access(folder_of(path), rustix::fs::Access::WRITE_OK).is_ok();
    match error.sqlite_error().map(|error| (error.extended_code.get(), error.extended_code.get() & 0xff)) {
        Some((ffi::SQLITE_READONLY_ROLLBACK, _)) => {
            // A killed writer left a hot journal. Any connection that may write rolls it back by reading.
            read(&connect(path, Access::Write)?).map_err(|_| {
                Error::new(ErrorKind::ReadOnly, "a writer was killed, and rolling back its journal needs write access")
                    .with_hint("run this once as a user who may write to the store and its folder")
            })?;
            Ok(read(conn)?)
        }
        Some((_, ffi::SQLITE_NOTADB)) => {
            Err(not_a_store("it is not a SQLite database").with_remedy(Remedy::RecoverOrNameStore))
        }
        Some((_, ffi::SQLITE_READONLY | ffi::SQLITE_CANTOPEN)) if !folder_is_writable => {
            Err(Error::new(ErrorKind::ReadOnly, "its folder is read-only, and SQLite must create side files there")
                .with_hint("make the folder writable, or copy the store with any -wal file to a folder that is"))
        }
        _ => Err(error.into()),
    }
}

/// Fails if the file is truncated within its last page. SQLite detects missing pages itself, but reads zeros for the
/// missing part of a page.
pub(crate) fn require_whole_last_page(conn: &Connection, path: &Path) -> Result<()> {
    let pragma = |name| conn.pragma_query_value(None, name, |row| row.get::<_, u64>(0));
    let page_size = pragma("page_size")?;
    let whole = pragma("page_count")? * page_size;
    // A running checkpoint, or one that hit a full disk, can leave a partial page. The WAL still has all of it.
    let has_log = wal_bytes(path).is_some_and(|bytes| bytes > 0);
    let length = path.metadata()?.len();
    if has_log || length >= whole || length.is_multiple_of(page_size) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Damaged, format!("the store is cut off: it has {length} of its {whole} bytes"))
        .with_remedy(Remedy::Recover))
}

/// Hermes gives each store a random `application_id`, which its backups keep. Hermes 0.19 leaves it 0.
pub(super) fn application_id(path: &Path) -> Option<u32> {
    let header = file_header(path).filter(|header| header.starts_with(MAGIC))?;
    header.get(68..72)?.try_into().ok().map(u32::from_be_bytes)
}
