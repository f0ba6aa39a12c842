//! The in-place commit: write the rows that changed, and one twin of each.

use std::collections::HashSet;

use super::row::Row;
use super::rows::{Changes, RowState, StoredRow, live_in_session};
use super::rules::{self, Name, refuse};
use super::sessions::ConfigPatch;
use super::{Store, Tx};
use crate::error::{Refusal, Result};
use crate::json::RawObject;
use crate::message::{Message, Origin};

const REACTIONS: &str = "reactions";

impl Store {
    /// Replaces messages in place, in one transaction, and returns how many rows it rewrote.
    ///
    /// Each change is an `(original, replacement)` pair. The original names its row by id, by `message_uid`, by the
    /// call ids that it answers or makes, or by its body. The row must still hold it. It then gets an archived,
    /// searchable twin and takes the changed columns, and `patch` is merged into `model_config`. Ids, order, counters
    /// and all other rows stay as they are. A row that already holds its replacement, with its twin, is done, so a
    /// commit can be repeated.
    ///
    /// # Errors
    /// [`Unresolved`](crate::ErrorKind::Unresolved) and [`Stale`](crate::ErrorKind::Stale) come before any write,
    /// with their [`Refusal`].
    pub fn rewrite_pruned_rows(
        &mut self,
        session_id: &str,
        changes: &[(Message, Message)],
        patch: &ConfigPatch,
    ) -> Result<u64> {
        let pairs: Vec<_> = changes.iter().map(|(original, replacement)| (original, replacement)).collect();
        Ok(self.write(|tx| tx.rewrite(session_id, &pairs, patch))?.written)
    }
}

pub(super) struct Rewritten {
    pub(super) written: u64,
    /// For each pair, the row as it is now.
    pub(super) origins: Vec<Origin>,
}

impl Tx<'_> {
    pub(super) fn rewrite(
        &self,
        session_id: &str,
        pairs: &[(&Message, &Message)],
        patch: &ConfigPatch,
    ) -> Result<Rewritten> {
        self.require_open(session_id)?;
        self.require_unleased(session_id, None)?;
        let mut live = LiveRows { tx: self, session_id, all: None };
        let (mut edits, mut named, mut unresolved) = (Vec::new(), HashSet::new(), None);
        for &(original, replacement) in pairs {
            replacement.validate()?;
            let found = live.named_by(original)?.and_then(|stored| match named.insert(stored.id) {
                true => Ok(stored),
                false => Err(Refusal::SeveralMatches),
            });
            match rules::check_editable(original, replacement).and(found) {
                Ok(stored) => edits.push((self.changes_for(session_id, &stored, original, replacement)?, stored)),
                Err(Refusal::NotLive) => return Err(refuse(Refusal::NotLive, original)),
                // A stale row further on outranks this, as the caller must not fall back over it.
                Err(refusal) => unresolved = unresolved.or(Some(refuse(refusal, original))),
            }
        }
        if let Some(error) = unresolved {
            return Err(error);
        }

        let changed: Vec<_> = edits.iter().filter(|(changes, _)| !changes.is_empty()).collect();
        self.insert_twins(changed.iter().map(|(_, stored)| stored))?;
        self.update_rows(changed.iter().map(|(changes, stored)| (stored.id, changes)))?;
        self.patch_model_config(session_id, patch)?;

        let written = changed.len() as u64;
        let origin = |(changes, mut stored): (Changes, StoredRow)| {
            changes.into_iter().for_each(|(name, cell)| stored.row.set(name, cell));
            stored.row.origin(stored.id)
        };
        Ok(Rewritten { written, origins: edits.into_iter().map(origin).collect() })
    }

    /// What to write to a named row. Nothing, if an earlier run of the same commit got there first.
    fn changes_for(
        &self,
        session_id: &str,
        stored: &StoredRow,
        original: &Message,
        replacement: &Message,
    ) -> Result<Changes> {
        match rules::verify(stored, original) {
            Ok(()) => Ok(with_reactions_kept(
                &stored.row,
                rules::changes(&stored.row, original, replacement, &*self.schema()?),
            )),
            Err(Refusal::Changed)
                if rules::says_the_same(replacement, &stored.message())
                    && self.twins_of(session_id, stored)?.iter().any(|twin| rules::holds(twin, original)) =>
            {
                Ok(Changes::new())
            }
            Err(refusal) => Err(refuse(refusal, original)),
        }
    }
}

/// A twin holds every value of its row but the reactions, so a replacement that leaves them out must not remove them.
fn with_reactions_kept(stored: &Row, mut changes: Changes) -> Changes {
    let stored_metadata = stored.metadata();
    if let Some(reactions) = stored_metadata.get(REACTIONS)
        && let Some((_, cell)) = changes.iter_mut().find(|(name, _)| *name == "display_metadata")
    {
        let mut metadata = cell.text().and_then(|text| RawObject::parse(&text)).unwrap_or_default();
        if metadata.get(REACTIONS).is_none() {
            metadata.set(REACTIONS, reactions.to_owned());
            *cell = metadata.to_stored().into();
        }
    }
    changes.retain(|(name, cell)| stored.get(name) != cell);
    changes
}

/// Finds rows by name. The whole transcript is read, once, only if some message has no id.
struct LiveRows<'a> {
    tx: &'a Tx<'a>,
    session_id: &'a str,
    all: Option<Vec<Message>>,
}

impl LiveRows<'_> {
    fn named_by(&mut self, held: &Message) -> Result<Result<StoredRow, Refusal>> {
        let id = match rules::name_of(held) {
            Name::Row(id) => Ok(id),
            Name::Uid(uid) => match self.only(|stored| stored.text_at("message_uid") == Some(uid))? {
                // A store from before uids, or a copy that was given a new one.
                Err(Refusal::NoMatch) => self.only(|stored| rules::looks_like(held, stored))?,
                found => found,
            },
            Name::Likeness => self.only(|stored| rules::looks_like(held, stored))?,
        };
        let stored = id.map(|id| self.tx.row_in_session(self.session_id, id));
        Ok(match stored {
            Ok(stored) => stored?.filter(|stored| stored.state == RowState::Live).ok_or(Refusal::NotLive),
            Err(refusal) => Err(refusal),
        })
    }

    fn only(&mut self, fits: impl Fn(&Message) -> bool) -> Result<Result<crate::MessageId, Refusal>> {
        if self.all.is_none() {
            let mut all = Vec::new();
            self.tx.each_row(&live_in_session(), [self.session_id], |stored| all.push(stored.message()))?;
            self.all = Some(all);
        }
        let mut ids = self.all.iter().flatten().filter(|stored| fits(stored)).filter_map(Message::id);
        Ok(match (ids.next(), ids.next()) {
            (Some(id), None) => Ok(id),
            (Some(_), Some(_)) => Err(Refusal::SeveralMatches),
            (None, _) => Err(Refusal::NoMatch),
        })
    }
}
