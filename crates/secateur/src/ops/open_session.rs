//! An open session: an in-memory copy of the live transcript, kept in sync with the store.

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{Revision, RowQuery, StoreVersion};
use crate::error::{ErrorKind, Result};
use crate::fit::{self, Fit, FitPlan};
use crate::hermes::row::{RowState, StoredRow};
use crate::hermes::session::{REARM_KEY, no_such_session};
use crate::message::{Message, MessageId};
use crate::ops::append::append;
use crate::ops::client::{Client, LockedSession};
use crate::ops::fit::{FitReport, commit_fit};
use crate::ops::prune::{Commit, PruneReport, commit_plan};
use crate::prune::{self, Policy, PrunePlan, Transcript};

#[derive(Debug)]
pub(crate) struct OpenSession {
    pub(crate) id: String,
    pub(crate) transcript: Transcript,
    /// The session's revision when the transcript last matched it. `None` once it is known not to match.
    revision: Option<Revision>,
    /// The store's version when the transcript was last loaded. Our own writes advance it, unless someone else wrote
    /// first.
    verified: Option<StoreVersion>,
}

impl OpenSession {
    pub(crate) fn load(client: &Client, id: &str) -> Result<Self> {
        let mut session = Self { id: id.to_owned(), transcript: Transcript::default(), revision: None, verified: None };
        client.read(|reader| session.refresh(reader))?;
        Ok(session)
    }

    fn stored_revision(&self, reader: &dyn Reader) -> Result<Revision> {
        reader.revision(&self.id)?.ok_or_else(|| no_such_session(&self.id))
    }

    /// Whether nothing at all has been written to the store since the transcript was last verified.
    fn is_verified(&self, reader: &dyn Reader) -> Result<bool> {
        Ok(self.revision.is_some() && self.verified.is_some() && self.verified == reader.store_version()?)
    }

    /// Reloads the transcript if anything else has written to the store since it was read.
    pub(crate) fn refresh(&mut self, reader: &dyn Reader) -> Result<()> {
        // Read this first: it starts the snapshot that `store_version` then refers to.
        let revision = self.stored_revision(reader)?;
        if !self.is_verified(reader)? {
            let mark = reader.session_info(&self.id)?.model_config.get(REARM_KEY).and_then(|mark| mark.as_u64());
            self.transcript = Transcript::of_rows(reader.messages(&RowQuery::of(&self.id).live().complete())?);
            self.transcript.set_rearm_tokens(mark.unwrap_or(0));
            self.revision = Some(revision);
            self.verified = reader.store_version()?;
        }
        Ok(())
    }

    /// Reads what has changed, if the revision shows that another writer changed the session. Returns whether one did.
    fn catch_up(&mut self, reader: &dyn Reader) -> Result<bool> {
        if self.is_verified(reader)? {
            return Ok(false);
        }
        let revision = self.stored_revision(reader)?;
        if self.revision.as_ref() == Some(&revision) {
            return Ok(false);
        }
        if let Some(rows) = self.appended_rows(reader, &revision)? {
            self.transcript.push_rows(rows.iter().map(StoredRow::message));
            self.revision = Some(revision);
            return Ok(true);
        }
        self.revision = None;
        self.refresh(reader).map(|()| true)
    }

    /// The rows that are new in this revision, if nothing but appends has led to it.
    fn appended_rows(&self, reader: &dyn Reader, revision: &Revision) -> Result<Option<Vec<StoredRow>>> {
        let Some(known) = self.revision.as_ref().filter(|known| known.edits == revision.edits) else { return Ok(None) };
        let next_id = MessageId(known.last_id.0.saturating_add(1));
        let rows = reader.stored_rows(&RowQuery::of(&self.id).starting_at(next_id))?;
        let adds_up = known.live_rows.checked_add(rows.len() as i64) == Some(revision.live_rows);
        let are_appends = !rows.is_empty() && rows.iter().all(|row| row.state == RowState::Live);
        Ok((adds_up && are_appends).then_some(rows))
    }

    /// Brings the transcript up to date and runs `work` in a write transaction. `work`'s last argument is whether the
    /// transcript was reloaded. The caller must then apply the same change to the in-memory transcript.
    fn write<T>(
        &mut self,
        client: &mut Client,
        mut work: impl FnMut(&Self, &LockedSession<'_>, bool) -> Result<T>,
    ) -> Result<T> {
        let mut reloaded = false;
        let written = client.write(&self.id.clone(), |locked| {
            reloaded |= self.catch_up(locked.writer)?;
            let before = locked.writer.store_version()?;
            Ok((work(self, locked, reloaded)?, before, self.stored_revision(locked.writer)?))
        });
        let (outcome, before, revision) = written.inspect_err(|error| {
            if error.kind() == ErrorKind::Stale {
                self.revision = None;
            }
        })?;
        self.revision = Some(revision);
        self.verified = before.filter(|_| self.verified == before).map(StoreVersion::after_commit);
        Ok(outcome)
    }

    pub(crate) fn append(&mut self, client: &mut Client, messages: &[Message]) -> Result<Vec<MessageId>> {
        let appended = self.write(client, |_, locked, _| append(locked, messages))?;
        self.transcript.push_rows(appended.rows.iter().map(|(id, row)| row.decode(*id)));
        Ok(appended.ids)
    }

    /// Plans edits of rows.
    pub(crate) fn plan(&self, policy: &Policy, current_tokens: Option<u64>) -> PrunePlan {
        let transcript = &self.transcript;
        prune::plan_within(transcript, policy, current_tokens.or(Some(transcript.tokens())), transcript.rows().len())
    }

    pub(crate) fn prune(
        &mut self,
        client: &mut Client,
        policy: &Policy,
        current_tokens: Option<u64>,
        commit: Commit,
    ) -> Result<PruneReport> {
        // Plan before taking the write lock: most calls find nothing to prune, and return without reading a message.
        client.read(|reader| self.catch_up(reader))?;
        let mut plan = self.plan(policy, current_tokens);
        if plan.edits.is_empty() {
            return Ok(PruneReport::from(&plan));
        }
        let written = self.write(client, |session, locked, reloaded| {
            if reloaded {
                plan = session.plan(policy, current_tokens);
            }
            (!plan.edits.is_empty()).then(|| commit_plan(locked, &session.transcript, &plan, commit)).transpose()
        })?;
        Ok(match written {
            Some(written) => written.apply(plan, &mut self.transcript),
            None => PruneReport::from(&plan),
        })
    }

    /// Plans outside any transaction. Within the budget, it reads no message.
    pub(crate) fn plan_fit(&mut self, client: &Client, fit: &Fit) -> Result<FitPlan> {
        client.read(|reader| self.catch_up(reader))?;
        if self.transcript.tokens() > fit.budget {
            client.read(|reader| self.refresh(reader))?;
        }
        fit::plan(&self.transcript, fit)
    }

    pub(crate) fn fit(&mut self, client: &mut Client, fit: &Fit) -> Result<FitReport> {
        let mut plan = self.plan_fit(client, fit)?;
        if plan.changes_nothing() {
            return Ok(FitReport::of(&plan, &self.transcript));
        }
        let (report, transcript) = self.write(client, |session, locked, reloaded| {
            if reloaded {
                plan = fit::plan(&session.transcript, fit)?;
            }
            commit_fit(locked, &session.transcript, &plan, fit)
        })?;
        self.transcript = transcript;
        Ok(report)
    }
}
