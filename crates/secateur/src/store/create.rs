//! Making a new store.

use std::path::Path;

use rusqlite::Connection;

use super::{folder_of, indexes, random_hex, set_meta, sync_folder};
use crate::error::Result;

/// Builds the store under another name and publishes it whole, since Hermes sets an empty `state.db` aside as damaged.
pub(super) fn create(path: &Path) -> Result<()> {
    let draft = tempfile::Builder::new().prefix(".secateur-new-").tempfile_in(folder_of(path))?;
    let conn = Connection::open(draft.path())?;
    conn.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; BEGIN")?;
    conn.execute_batch(include_str!("sql/tables.sql"))?;
    conn.execute_batch(indexes::CREATE_INDEXES)?;
    conn.execute_batch(&indexes::create_triggers())?;
    stamp(&conn)?;
    conn.execute_batch("COMMIT; PRAGMA journal_mode = WAL")?;
    conn.close().map_err(|(_, error)| error)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path).map_err(|failure| failure.error)?;
    sync_folder(path)
}

/// Writes what Hermes would otherwise add or migrate on its first open.
fn stamp(conn: &Connection) -> Result<()> {
    let token = fastrand::i32(1..);
    conn.pragma_update(None, "application_id", token)?;
    let id = random_hex();
    let uuid = format!("{}-{}-4{}-a{}-{}", &id[..8], &id[8..12], &id[13..16], &id[17..20], &id[20..]);
    set_meta(conn, "db_file_generation", &format!("{token:08x}{}", &random_hex()[8..]))?;
    set_meta(conn, "store_instance_id", &uuid)?;
    set_meta(
        conn,
        "store_created_at_utc",
        &jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string(),
    )?;
    set_meta(conn, "fts_storage_version", "3")?;
    set_meta(conn, "message_uid_backfill", "1")
}
