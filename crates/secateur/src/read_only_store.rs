//! [`ReadOnlyStore`]: the public methods that read a store. Most delegate to [`ops`].

use std::any::Any;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::engine::Engine;
use crate::engine::lookups::Lookups;
use crate::engine::postgres::{Postgres, Purpose};
use crate::engine::query::RowQuery;
use crate::engine::sqlite::cold::FrozenSession;
use crate::engine::sqlite::maintain::backup::BackupReport;
use crate::engine::sqlite::maintain::freeze::FreezePlan;
use crate::engine::sqlite::maintain::thaw::ThawPlan;
use crate::engine::sqlite::maintain::{backup, freeze, orphans, thaw};
use crate::engine::sqlite::{Sqlite, cold};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::columns::HermesRelease;
use crate::hermes::filter::{Filter, Selection};
use crate::hermes::retention::Request;
use crate::hermes::row::StoredRow;
use crate::hermes::session::SessionInfo;
use crate::hermes::session_entry::SessionEntry;
use crate::message::handle::Handle;
use crate::message::{Message, content, shape};
use crate::ops;
use crate::ops::archive::ArchivePlan;
use crate::ops::client::Client;
use crate::ops::delete::plan::DeletePlan;
use crate::ops::history::HistoryEntry;
use crate::ops::list::{Listing, Located};
use crate::ops::open_session::OpenSession;
use crate::ops::search::{Hit, Search};
use crate::progress::Progress;
use crate::session::Session;
use crate::transfer::export;
use crate::transfer::export::plan::{ExportOptions, ExportPlan};
use crate::transfer::export::writer::ExportReport;

/// A store opened for reading. It creates nothing but SQLite's own side files.
///
/// ```
/// use secateur::{Message, NewSession, ReadOnlyStore, Search, Store};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("state.db");
/// # let mut writer = Store::create(&path)?;
/// # let id = writer.create_session(&NewSession::default())?;
/// # writer.append(&id, &Message::new("user", "When do I prune roses?"))?;
/// let store = ReadOnlyStore::open(&path)?;
/// let hits = store.search(&Search::new("roses").with_limit(5))?;
/// assert_eq!(hits[0].snippet, "When do I prune >>>roses<<<?");
/// assert_eq!(store.history(&hits[0].session_id)?.len(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct ReadOnlyStore {
    pub(crate) client: Client,
}

