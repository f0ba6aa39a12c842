//! [`Store`]: the public methods that change a store. Most delegate to [`ops`].

use std::ops::Deref;
use std::path::Path;

use crate::engine::Engine;
use crate::engine::edits::Edits;
use crate::engine::postgres::{Postgres, Purpose};
use crate::engine::sqlite::Sqlite;
use crate::engine::sqlite::cold::{ColdWriter, pairing};
use crate::engine::sqlite::journal::JournalMode;
use crate::engine::sqlite::maintain::thaw::{ThawPlan, ThawReport};
use crate::engine::sqlite::maintain::{orphans, thaw};
use crate::error::Result;
use crate::fit::Fit;
use crate::hermes::session::{ConfigPatch, NewSession};
use crate::message::handle::Handle;
use crate::message::{Message, MessageId};
use crate::ops;
use crate::ops::append::Append;
use crate::ops::client::Client;
use crate::ops::compact::Compaction;
use crate::ops::delete::apply::DeleteReport;
use crate::ops::delete::plan::DeletePlan;
use crate::ops::fork::Fork;
use crate::ops::prune::{Commit, PruneReport};
use crate::ops::replay::{ReplayReport, Shortening};
use crate::ops::restore::RestoreReport;
use crate::progress::Progress;
use crate::prune::{Policy, Transcript};
use crate::read_only_store::ReadOnlyStore;
use crate::transfer::import::read_back::ReadBack;
use crate::transfer::import::{self, ImportReport};

/// A store opened for writing. It also has every method of [`ReadOnlyStore`].
///
/// Each write is one transaction, synced to disk before it returns. Hermes postpones its maintenance while another
/// process has its file open, so drop such a store when it is idle. On PostgreSQL, what only a file has fails with
/// [`Unsupported`](crate::ErrorKind::Unsupported).
///
/// ```
/// use secateur::{Message, NewSession, Store};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let mut store = Store::open_or_create(folder.path().join("state.db"))?;
/// let id = store.create_session(&NewSession::default().with_title("Roses"))?;
/// store.append(&id, &Message::new("user", "When do I prune them?"))?;
/// assert_eq!(store.messages(&id)?.len(), 1);
///
/// let plan = store.plan_delete(&id)?;
/// assert_eq!(store.delete_sessions(&plan, &())?.rows, 1);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Store {
    reader: ReadOnlyStore,
}

impl Deref for Store {
    type Target = ReadOnlyStore;

    fn deref(&self) -> &ReadOnlyStore {
        &self.reader
    }
}

