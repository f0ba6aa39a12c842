//! The traits that a storage engine implements.

use std::any::Any;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::leftovers::{Belongings, Leftovers};
use crate::engine::query::{
    Among, Arrival, CandidateQuery, Deletion, FrozenFaults, Inserted, Reach, Revision, RowQuery, Scope, Select,
    SessionQuery, StoreVersion, StrayIds, Visit, VisitCandidate, VisitRow,
};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::CellRef;
use crate::hermes::columns::Columns;
use crate::hermes::leases::Leases;
use crate::hermes::ledger::Ties;
use crate::hermes::lineage::{Family, Members};
use crate::hermes::record::{Record, SessionRecord};
use crate::hermes::row::{Changes, Row, RowState};
use crate::hermes::session_entry::SessionEntry;
use crate::message::MessageId;
use crate::progress::Progress;

/// A connection to one store.
pub(crate) trait Engine: Any + Debug + Send {
    /// The store's path as the caller gave it, or its URL without the password.
    fn location(&self) -> &Path;

    /// Another connection to the same store.
    fn try_clone(&self) -> Result<Box<dyn Engine>>;

    fn set_busy_timeout(&self, timeout: Duration) -> Result<()>;

    fn size_bytes(&self) -> Result<u64>;

    /// Runs `work` once, on one snapshot.
    fn read(&self, reach: Reach, work: &mut dyn FnMut(&dyn Reader) -> Result<()>) -> Result<()>;

    /// Locks the scope and runs `work` in one transaction, which is on disk when this returns.
    ///
    /// The engine may roll `work` back and run it again.
    fn write(&mut self, scope: Scope<'_>, work: &mut dyn FnMut(&dyn Writer) -> Result<()>) -> Result<()>;

    /// Removes the files of deleted sessions. With `erase`, also clears the traces of their text.
    fn clean_up(&mut self, belongings: &Belongings, erase: bool, progress: &dyn Progress) -> Result<Leftovers>;
}

impl dyn Engine {
    /// [`Engine::read`], for work that has a result.
    pub(crate) fn reading<T>(&self, reach: Reach, mut work: impl FnMut(&dyn Reader) -> Result<T>) -> Result<T> {
        let mut outcome = None;
        self.read(reach, &mut |reader| work(reader).map(|value| outcome = Some(value)))?;
        outcome.ok_or_else(never_ran)
    }

    /// [`Engine::write`], for work that has a result.
    pub(crate) fn writing<T>(&mut self, scope: Scope<'_>, mut work: impl FnMut(&dyn Writer) -> Result<T>) -> Result<T> {
        let mut outcome = None;
        self.write(scope, &mut |writer| work(writer).map(|value| outcome = Some(value)))?;
        outcome.ok_or_else(never_ran)
    }
}

fn never_ran() -> Error {
    Error::new(ErrorKind::Io, "the storage engine reported success without doing the work")
}

/// Runs queries on one snapshot. Whether it sees frozen sessions depends on its [`Reach`] or [`Scope`].
pub(crate) trait Reader {
    fn columns(&self) -> Result<Arc<Columns>>;

    fn sessions(&self, query: SessionQuery<'_>, visit: &mut Visit<'_, SessionEntry>) -> Result<()>;

    /// These columns of a session's row in `sessions`. A column that the store lacks reads as NULL.
    fn session_row(&self, session_id: &str, columns: &[&str]) -> Result<Option<Record>>;

    /// Everything stored about a session except its messages. The id may be one of the [`StrayIds`].
    fn session_record(&self, session_id: CellRef<'_>) -> Result<Option<SessionRecord>>;

    /// The ids of all sessions, as far as a damaged store still gives them.
    fn readable_ids(&self) -> Result<Vec<String>>;

    fn stray_ids(&self) -> Result<StrayIds>;

    fn rows(&self, query: &RowQuery<'_>, select: Select<'_>, visit: &mut VisitRow<'_>) -> Result<()>;

    /// Visits the rows that may match a search, the most relevant first. The caller must check each one.
    fn candidates(&self, query: &CandidateQuery<'_>, visit: &mut VisitCandidate<'_>) -> Result<()>;

    /// The id and the title of each titled session, the newest first. It is much cheaper than [`Reader::sessions`].
    fn titles(&self, among: Among) -> Result<Vec<(String, String)>>;

    /// `None` if there is no such session.
    fn revision(&self, session_id: &str) -> Result<Option<Revision>>;

    /// `None` if the engine cannot tell this cheaply.
    fn store_version(&self) -> Result<Option<StoreVersion>>;

    /// The leases that name one of these sessions, or all leases.
    fn leases(&self, session_ids: Option<&[&str]>) -> Result<Leases>;

    fn ties(&self) -> Result<Ties>;

    /// The files that belong to these sessions or contain their rows.
    fn belongings(&self, family: &Family, sessions: &Members) -> Result<Belongings>;

    fn frozen_faults(&self) -> Result<FrozenFaults>;

    /// What imports have noted about the files that they read, as keys and values.
    fn import_marks(&self) -> Result<Vec<(String, String)>>;
}

/// Changes rows inside one transaction. The caller must check leases and update the session's counters.
pub(crate) trait Writer: Reader {
    fn insert_session(&self, session: &SessionRecord, arrival: Arrival) -> Result<Inserted>;

    /// A column that the store lacks is skipped.
    fn update_session(&self, session_id: &str, changes: &Changes) -> Result<()>;

    /// Deletes sessions and returns how many message rows they had. Their children are left without a parent.
    fn delete_sessions(&self, deletion: &Deletion<'_>, progress: &dyn Progress) -> Result<u64>;

    /// Adds a row at the end of the session.
    fn insert_row(&self, session_id: &str, row: &Row, state: RowState) -> Result<MessageId>;

    /// Adds live rows at the ends of their sessions, and returns their ids. It is much cheaper than adding each alone.
    fn insert_live_rows(&self, rows: &[(&str, Row)]) -> Result<Vec<MessageId>>;

    /// Deletes a row, and adds a live one under its id.
    fn replace_row(&self, session_id: &str, id: MessageId, row: &Row) -> Result<()>;

    /// Sets the prompt that is kept outside the transcript.
    fn set_system_prompt(&self, session_id: &str, prompt: &str) -> Result<()>;

    /// Adds rows at the end of the session, with exactly these values. A column that the store lacks is skipped.
    fn insert_records(&self, session_id: &str, rows: &[Record]) -> Result<()>;

    /// Adds copies of rows in id order, with these changes, and returns the id of the last. Unknown columns are copied
    /// too, and the display columns are left for Hermes to fill in.
    fn copy_rows(&self, session_id: &str, ids: &[MessageId], changes: &Changes) -> Result<MessageId>;

    fn update_rows(&self, session_id: &str, edits: &[(MessageId, &Changes)]) -> Result<()>;

    fn delete_rows(&self, session_id: &str, ids: &[MessageId]) -> Result<()>;

    /// The note about the append that had this key. It goes when we remove the session.
    fn receipt(&self, session_id: &str, key: &str) -> Result<Option<String>>;

    fn set_receipt(&self, session_id: &str, key: &str, receipt: &str) -> Result<()>;

    fn set_import_mark(&self, key: &str, value: &str) -> Result<()>;

    /// Changes the session's [`Revision`], after a write that added no row and changed no counter.
    fn raise_revision(&self, session_id: &str) -> Result<()>;
}