impl ReadOnlyStore {
    /// Opens an existing store.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Sqlite::open_to_read(path.as_ref()).map(Self::on)
    }

    /// Connects to an existing store on PostgreSQL, which may be a replica. See [`Store::connect`](crate::Store::connect).
    pub fn connect(url: &str) -> Result<Self> {
        Postgres::connect(url, Purpose::Reading).map(Self::on)
    }

    /// Another handle on the same store, for another thread. On PostgreSQL they share a pool of connections.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { client: self.client.try_clone()? })
    }

    /// The store as one user may see it: as if it had no sessions but those of this owner. What concerns the whole
    /// store, such as a backup, then fails.
    #[must_use]
    pub fn confined_to(mut self, owner: impl Into<String>) -> Self {
        self.client.owner = Some(owner.into());
        self
    }

    pub(crate) fn on(engine: impl Engine) -> Self {
        Self { client: Client::new(engine) }
    }

    /// The SQLite engine, for operations that need a database file. Fails for any other engine.
    pub(crate) fn file(&self) -> Result<&Sqlite> {
        self.whole_store()?.downcast_ref().ok_or_else(not_a_file)
    }

    /// The PostgreSQL engine, if that is the store's.
    pub(crate) fn server(&self) -> Result<Option<&Postgres>> {
        Ok(self.whole_store()?.downcast_ref())
    }

    fn whole_store(&self) -> Result<&dyn Any> {
        match self.client.owner {
            Some(_) => Err(Error::new(ErrorKind::Denied, "this concerns the whole store, not one owner's sessions")),
            None => Ok(&*self.client.engine),
        }
    }

    pub(crate) fn file_mut(&mut self) -> Result<&mut Sqlite> {
        (&mut *self.client.engine as &mut dyn Any).downcast_mut().ok_or_else(not_a_file)
    }

    /// The store's path as it was given, or its URL without the password and options.
    pub fn path(&self) -> &Path {
        self.client.engine.location()
    }

    /// How long to wait for another writer before failing with [`ErrorKind::Busy`]. The default is a minute.
    pub fn set_busy_timeout(&self, timeout: Duration) -> Result<()> {
        self.client.engine.set_busy_timeout(timeout)
    }

    /// The size of the database including all commits: the size that the file will have after a WAL checkpoint.
    pub fn size_bytes(&self) -> Result<u64> {
        self.client.engine.size_bytes()
    }

    /// The newest Hermes release that has opened the store, as inferred from its columns.
    pub fn hermes_release(&self) -> Result<HermesRelease> {
        self.client.read(|reader| reader.release())
    }

    // One session.

    /// The session with exactly this id.
    pub fn session_info(&self, session_id: &str) -> Result<SessionInfo> {
        self.client.read(|reader| reader.session_info(session_id))
    }

    /// The full id of the session that has this id, or else of the only one whose id starts with it.
    pub fn resolve_session(&self, id_or_prefix: &str) -> Result<String> {
        self.client.read(|reader| reader.resolve(id_or_prefix))
    }

    /// Loads a session to append to and prune.
    pub fn session(&self, session_id: &str) -> Result<Session> {
        OpenSession::load(&self.client, session_id).map(Session)
    }

    /// The live transcript: what goes to the model, in order.
    pub fn messages(&self, session_id: &str) -> Result<Vec<Message>> {
        self.client.read(|reader| {
            reader.require_session(session_id)?;
            reader.messages(&RowQuery::of(session_id).live().complete()).map(shape::join_all)
        })
    }

    /// The last `count` messages of the live transcript. The earlier ones are not read.
    pub fn last_messages(&self, session_id: &str, count: usize) -> Result<Vec<Message>> {
        self.client.read(|reader| {
            reader.require_session(session_id)?;
            Ok(shape::join_all(reader.last_rows(session_id, count)?.iter().map(StoredRow::message).collect()))
        })
    }

    /// Every message once, in order and in the shape that it was given: compacted ones too, and with results in full.
    /// Summaries and undone turns are left out. The session may be frozen.
    pub fn full_history(&self, session_id: &str) -> Result<Vec<Message>> {
        self.client.read_with_frozen(|reader| ops::full_history::full_history(reader, session_id))
    }

    /// The text of the system message that the live transcript starts with, or else the prompt kept outside it.
    pub fn system_prompt(&self, session_id: &str) -> Result<Option<String>> {
        self.client.read(|reader| ops::system_prompt::read(reader, session_id))
    }

    /// The history that Hermes displays for this session: compacted turns too, but none that the user undid.
    ///
    /// Each message appears once. Where Hermes has replaced a result with a stub, the entry has the original's text.
    pub fn history(&self, session_id: &str) -> Result<Vec<HistoryEntry>> {
        self.client.read(|reader| ops::history::history(reader, session_id))
    }

    /// The body that a stub replaced, byte for byte. A body that was a list of parts comes back as JSON. The handle of
    /// a compaction gives the messages that it folded, as text.
    ///
    /// It is looked for in the session and then in its ancestors, in rows of any state. Any of them may be frozen.
    pub fn recall(&self, session_id: &str, handle: Handle) -> Result<Vec<u8>> {
        self.client.read_with_frozen(|reader| ops::recall::recall(reader, session_id, handle))
    }

    /// As [`ReadOnlyStore::recall`], as a tool result, whose [text](Message::text) and [images](Message::images) can be
    /// taken apart. Invalid UTF-8 is replaced.
    pub fn recall_message(&self, session_id: &str, handle: Handle) -> Result<Message> {
        let stored = self.client.read_with_frozen(|reader| ops::recall::stored_body(reader, session_id, handle))?;
        Ok(Message::new("tool", content::decode(&stored)))
    }

    /// The same as [`ReadOnlyStore::recall`].
    pub fn recall_anywhere(&self, session_id: &str, handle: Handle) -> Result<Vec<u8>> {
        self.recall(session_id, handle)
    }

    // Many sessions.

    /// Finds messages, with one hit for each. Titles come first, then index matches by relevance, then scan matches,
    /// newest first.
    ///
    /// The scan runs only if the index gives fewer hits than the limit. If no message has the terms as whole words,
    /// those that have them inside words are returned.
    pub fn search(&self, search: &Search) -> Result<Vec<Hit>> {
        ops::search::search_stored(&self.client, search)
    }

    /// The conversations that Hermes lists, most recently started first. A chain is shown as its last segment.
    pub fn list_sessions(&self, listing: &Listing) -> Result<Vec<SessionEntry>> {
        ops::list::list(&self.client, listing)
    }

    /// The sessions that match the filter, longest idle first. Each segment of a chain is tested on its own.
    pub fn select_sessions(&self, filter: &Filter) -> Result<Vec<SessionEntry>> {
        self.client.read(|reader| {
            let family = reader.family()?;
            Ok(family.entries(&filter.apply_to_stored(&family, reader.release()?).taken))
        })
    }

    /// The sessions that Hermes's automatic retention deletes when it next runs, the longest idle first.
    ///
    /// `retention_days` is its setting of that name. Archiving a session does not protect it; a pin does.
    pub fn past_retention(&self, retention_days: u64) -> Result<Vec<SessionEntry>> {
        self.client.read(|reader| {
            let family = reader.family()?;
            Ok(family.entries(&reader.retention()?.idle_for(&family, retention_days as f64)))
        })
    }

    /// Plans to archive sessions as `hermes sessions archive` does: a conversation is selected if its last segment
    /// matches.
    pub fn plan_archive(&self, filter: &Filter) -> Result<ArchivePlan> {
        self.client.read(|reader| ops::archive::plan(reader, filter))
    }

    /// The sessions that Hermes's retention would delete with this cut-off, in Unix seconds.
    pub(crate) fn past_retention_at(&self, time: f64) -> Result<Vec<SessionEntry>> {
        self.client.read(|reader| {
            let family = reader.family()?;
            Ok(family.entries(&reader.retention()?.idle_since(&family, time)))
        })
    }

    /// The pinned conversations, as [`ReadOnlyStore::list_sessions`] lists them.
    pub fn pinned_sessions(&self) -> Result<Vec<SessionEntry>> {
        self.client.read(ops::pin::pinned)
    }

    // Deletion.

    /// Plans to delete one session and its delegates, even if pinned or frozen. Fails if an agent is working on any of
    /// them.
    ///
    /// A frozen version of the same session is deleted too. A different session that once had its id is not.
    pub fn plan_delete(&self, session_id: &str) -> Result<DeletePlan> {
        self.plan_delete_several(&[session_id])
    }

    /// As [`ReadOnlyStore::plan_delete`], for several sessions. Sessions that share a record in current Hermes's ledger
    /// must be deleted together, with this method.
    pub fn plan_delete_several(&self, session_ids: &[impl AsRef<str>]) -> Result<DeletePlan> {
        self.plan_deletion(&Request::Named(session_ids.iter().map(|id| id.as_ref().to_owned()).collect()))
    }

    /// Plans to delete every session of an owner, with their subagents' sessions, whether open, pinned or frozen.
    pub fn plan_delete_owner(&self, owner: &str) -> Result<DeletePlan> {
        self.client.read_with_frozen(|reader| ops::delete::plan::plan_for_owner(reader, owner))
    }

    /// Plans to delete the sessions that match the filter, as `hermes sessions prune` does.
    ///
    /// It skips frozen sessions, those that an agent is working on, and every segment whose continuation is kept.
    pub fn plan_delete_matching(&self, filter: &Filter) -> Result<DeletePlan> {
        self.plan_deletion(&Request::Matching(filter.clone().into()))
    }

    /// Plans to delete the gateway sessions that the filter describes and that were opened but never used.
    pub fn plan_delete_never_active(&self, filter: &Filter) -> Result<DeletePlan> {
        self.plan_deletion(&Request::NeverActive(Filter { include_open: true, ..filter.clone() }.into()))
    }

    fn plan_deletion(&self, request: &Request) -> Result<DeletePlan> {
        self.client.read_with_frozen(|reader| ops::delete::plan::plan(reader, request))
    }

    // Export and backup.

    /// Plans to export these sessions. [`Selection::All`] also includes messages whose session row is missing.
    pub fn plan_export(&self, selection: &Selection, options: &ExportOptions) -> Result<ExportPlan> {
        self.client.read_with_frozen(|reader| export::plan::plan(reader, selection, options))
    }

    /// Writes the planned sessions to a file that only its owner can read.
    ///
    /// If `out` is a folder or ends in `/`, the file is made in it. Markdown goes to a folder, one file a session,
    /// unless `out` ends in `.md`.
    pub fn export(
        &self,
        plan: &ExportPlan,
        options: &ExportOptions,
        out: &Path,
        progress: &dyn Progress,
    ) -> Result<ExportReport> {
        export::files::export(&self.client, plan, options, out, progress)
    }

    /// Writes the planned sessions to a stream, which should be buffered.
    pub fn export_to(
        &self,
        plan: &ExportPlan,
        options: &ExportOptions,
        out: &mut dyn Write,
        progress: &dyn Progress,
    ) -> Result<ExportReport> {
        export::writer::export_to(&self.client, plan, options, out, progress)
    }

    /// Copies the store to `out`, or into it if it is a folder, and puts a copy of the cold file next to it. Only the
    /// owner can read the copies.
    ///
    /// An earlier backup is not replaced, even with `overwrite`, while it may have the last copy of a frozen session.
    ///
    /// Others may go on writing meanwhile; if the store is not in WAL mode, their commits wait until it has been read.
    pub fn backup(&self, out: &Path, overwrite: bool, progress: &dyn Progress) -> Result<BackupReport> {
        backup::backup(self.file()?.db(), out, overwrite, progress)
    }

    // Frozen sessions.

    /// The session ids of the messages that have lost their session.
    /// [`Store::adopt_orphans`](crate::Store::adopt_orphans) makes them fit to freeze.
    pub fn orphaned_sessions(&self) -> Result<Vec<String>> {
        orphans::orphaned_sessions(self.file()?.db())
    }

    /// Where this store's cold file is, or would be.
    pub fn cold_path(&self) -> PathBuf {
        cold::path_for(self.path())
    }

    /// The frozen sessions, in the order of their ids. Only the cold file's index is read.
    pub fn frozen_sessions(&self) -> Result<Vec<FrozenSession>> {
        cold::inspect::frozen_sessions(self.file()?.db())
    }

    /// The ids of frozen sessions that are missing from the cold file, or that it has only in an older version.
    pub fn missing_frozen_sessions(&self) -> Result<Vec<String>> {
        self.client.read_with_frozen(|reader| Ok(reader.frozen_faults()?.missing_ids))
    }

    /// Finds the session with this id, or else the only one whose id starts with it, in the store or the cold file.
    ///
    /// If a session in the store has the same id as a different frozen one, the frozen one's id gets the suffix
    /// `_thawed`.
    pub fn locate(&self, id_or_prefix: &str) -> Result<Located> {
        self.client.read_with_frozen(|reader| ops::list::locate(reader, id_or_prefix))
    }

    /// Calls `read` with a store that has the session, and its full id. See [`ReadOnlyStore::locate`].
    ///
    /// A frozen session is unpacked into a temporary store, at a cost proportional to that session's size.
    pub fn with_session<T>(&self, id_or_prefix: &str, read: impl FnOnce(&Self, &str) -> Result<T>) -> Result<T> {
        let Located { id, frozen } = self.locate(id_or_prefix)?;
        let file = (&*self.client.engine as &dyn Any).downcast_ref::<Sqlite>().filter(|_| frozen);
        let unpacked = file.map(|file| file.unpack_if_frozen(&id)).transpose()?.flatten();
        read(unpacked.map(Self::on).as_ref().unwrap_or(self), &id)
    }

    /// As [`ReadOnlyStore::search`], in the frozen sessions, newest first. Damaged ones are logged and left out.
    ///
    /// It unpacks the sessions whose lists of words have the terms, until it has enough hits.
    pub fn search_frozen(&self, search: &Search) -> Result<Vec<Hit>> {
        ops::search::search_frozen(&self.client, search)
    }

    /// Plans to freeze these sessions, each with the other segments of its chain.
    ///
    /// A filter selects a chain if it matches its last segment. A chain is not frozen if any segment is open, pinned or
    /// in use, or if current Hermes lists it in one conversation with a session that is not being frozen.
    pub fn plan_freeze(&self, selection: &Selection) -> Result<FreezePlan> {
        let mut plan = freeze::plan_freeze(self.file()?.db(), selection)?;
        self.client.read(|reader| ops::list::preview_untitled(reader, &mut plan.sessions))?;
        Ok(plan)
    }

    /// Plans to thaw these sessions, each with the other segments of its chain.
    ///
    /// `retention_days` is Hermes's setting of that name, or `None` if its retention is off.
    pub fn plan_thaw(&self, selection: &Selection, retention_days: Option<u64>) -> Result<ThawPlan> {
        thaw::plan_thaw(self.file()?.db(), selection, retention_days)
    }
}

fn not_a_file() -> Error {
    Error::new(ErrorKind::Unsupported, "this works only on a store in a file")
}
