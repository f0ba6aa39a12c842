//! An open session: the live transcript in memory, kept in step with the store.

use super::cell::Cell;
use super::commit::{Commit, PruneReport};
use super::recall::RESTORES_KEY;
use super::sessions::{REARM_KEY, no_such_session};
use super::{ReadOnlyStore, Store, Tx};
use crate::error::{ErrorKind, Result};
use crate::message::{Message, MessageId};
use crate::prune::{self, Policy, PrunePlan, Transcript};

/// A session's live transcript, with its running token estimate.
///
/// It borrows no connection, so the store may be closed and reopened between calls. Every call notices the appends,
/// prunes, restores, rewinds and compactions of other writers, and reloads. An edit that leaves no such trace is
/// noticed by [`Session::refresh`], and by a prune that would overwrite it.
#[derive(Debug)]
pub struct Session {
    id: String,
    transcript: Transcript,
    /// How the session's rows stood when the transcript last matched them; `None` once it is known not to.
    shape: Option<Shape>,
    /// How the store stood when the transcript was last read whole or written with no other write in between.
    verified: Option<StoreVersion>,
}

/// A session's highest id, counters and `model_config`, and the store's count of restores: cheap to read, and changed
/// by nearly any write to the session.
#[derive(Debug, PartialEq)]
struct Shape([Cell; 5]);

/// Changes with any write to the store, whichever session it concerns.
#[derive(Debug, Clone, Copy, PartialEq)]
struct StoreVersion {
    connection: u64,
    foreign_commits: i64,
    own_changes: u64,
}

impl ReadOnlyStore {
    /// Loads a session to append to and prune.
    pub fn session(&self, session_id: &str) -> Result<Session> {
        let mut session =
            Session { id: session_id.to_owned(), transcript: Transcript::default(), shape: None, verified: None };
        session.refresh(self)?;
        Ok(session)
    }

    fn version(&self) -> Result<StoreVersion> {
        let foreign_commits = self.conn.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
        Ok(StoreVersion { connection: self.serial, foreign_commits, own_changes: self.conn.total_changes() })
    }

    fn shape(&self, session_id: &str) -> Result<Shape> {
        let mut lookup = self.conn.prepare_cached(
            "SELECT (SELECT max(id) FROM messages WHERE session_id = ?1), message_count, rewind_count, model_config,
                    (SELECT value FROM state_meta WHERE key = ?2)
             FROM sessions WHERE id = ?1",
        )?;
        let mut rows = lookup.query([session_id, RESTORES_KEY])?;
        let row = rows.next()?.ok_or_else(|| no_such_session(session_id))?;
        Ok(Shape([row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?]))
    }
}

impl Session {
    /// The session's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The live transcript as of the last call.
    pub fn transcript(&self) -> &Transcript {
        &self.transcript
    }

    /// The messages to send to the model, as of the last call.
    pub fn messages(&self) -> &[Message] {
        self.transcript.messages()
    }

    /// Reloads the transcript if anything else has written to the store since it was read.
    pub fn refresh(&mut self, store: &ReadOnlyStore) -> Result<()> {
        store.read(|| {
            let shape = store.shape(&self.id)?;
            let version = Some(store.version()?);
            if self.shape.is_none() || self.verified != version {
                let mark = store.session_info(&self.id)?.model_config.get(REARM_KEY).and_then(|mark| mark.as_u64());
                self.transcript = store.messages(&self.id)?.into_iter().collect();
                self.transcript.set_rearm_tokens(mark.unwrap_or(0));
                (self.shape, self.verified) = (Some(shape), version);
            }
            Ok(())
        })
    }

    /// Reloads if the session's own rows show another writer's work, and says whether it did.
    fn catch_up(&mut self, store: &ReadOnlyStore) -> Result<bool> {
        let in_step = self.shape.is_some()
            && (self.verified == Some(store.version()?) || self.shape == Some(store.shape(&self.id)?));
        if !in_step {
            self.shape = None;
            self.refresh(store)?;
        }
        Ok(!in_step)
    }

    /// Runs `work` on a transcript that is in step with the store, telling it whether that took a reload.
    /// The caller then makes the same change to the transcript.
    fn write<T>(&mut self, store: &mut Store, mut work: impl FnMut(&Self, &Tx<'_>, bool) -> Result<T>) -> Result<T> {
        let mut reloaded = false;
        let written = store.write(|tx| {
            reloaded |= self.catch_up(tx)?;
            let before = tx.version()?;
            Ok((work(self, tx, reloaded)?, before, tx.shape(&self.id)?))
        });
        let (outcome, before, shape) = written.inspect_err(|error| {
            if error.kind() == ErrorKind::Stale {
                self.shape = None;
            }
        })?;
        self.shape = Some(shape);
        let after = StoreVersion { own_changes: store.conn.total_changes(), ..before };
        self.verified = (self.verified == Some(before)).then_some(after);
        Ok(outcome)
    }

    /// Appends one message and returns its row's id.
    pub fn append(&mut self, store: &mut Store, message: &Message) -> Result<MessageId> {
        Ok(self.append_batch(store, std::slice::from_ref(message))?[0])
    }

    /// Appends all of the messages or none, and returns their ids.
    pub fn append_batch(&mut self, store: &mut Store, messages: &[Message]) -> Result<Vec<MessageId>> {
        let rows = self.write(store, |session, tx, _| tx.append(&session.id, messages))?;
        rows.iter().for_each(|(id, row)| self.transcript.push(row.decode(*id)));
        Ok(rows.into_iter().map(|(id, _)| id).collect())
    }

    /// What [`Session::prune`] would do now, going by the transcript's own size if `current_tokens` is `None`.
    pub fn plan(&self, policy: &Policy, current_tokens: Option<u64>) -> PrunePlan {
        prune::plan(&self.transcript, policy, current_tokens.or(Some(self.transcript.tokens())))
    }

    /// Shortens old tool results, if the policy says that it is time. Call it after each batch of tool results.
    ///
    /// `current_tokens` is the size of the whole prompt, if the caller knows more than the transcript's estimate.
    /// After a [`Stale`](ErrorKind::Stale) error the next call reloads, so the prune can simply be tried again.
    pub fn prune(&mut self, store: &mut Store, policy: &Policy, current_tokens: Option<u64>) -> Result<PruneReport> {
        self.prune_through(store, policy, current_tokens, Commit::InPlace)
    }

    pub(crate) fn prune_through(
        &mut self,
        store: &mut Store,
        policy: &Policy,
        current_tokens: Option<u64>,
        commit: Commit,
    ) -> Result<PruneReport> {
        // Most attempts end here, with no lock taken and no message read.
        self.catch_up(store)?;
        let mut plan = self.plan(policy, current_tokens);
        if plan.edits.is_empty() {
            return Ok(PruneReport::from(&plan));
        }
        let written = self.write(store, |session, tx, reloaded| {
            if reloaded {
                plan = session.plan(policy, current_tokens);
            }
            (!plan.edits.is_empty())
                .then(|| tx.commit_plan(&session.id, &session.transcript, &plan, commit))
                .transpose()
        })?;
        Ok(match written {
            Some(written) => written.apply(plan, &mut self.transcript),
            None => PruneReport::from(&plan),
        })
    }
}
