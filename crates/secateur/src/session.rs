//! [`Session`]: the public methods of an open session. They delegate to [`OpenSession`].

use crate::error::Result;
use crate::fit::{Fit, SummaryRequest};
use crate::message::{Message, MessageId};
use crate::ops::fit::FitReport;
use crate::ops::open_session::OpenSession;
use crate::ops::prune::{Commit, PruneReport};
use crate::prune::{Policy, PrunePlan, Transcript};
use crate::read_only_store::ReadOnlyStore;
use crate::store::Store;

/// A session's live transcript, with its running token estimate. [`ReadOnlyStore::session`] loads one.
///
/// It does not borrow a connection, so the store may be closed and reopened between calls. Appending and pruning first
/// reload the transcript if another writer has appended, pruned, restored, rewound or compacted. Other edits are
/// detected only by [`Session::refresh`], and by a prune that would overwrite them.
///
/// See the [crate's example](crate).
#[derive(Debug)]
pub struct Session(pub(crate) OpenSession);

impl Session {
    /// The session's id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The live transcript as of the last call.
    pub fn transcript(&self) -> &Transcript {
        &self.0.transcript
    }

    /// The messages to send to the model, as of the last call.
    pub fn messages(&self) -> &[Message] {
        self.0.transcript.messages()
    }

    /// Reloads the transcript if anything else has written to the store since it was read.
    pub fn refresh(&mut self, store: &ReadOnlyStore) -> Result<()> {
        store.client.read(|reader| self.0.refresh(reader))
    }

    /// Appends one message and returns its row's id.
    pub fn append(&mut self, store: &mut Store, message: &Message) -> Result<MessageId> {
        Ok(self.append_batch(store, std::slice::from_ref(message))?[0])
    }

    /// Appends all of the messages or none, and returns their ids.
    pub fn append_batch(&mut self, store: &mut Store, messages: &[Message]) -> Result<Vec<MessageId>> {
        self.0.append(store.client_mut(), messages)
    }

    /// What [`Session::prune`] would do now. If `current_tokens` is `None`, the transcript's estimate is used.
    pub fn plan(&self, policy: &Policy, current_tokens: Option<u64>) -> PrunePlan {
        self.0.transcript.for_messages(self.0.plan(policy, current_tokens))
    }

    /// Shortens old tool results, if the policy says that it is time. Call it after each batch of tool results.
    ///
    /// `current_tokens` is the size of the whole prompt, if the caller knows more than the transcript's estimate.
    /// After a [`Stale`](crate::ErrorKind::Stale) error the next call reloads, so the prune can simply be tried again.
    pub fn prune(&mut self, store: &mut Store, policy: &Policy, current_tokens: Option<u64>) -> Result<PruneReport> {
        self.0.prune(store.client_mut(), policy, current_tokens, Commit::InPlace)
    }

    /// Brings the live transcript within the budget, in one transaction. Call it before each request to the model.
    ///
    /// Within the budget it does nothing. Otherwise it prunes, if that leaves room to go on, or else folds the older
    /// messages into a summary. It needs no model, and every word can still be searched and recalled.
    ///
    /// # Errors
    /// [`OverBudget`](crate::ErrorKind::OverBudget) names what cannot shrink. Nothing is written then.
    ///
    /// ```
    /// use secateur::{Fit, Message, NewSession, Store};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// let mut store = Store::open_or_create(folder.path().join("state.db"))?;
    /// let id = store.create_session(&NewSession::default())?;
    /// let mut session = store.session(&id)?;
    /// for turn in 0..50 {
    ///     session.append(&mut store, &Message::new("user", format!("Describe rose {turn}.")))?;
    ///     session.fit(&mut store, &Fit::new(4000))?;
    ///     assert!(session.transcript().tokens() <= 4000);
    ///     session.append(&mut store, &Message::new("assistant", "It is red. ".repeat(100)))?;
    /// }
    /// assert_eq!(store.full_history(&id)?.len(), 100);
    /// # Ok(())
    /// # }
    /// ```
    pub fn fit(&mut self, store: &mut Store, fit: &Fit) -> Result<FitReport> {
        self.0.fit(store.client_mut(), fit)
    }

    /// What [`Session::fit`] would do now. It cannot tell which ids would change.
    pub fn plan_fit(&mut self, store: &ReadOnlyStore, fit: &Fit) -> Result<FitReport> {
        Ok(FitReport::of(&self.0.plan_fit(&store.client, fit)?, &self.0.transcript))
    }

    /// If [`Session::fit`] would compact now, the request for a model to write prose about what it would fold.
    ///
    /// Give the answer to [`Fit::with_prose`]. No transaction is open meanwhile, and appends may go on.
    pub fn summary_request(&mut self, store: &ReadOnlyStore, fit: &Fit) -> Result<Option<SummaryRequest>> {
        Ok(SummaryRequest::of(&self.0.plan_fit(&store.client, fit)?, &self.0.transcript, fit))
    }
}
