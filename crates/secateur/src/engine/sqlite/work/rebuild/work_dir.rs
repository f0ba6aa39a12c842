//! The temporary folder in which a copy of the store is built, and the connections used to build it.

use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use crate::disk::{Draft, folder_of};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::work::pool::{Job, Pool};
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::progress::Progress;
use crate::remedy::Remedy;

const DRAFT: &str = "draft.db";
/// Makes SQLite read a file without taking locks, so that we can read the store while we hold its exclusive lock. Only
/// safe while nobody writes the file.
const UNCHANGING: &str = "immutable=1";
/// A work file is thrown away after any failure, so it needs neither a journal nor syncs.
const DISPOSABLE: &str = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;
                          PRAGMA foreign_keys = OFF; PRAGMA ignore_check_constraints = ON";

#[derive(Debug)]
pub(crate) struct WorkDir {
    store: PathBuf,
    files: Draft,
    pool: Pool,
}

impl WorkDir {
    pub(super) fn open(store: &Path, work_dir: Option<&Path>) -> Result<Self> {
        Self::clear(store, work_dir)?;
        let files = Draft::beside(&name_for(store, work_dir)?)?;
        Ok(Self { store: store.canonicalize().in_file(store)?, files, pool: Pool::default() })
    }

    /// Removes the work files of a killed run, both in `work_dir` and beside the store.
    pub(super) fn clear(store: &Path, work_dir: Option<&Path>) -> Result<()> {
        [None, work_dir]
            .into_iter()
            .try_for_each(|folder| name_for(store, folder).map(|name| Draft::clear_beside(&name)))
    }

    pub(super) fn store_path(&self) -> &Path {
        &self.store
    }

    pub(super) fn folder(&self) -> &Path {
        self.files.folder()
    }

    pub(super) fn draft_path(&self) -> PathBuf {
        self.files.path(DRAFT)
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(super) fn run(&self, progress: &dyn Progress, jobs: Vec<Job<'_>>) -> Result<()> {
        self.pool.run(progress, jobs).map_err(|error| match error.kind() {
            ErrorKind::DiskFull | ErrorKind::Io => {
                error.at(format_args!("building a copy in {}", folder_of(self.folder()).display()))
            }
            ErrorKind::Damaged => error.at(self.store.display()),
            _ => error,
        })
    }

    pub(crate) fn read_store(&self) -> Result<Db> {
        self.read(&self.store)
    }

    pub(super) fn read_draft(&self) -> Result<Db> {
        self.read(&self.draft_path())
    }

    pub(super) fn read(&self, file: &Path) -> Result<Db> {
        self.connect(file, UNCHANGING)
    }

    /// Opens the draft without locks, so that several FTS5 integrity checks can run at once. SQLite treats them as
    /// writes, although they change nothing.
    pub(super) fn probe_draft(&self) -> Result<Db> {
        self.connect(&self.draft_path(), "nolock=1")
    }

    /// Opens or creates a work file to write.
    pub(super) fn write(&self, file: &Path) -> Result<Db> {
        let work = self.connect(file, "mode=rwc")?;
        work.conn.execute_batch(DISPOSABLE)?;
        Ok(work)
    }

    fn connect(&self, file: &Path, parameter: &str) -> Result<Db> {
        let mut conn = Connection::open(uri(file, parameter))?;
        self.pool.enlist(&mut conn)?;
        Db::on(conn, file)
    }
}

/// The name of the work files. It includes a hash of the store's full path, as several profiles may share `work_dir`.
fn name_for(store: &Path, work_dir: Option<&Path>) -> Result<PathBuf> {
    let store = store.canonicalize().in_file(store)?;
    let parent = work_dir.unwrap_or(folder_of(&store));
    Ok(parent.canonicalize().in_file(parent)?.join(format!("work-{}", blake3::hash(store.as_os_str().as_bytes()))))
}

/// Attaches `file` read-only as `source`. Nobody may write it while it is attached.
pub(super) fn attach_source(conn: &Connection, file: &Path) -> Result<()> {
    Ok(conn.execute("ATTACH ?1 AS source", [uri(file, UNCHANGING)]).map(drop)?)
}

fn uri(file: &Path, parameter: &str) -> String {
    let mut uri = "file:".to_owned();
    for byte in file.as_os_str().as_bytes() {
        let _ = write!(uri, "%{byte:02x}");
    }
    format!("{uri}?{parameter}")
}

/// The error for a draft that fails its check.
pub(super) fn copy_differs(how: &str) -> Error {
    Error::new(ErrorKind::ProofFailed, format!("the copy failed its check, as {how}; the store is unchanged"))
        .with_remedy(Remedy::CheckOrReport)
}
