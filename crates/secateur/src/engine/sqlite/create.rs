//! Making a new store.

use std::path::Path;
use std::{fs, io};

use rusqlite::Connection;
use tempfile::NamedTempFile;

use super::indexes;
use super::journal::{JournalMode, remove_wal_on_close, require_no_stranded_wal};
use super::open::{Access, connect};
use crate::disk::owner::inherit_owner;
use crate::disk::{folder_of, sync_folder};
use crate::engine::sqlite::meta::set_meta;
use crate::error::{Error, Result};
use crate::ids::random_hex;

/// The SQL that creates the ordinary tables of a new store.
pub(super) const TABLES: &str = include_str!("sql/tables.sql");

/// Builds the store in a temporary file and then renames it. Hermes would move an empty `state.db` aside as damaged.
pub(crate) fn create(path: &Path, mode: JournalMode) -> Result<()> {
    require_no_stranded_wal(path)?;
    require_writable_folder(path)?;
    let prefix = format!(
        ".secateur-new-{}-",
        &blake3::hash(path.file_name().unwrap_or_default().as_encoded_bytes()).to_hex()[..12]
    );
    match publish(path, mode, tempfile::Builder::new().prefix(&prefix).tempfile_in(folder_of(path))?) {
        Err(_) if path.exists() => return Err(io::Error::from(io::ErrorKind::AlreadyExists).into()),
        outcome => outcome?,
    }
    // Remove other processes' temporary files. They were killed, or they lost the race and may remove their own first.
    let files = fs::read_dir(folder_of(path))?.flatten();
    files
        .filter(|file| file.file_name().to_string_lossy().starts_with(&prefix))
        .for_each(|draft| _ = fs::remove_file(draft.path()));
    sync_folder(path)
}

/// Checked first, since the error of a temporary file would name that file instead of the store.
fn require_writable_folder(path: &Path) -> Result<()> {
    let folder = folder_of(path);
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).map_err(|cause| {
        let error = Error::from(io::Error::from(cause)).at(format_args!("the folder {}", folder.display()));
        error.with_hint("name a store in a folder that exists, and that you may write to")
    })
}

fn publish(path: &Path, mode: JournalMode, draft: NamedTempFile) -> Result<()> {
    let conn = connect(draft.path(), Access::Write)?;
    conn.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; BEGIN")?;
    conn.execute_batch(TABLES)?;
    conn.execute_batch(&indexes::create_all())?;
    stamp(&conn)?;
    conn.execute_batch(&format!("COMMIT; PRAGMA journal_mode = {mode}"))?;
    remove_wal_on_close(&conn, true)?;
    conn.close().map_err(|(_, error)| error)?;
    inherit_owner(draft.as_file(), path);
    draft.as_file().sync_all()?;
    Ok(draft.persist_noclobber(path).map(drop).map_err(|failure| failure.error)?)
}

/// Writes what Hermes would otherwise add or migrate on its first open.
fn stamp(conn: &Connection) -> Result<()> {
    let token = fastrand::i32(1..);
    conn.pragma_update(None, "application_id", token)?;
    set_meta(conn, "db_file_generation", &format!("{token:08x}{}", &random_hex()[8..]))?;
    set_meta(conn, "store_instance_id", &uuid::Uuid::new_v4().to_string())?;
    set_meta(
        conn,
        "store_created_at_utc",
        &jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string(),
    )?;
    set_meta(conn, "fts_storage_version", "3")?;
    set_meta(conn, "message_uid_backfill", "1")
}
