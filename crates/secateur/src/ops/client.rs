//! A connection to a store (`Client`), and a session that is locked for writing (`LockedSession`).

use crate::engine::lookups::Lookups;
use crate::engine::query::{Reach, RowQuery, Scope};
use crate::engine::{Engine, Reader, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::session::{ENDED_IN_COMPACTION, no_such_session};
use crate::ops::owned::as_owner;

#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) engine: Box<dyn Engine>,
    /// The holder name that the caller uses in Hermes's leases. Leases held under this name do not block its edits.
    pub(crate) lease_holder: Option<String>,
    /// If set, reads see only the sessions of this owner.
    pub(crate) owner: Option<String>,
}

impl Client {
    pub(crate) fn new(engine: impl Engine) -> Self {
        Self { engine: Box::new(engine), lease_holder: None, owner: None }
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            engine: self.engine.try_clone()?,
            lease_holder: self.lease_holder.clone(),
            owner: self.owner.clone(),
        })
    }

    /// Runs `work` on one snapshot of the store. Frozen sessions are not visible.
    pub(crate) fn read<T>(&self, work: impl FnMut(&dyn Reader) -> Result<T>) -> Result<T> {
        self.read_within(Reach::Stored, work)
    }

    /// Like `read`, but frozen sessions are visible too.
    pub(crate) fn read_with_frozen<T>(&self, work: impl FnMut(&dyn Reader) -> Result<T>) -> Result<T> {
        self.read_within(Reach::WithFrozen, work)
    }

    fn read_within<T>(&self, reach: Reach, mut work: impl FnMut(&dyn Reader) -> Result<T>) -> Result<T> {
        self.engine.reading(reach, |reader| as_owner(reader, self.owner.as_deref(), &mut work))
    }

    /// Locks one session and runs `work` in a transaction. The engine may roll `work` back and run it again.
    pub(crate) fn write<T>(&mut self, id: &str, mut work: impl FnMut(&LockedSession<'_>) -> Result<T>) -> Result<T> {
        self.write_several(&[id], |sessions| work(&sessions[0]))
    }

    /// As `write`, for several sessions in one transaction. `work` gets them in the order of `ids`.
    pub(crate) fn write_several<T>(
        &mut self,
        ids: &[&str],
        mut work: impl FnMut(&[LockedSession<'_>]) -> Result<T>,
    ) -> Result<T> {
        let lease_holder = self.lease_holder.as_deref();
        self.engine.writing(Scope::Sessions(ids), |writer| {
            work(&Vec::from_iter(ids.iter().map(|id| LockedSession { writer, id, lease_holder })))
        })
    }
}

/// A session that nobody else can change until the transaction ends. It need not exist.
pub(crate) struct LockedSession<'a> {
    pub(crate) writer: &'a dyn Writer,
    pub(crate) id: &'a str,
    lease_holder: Option<&'a str>,
}

impl LockedSession<'_> {
    pub(crate) fn rows(&self) -> RowQuery<'_> {
        RowQuery::of(self.id)
    }

    /// Fails if the session is missing or continues under another id. Call this before any change to messages.
    pub(crate) fn require_open(&self) -> Result<()> {
        let id = self.id;
        let row = self.writer.session_row(id, &["ended_at", "end_reason"])?.ok_or_else(|| no_such_session(id))?;
        if row.get("ended_at").is_null() || row.text("end_reason").as_deref() != Some(ENDED_IN_COMPACTION) {
            return Ok(());
        }
        let message = format!("session {id:?} ended in a compaction and continues under another id");
        Err(Error::new(ErrorKind::SessionClosed, message).with_hint("write to its continuation instead"))
    }

    /// Fails if another agent holds the session's turn lease or compaction lock. Call this as well as `require_open`
    /// before editing, withdrawing or deleting rows.
    pub(crate) fn require_unleased(&self, also_ours: Option<&str>) -> Result<()> {
        self.writer.require_unleased(self.id, &Vec::from_iter(self.lease_holder.into_iter().chain(also_ours)))
    }
}