impl Store {
    /// Opens an existing store. Its schema and journal mode stay as they are.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Sqlite::open(path.as_ref()).map(Self::on)
    }

    /// Creates a store in WAL mode that only its owner can read. Fails if the file exists.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Sqlite::create(path.as_ref(), JournalMode::Wal).map(Self::on)
    }

    /// Opens the store, creating it first in WAL mode if there is no such file.
    pub fn open_or_create(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_or_create_with(path, JournalMode::Wal)
    }

    /// Opens the store, creating it first in this journal mode if there is no such file. An existing one keeps its
    /// mode.
    pub fn open_or_create_with(path: impl AsRef<Path>, mode: JournalMode) -> Result<Self> {
        Sqlite::open_or_create(path.as_ref(), mode).map(Self::on)
    }

    /// Connects to PostgreSQL, and creates the store's tables if they are missing.
    ///
    /// The URL has libpq's form and options. What it leaves out comes from the `PG*` variables and `~/.pgpass`. The
    /// option `schema` names the store within the database, and is `secateur` by default.
    pub fn connect(url: &str) -> Result<Self> {
        Postgres::connect(url, Purpose::Writing).map(Self::on)
    }

    /// Another handle on the same store, for another thread. On PostgreSQL they share a pool of connections.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { reader: self.reader.try_clone()? })
    }

    fn on(engine: impl Engine) -> Self {
        Self { reader: ReadOnlyStore::on(engine) }
    }

    pub(crate) fn client_mut(&mut self) -> &mut Client {
        &mut self.reader.client
    }

    /// Only a file can be erased, and that must be known before anything is deleted.
    fn deleting(&mut self, erase: bool) -> Result<&mut Client> {
        if erase {
            self.file().map_err(|error| error.at("cannot erase"))?;
        }
        Ok(self.client_mut())
    }

    /// Sets the holder name of the caller's own turn leases and compaction locks, so that they do not block its edits.
    ///
    /// Give the holder in full, or its leading fields, such as `pid=4711:pidns=4026531836`.
    pub fn set_lease_holder(&mut self, holder: Option<&str>) {
        self.client_mut().lease_holder = holder.map(str::to_owned);
    }

    // The session row.

    /// Creates a session and returns its id.
    pub fn create_session(&mut self, session: &NewSession) -> Result<String> {
        ops::sessions::create(self.client_mut(), session)
    }

    /// Copies a session, up to a message, into a new one with the same owner, and returns the new id.
    ///
    /// The copy has the originals of its stubs and what its summary folded. It is listed by itself, and is not affected
    /// by anything that happens to its source, which may be frozen.
    pub fn fork(&mut self, session_id: &str, fork: &Fork) -> Result<String> {
        ops::fork::fork(self.client_mut(), session_id, fork)
    }

    /// Marks a session as ended, unless it is already. The reason `compression` also closes it to further writes.
    pub fn end_session(&mut self, session_id: &str, reason: &str) -> Result<()> {
        self.client_mut().write(session_id, |session| ops::sessions::end(session, reason))
    }

    /// Merges a patch into `model_config`. As in Hermes, an unknown session is not an error.
    pub fn patch_model_config(&mut self, session_id: &str, patch: &ConfigPatch) -> Result<()> {
        self.client_mut().write(session_id, |session| session.writer.patch_model_config(session_id, patch))
    }

    /// Records a change of model, and clears the [re-arm mark](Transcript::rearm_tokens), since the new model has no
    /// prompt cache to protect.
    pub fn set_model(&mut self, session_id: &str, model: &str) -> Result<()> {
        self.client_mut().write(session_id, |session| ops::sessions::set_model(session, model))
    }

    // Messages.

    /// Appends one message and returns its row's id.
    pub fn append(&mut self, session_id: &str, message: &Message) -> Result<MessageId> {
        Ok(self.append_batch(session_id, std::slice::from_ref(message))?[0])
    }

    /// Appends all of the messages or none, and returns their ids. As in Hermes, an append ignores leases.
    pub fn append_batch(&mut self, session_id: &str, messages: &[Message]) -> Result<Vec<MessageId>> {
        Ok(self.client_mut().write(session_id, |session| ops::append::append(session, messages))?.ids)
    }

    /// As [`Store::append_batch`], under the conditions of an [`Append`].
    ///
    /// ```
    /// use secateur::{Append, ErrorKind, Message, NewSession, Store};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// let mut store = Store::open_or_create(folder.path().join("state.db"))?;
    /// let id = store.create_session(&NewSession::default().with_owner("ada"))?;
    /// let first = Append::new(&id, [Message::new("user", "Hello")]).with_after(0.into());
    /// let keyed = first.clone().with_key("request-17");
    /// assert_eq!(store.append_if(&keyed)?, store.append_if(&keyed)?);
    /// assert_eq!(store.append_if(&first).map_err(|error| error.kind()), Err(ErrorKind::Conflict));
    /// # Ok(())
    /// # }
    /// ```
    pub fn append_if(&mut self, append: &Append) -> Result<Vec<MessageId>> {
        self.client_mut().write(&append.session_id, |session| ops::append::append_if(session, append))
    }

    /// Runs several appends in one transaction, so that they share a sync, and returns the outcome of each.
    ///
    /// One that is refused does not stop the others. If the store itself fails, none is written.
    pub fn append_together(&mut self, appends: &[Append]) -> Result<Vec<Result<Vec<MessageId>>>> {
        ops::append::append_together(self.client_mut(), appends)
    }

    /// Withdraws a live message and all later ones, and returns how many. Their rows are kept, but hidden from search.
    ///
    /// If a fit has folded later messages, its compactions are undone first, so that those are withdrawn too.
    pub fn rewind(&mut self, session_id: &str, from: MessageId) -> Result<u64> {
        self.client_mut().write(session_id, |session| ops::rewind::rewind(session, from))
    }

    /// Withdraws the last live message, as [`Store::rewind`] does, and returns it. `None` if there is none.
    pub fn pop(&mut self, session_id: &str) -> Result<Option<Message>> {
        self.client_mut().write(session_id, ops::rewind::pop)
    }

    /// Prunes a transcript that the caller holds, both in the store and in memory. [`Session`](crate::Session) is
    /// simpler where the caller has no list of its own.
    ///
    /// The list may end with messages that are not stored yet; they are left alone. If a message cannot be matched to
    /// one row, the prune logs that at INFO, checks that no stored message has changed, and replaces the whole
    /// transcript as [`Store::archive_and_compact`] does. On any error, including [`Stale`](crate::ErrorKind::Stale),
    /// the transcript, the store and the re-arm mark are unchanged.
    pub fn prune(
        &mut self,
        session_id: &str,
        transcript: &mut Transcript,
        policy: &Policy,
        current_tokens: Option<u64>,
    ) -> Result<PruneReport> {
        ops::prune::prune_held(self.client_mut(), session_id, transcript, policy, current_tokens)
    }

    /// Replaces messages in place, in one transaction, and returns how many rows it rewrote.
    ///
    /// Each change is an `(original, replacement)` pair. The original's row is found by id, by `message_uid`, by tool
    /// call ids or by content, and must still match the original. The row is copied to an archived, searchable twin and
    /// then updated, and `patch` is merged into `model_config`. Ids, order, counters and all other rows are unchanged.
    /// A row that already has its replacement and its twin is skipped, so a commit can be retried.
    ///
    /// # Errors
    /// [`Unresolved`](crate::ErrorKind::Unresolved) and [`Stale`](crate::ErrorKind::Stale) are returned before anything
    /// is written, and carry a [`Refusal`](crate::Refusal).
    pub fn rewrite_pruned_rows(
        &mut self,
        session_id: &str,
        changes: &[(Message, Message)],
        patch: &ConfigPatch,
    ) -> Result<u64> {
        self.client_mut().write(session_id, |session| ops::edit::rewrite_messages(session, changes, patch))
    }

    /// Replaces the live transcript with `messages` in one transaction, and returns the number of live rows.
    ///
    /// No text is lost: the old rows are archived. A message that was read from the store keeps its timestamp and
    /// every other column of its row, unless it now has another role or call id. The cost is proportional to the whole
    /// transcript, so use this for summaries, and [`Store::rewrite_pruned_rows`] for edits.
    pub fn archive_and_compact(&mut self, session_id: &str, messages: &[Message], how: &Compaction) -> Result<u64> {
        self.client_mut().write(session_id, |session| ops::compact::archive_and_compact(session, messages, how))
    }

    /// Undoes the prune of the live stubs with this handle, or of all of them.
    ///
    /// The message gets every key of its original back. A twin is removed once all of its values are live again, so
    /// the session has the rows that it had before. Restoring everything also clears the re-arm mark.
    pub fn restore(&mut self, session_id: &str, only: Option<Handle>) -> Result<RestoreReport> {
        ops::restore::restore(self.client_mut(), session_id, only)
    }

    /// Undoes the latest compaction that [`fit`](crate::Session::fit) made, and reports how many rows are live again.
    ///
    /// Later messages stay, and so do stubs and a replaced system prompt. Call it again to undo the one before.
    pub fn restore_compaction(&mut self, session_id: &str) -> Result<RestoreReport> {
        let restored = self.client_mut().write(session_id, ops::fit::unfold)?;
        Ok(RestoreReport { restored, ..RestoreReport::default() })
    }

    /// Gives a session twins of the originals that only its ancestors have, and returns how many it added.
    ///
    /// Its stubs can then still be recalled after Hermes deletes a parent. Secateur's delete, freeze and export do this
    /// automatically. Like an append, it ignores leases.
    pub fn adopt_originals(&mut self, session_id: &str) -> Result<u64> {
        ops::originals::adopt_originals(self.client_mut(), session_id)
    }

    /// Appends each message to a new session in its own transaction, and tries a prune before every assistant message
    /// that follows a tool result. The session is ended afterwards, or removed again if the replay fails.
    pub fn replay(
        &mut self,
        messages: &[Message],
        policy: &Policy,
        commit: Commit,
        progress: &dyn Progress,
    ) -> Result<ReplayReport> {
        ops::replay::replay(self.client_mut(), messages, Shortening::Prune(policy, commit), progress)
    }

    /// As [`Store::replay`], with a [`fit`](crate::Session::fit) before every request in place of the prunes.
    pub fn replay_within(&mut self, messages: &[Message], fit: &Fit, progress: &dyn Progress) -> Result<ReplayReport> {
        ops::replay::replay(self.client_mut(), messages, Shortening::Fit(fit), progress)
    }

    // Whole sessions.

    /// Pins or unpins these sessions, each with the other segments of its conversation.
    ///
    /// Hermes's retention spares a pinned session, and so do bulk deletion, archiving and freezing.
    pub fn set_pinned(&mut self, session_ids: &[impl AsRef<str>], pinned: bool) -> Result<()> {
        let ids: Vec<_> = session_ids.iter().map(AsRef::as_ref).collect();
        ops::pin::set_pinned(self.client_mut(), &ids, pinned)
    }

    /// Sets a session's title, and returns it as stored: with single spaces, and without invisible characters.
    pub fn rename(&mut self, session_id: &str, title: &str) -> Result<String> {
        ops::rename::rename(self.client_mut(), session_id, title)
    }

    /// Gives each of these [`orphaned_sessions`](ReadOnlyStore::orphaned_sessions) an ended session of the source
    /// `orphan`. Freeze them next, or Hermes's retention will delete them in time.
    pub fn adopt_orphans(&mut self, session_ids: &[String]) -> Result<()> {
        orphans::adopt(self.reader.file_mut()?.db_writer()?, session_ids)
    }

    /// Hides these sessions from lists or shows them again, each with the other segments of its conversation.
    pub fn set_archived(&mut self, session_ids: &[impl AsRef<str>], archived: bool) -> Result<()> {
        let ids: Vec<_> = session_ids.iter().map(AsRef::as_ref).collect();
        ops::archive::set_archived(self.client_mut(), &ids, archived)
    }

    /// Deletes the planned sessions and overwrites their rows. Their children stay, without a parent, and with twins of
    /// the originals that their stubs need.
    ///
    /// The plan is checked again first. If a session in it no longer qualifies, because it was resumed or pinned for
    /// example, this fails with [`Stale`](crate::ErrorKind::Stale) and deletes nothing. A session that was not in the
    /// plan is never deleted.
    pub fn delete_sessions(&mut self, plan: &DeletePlan, progress: &dyn Progress) -> Result<DeleteReport> {
        ops::delete::apply::apply(self.deleting(plan.erase)?, plan, &|_, _| Ok(()), progress)
    }

    /// Plans to delete one session as [`ReadOnlyStore::plan_delete`] does, and deletes it, even if it changes meanwhile.
    /// `erase` is as in [`DeletePlan::erase`].
    pub fn delete_session(&mut self, session_id: &str, erase: bool) -> Result<DeleteReport> {
        ops::delete::apply::delete_session(self.deleting(erase)?, session_id, erase)
    }

    /// The same for [every session of an owner](ReadOnlyStore::plan_delete_owner).
    pub fn delete_owner(&mut self, owner: &str, erase: bool) -> Result<DeleteReport> {
        ops::delete::apply::delete_owner(self.deleting(erase)?, owner, erase)
    }

    /// As [`import`](crate::transfer::import), into this store.
    pub fn import(&mut self, files: &[impl AsRef<Path>], progress: &dyn Progress) -> Result<ImportReport> {
        import::import_into(self.reader.client.try_clone()?, files, progress)
    }

    /// As [`Store::delete_sessions`], but only if these files of a JSONL export have every row and value of the
    /// sessions.
    ///
    /// The files are read back, and compared with the store inside the transaction that deletes. If they lack anything,
    /// this fails with [`ProofFailed`](crate::ErrorKind::ProofFailed).
    pub fn delete_exported(
        &mut self,
        plan: &DeletePlan,
        files: &[std::path::PathBuf],
        progress: &dyn Progress,
    ) -> Result<DeleteReport> {
        let export = ReadBack::of(files, &*self.client.read(|reader| reader.columns())?, progress)?;
        ops::delete::apply::apply(
            self.deleting(plan.erase)?,
            plan,
            &|reader, id| export.require_whole(reader, id),
            progress,
        )
    }

    /// Brings the planned sessions back with every row and column, under their old ids, in short transactions.
    ///
    /// If the store has another session or another version under that id, both are kept and nothing is merged.
    /// A session that is damaged, or that this store has no columns for, stays frozen and is named in the report.
    pub fn thaw(&mut self, plan: &ThawPlan, progress: &dyn Progress) -> Result<ThawReport> {
        thaw::thaw(self.reader.file_mut()?.db_writer()?, plan, progress)
    }

    /// Finishes an interrupted write to the cold file, such as overwriting a deleted session's text. Every write to
    /// that file does this first.
    pub fn tidy_cold_file(&mut self) -> Result<()> {
        ColdWriter::open(self.file()?.db().path()).map(drop)
    }

    /// Accepts the current cold file, or its absence, as this store's, and records these frozen sessions as lost. While
    /// sessions are missing, the store refuses to freeze or to replace a backup, since some copy may still have them.
    ///
    /// Pass it the ids from [`ReadOnlyStore::missing_frozen_sessions`]. If any other session is missing too, it fails
    /// with [`Stale`](crate::ErrorKind::Stale).
    pub fn accept_cold_file(&mut self, given_up: &[String]) -> Result<()> {
        pairing::accept(self.reader.file_mut()?.db_writer()?, given_up)
    }
}
