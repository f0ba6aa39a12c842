//! Detecting a store's environment: its file system, any replication or sync tools, and the Hermes that wrote it.

use std::path::Path;
use std::time::Duration;

use crate::disk::beside;
use crate::disk::mount::shared_file_system;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::journal::JournalMode;
use crate::engine::sqlite::open::{Access, connect};
use crate::error::{InFile, Result};

/// Short, because this is only a preliminary check. The operation that follows does the real waiting for locks.
const BUSY_TIMEOUT: Duration = Duration::from_millis(200);
/// Replicators that add tables to the database, each with a substring of those tables' names.
const TABLE_MARKS: [(&str, &str); 3] =
    [("Litestream", "_litestream_"), ("Marmot", "__marmot_"), ("cr-sqlite", "__crsql_clock")];
/// File sync tools, each with the marker that it keeps in the root of a synced folder.
const FOLDER_MARKS: [(&str, &str); 2] = [("Syncthing", ".stfolder"), ("Dropbox", ".dropbox.cache")];

/// What [`surroundings`] found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Surroundings {
    /// The store's journal mode.
    pub journal_mode: JournalMode,
    /// The size of the database file, without its WAL.
    pub file_bytes: u64,
    /// The type of the store's file system, if that is shared with another machine.
    pub shared_file_system: Option<String>,
    /// The database replicators whose tables or files were found in or beside the store.
    pub replicators: Vec<&'static str>,
    /// The file synchronisers that manage a folder above the store.
    pub file_synchronisers: Vec<&'static str>,
    /// Whether no Hermes later than 0.19 has opened the store.
    pub is_from_hermes_0_19: bool,
}

/// Takes a quick look at a store's schema and at the files around it. Nothing is changed.
pub fn surroundings(path: impl AsRef<Path>) -> Result<Surroundings> {
    look(path.as_ref()).in_file(path.as_ref())
}

fn look(path: &Path) -> Result<Surroundings> {
    let path = &path.canonicalize()?;
    let conn = connect(path, Access::Read)?;
    conn.busy_timeout(BUSY_TIMEOUT)?;
    let store = Db::on(conn, path)?;
    let schema = store.schema()?;
    schema.require_hermes()?;
    let journal_mode = store.journal_mode()?;

    let has_tables = |mark| schema.tables.keys().any(|table| table.contains(mark));
    let mut replicators: Vec<_> = TABLE_MARKS.iter().filter(|(_, mark)| has_tables(mark)).map(|it| it.0).collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let litestream_folder = path.with_file_name(format!(".{name}-litestream"));
    for (name, mark) in [("Litestream", litestream_folder), ("LiteFS", beside(path, "-pos"))] {
        if mark.exists() && !replicators.contains(&name) {
            replicators.push(name);
        }
    }
    let is_above = |mark| path.ancestors().any(|folder| folder.join(mark).exists());
    Ok(Surroundings {
        journal_mode,
        file_bytes: path.metadata()?.len(),
        shared_file_system: shared_file_system(path),
        replicators,
        file_synchronisers: FOLDER_MARKS.iter().filter(|(_, mark)| is_above(mark)).map(|it| it.0).collect(),
        is_from_hermes_0_19: !schema.has_message_column("message_uid") && !schema.has_table("session_turn_leases"),
    })
}
