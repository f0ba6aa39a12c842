//! Editing messages in place: archive a copy (a twin) of each changed row, then update the row.

use std::collections::HashSet;

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::error::{Refusal, Result};
use crate::hermes::edit::{self, Name, refuse};
use crate::hermes::row::{Changes, Row, RowState, StoredRow};
use crate::hermes::same_message::says_the_same;
use crate::hermes::session::ConfigPatch;
use crate::hermes::twin::REACTIONS;
use crate::json::RawObject;
use crate::message::{Message, MessageId, Origin};
use crate::ops::client::LockedSession;
use crate::ops::splitter::Splitter;

pub(crate) struct Rewritten {
    pub(crate) written: u64,
    /// For each pair, the row as it is now.
    pub(crate) origins: Vec<Origin>,
}

/// As [`rewrite`], for messages of any shape. Returns the number of rows written.
pub(crate) fn rewrite_messages(
    session: &LockedSession<'_>,
    changes: &[(Message, Message)],
    patch: &ConfigPatch,
) -> Result<u64> {
    let splitter = Splitter::new(session, changes.iter().map(|(original, _)| original))?;
    let of_rows = changes.iter().map(|(original, replacement)| splitter.changes(original, replacement));
    let of_rows = of_rows.collect::<Result<Vec<_>>>()?;
    let pairs = Vec::from_iter(of_rows.iter().flatten().map(|(original, replacement)| (original, replacement)));
    Ok(rewrite(session, &pairs, patch)?.written)
}

/// Writes each replacement over the row of its original, or nothing at all if one of them is refused.
pub(crate) fn rewrite(
    session: &LockedSession<'_>,
    pairs: &[(&Message, &Message)],
    patch: &ConfigPatch,
) -> Result<Rewritten> {
    session.require_open()?;
    session.require_unleased(None)?;
    let mut live = LiveRows { session, all: None };
    let mut edits = Vec::new();
    let mut named = HashSet::new();
    let mut unresolved = None;
    for &(original, replacement) in pairs {
        replacement.validate()?;
        let found = live.named_by(original)?.and_then(|stored| match named.insert(stored.id) {
            true => Ok(stored),
            false => Err(Refusal::SeveralMatches),
        });
        match edit::check_editable(original, replacement).and(found) {
            Ok(stored) => edits.push((changes_for(session, &stored, original, replacement)?, stored)),
            Err(Refusal::NotLive) => return Err(refuse(Refusal::NotLive, original)),
            // Keep checking: if a later row is stale, report that, or the caller would fall back to a full rewrite.
            Err(refusal) => unresolved = unresolved.or(Some(refuse(refusal, original))),
        }
    }
    if let Some(error) = unresolved {
        return Err(error);
    }

    let changed: Vec<_> = edits.iter().filter(|(changes, _)| !changes.is_empty()).collect();
    session.writer.insert_twins(session.id, changed.iter().map(|(_, stored)| stored))?;
    let updates: Vec<_> = changed.iter().map(|(changes, stored)| (stored.id, changes)).collect();
    session.writer.update_rows(session.id, &updates)?;
    session.writer.patch_model_config(session.id, patch)?;

    let written = changed.len() as u64;
    let origin = |(changes, mut stored): (Changes, StoredRow)| {
        stored.row.apply(&changes);
        stored.row.origin(stored.id)
    };
    Ok(Rewritten { written, origins: edits.into_iter().map(origin).collect() })
}

/// The column changes that turn `stored` into `replacement`. Empty if this is a retry and the edit is already there.
fn changes_for(
    session: &LockedSession<'_>,
    stored: &StoredRow,
    original: &Message,
    replacement: &Message,
) -> Result<Changes> {
    match edit::verify(stored, original) {
        Ok(()) => Ok(with_reactions_kept(
            &stored.row,
            edit::changes(&stored.row, original, replacement, &*session.writer.columns()?),
        )),
        Err(Refusal::Changed)
            if says_the_same(replacement, &stored.message())
                && session.writer.twins_of(session.id, stored)?.iter().any(|twin| edit::holds(twin, original)) =>
        {
            Ok(Changes::new())
        }
        Err(refusal) => Err(refuse(refusal, original)),
    }
}

/// Keeps the row's reactions if the replacement omits them. Twins do not store reactions, so they would be lost.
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

/// Finds a message's live row by id, uid or content. The transcript is loaded, once, only if a message has no id.
struct LiveRows<'a> {
    session: &'a LockedSession<'a>,
    all: Option<Vec<Message>>,
}

impl LiveRows<'_> {
    fn named_by(&mut self, held: &Message) -> Result<Result<StoredRow, Refusal>> {
        let id = match edit::name_of(held) {
            Name::Row(id) => Ok(id),
            Name::Uid(uid) => match self.only(|stored| stored.text_at("message_uid") == Some(uid))? {
                // The store predates uids, or the row is a copy that was given a new uid.
                Err(Refusal::NoMatch) => self.only(|stored| edit::looks_like(held, stored))?,
                found => found,
            },
            Name::Likeness => self.only(|stored| edit::looks_like(held, stored))?,
        };
        let stored = id.map(|id| self.session.writer.first_row(&self.session.rows().with_id(id)));
        Ok(match stored {
            Ok(stored) => stored?.filter(|stored| stored.state == RowState::Live).ok_or(Refusal::NotLive),
            Err(refusal) => Err(refusal),
        })
    }

    fn only(&mut self, fits: impl Fn(&Message) -> bool) -> Result<Result<MessageId, Refusal>> {
        if self.all.is_none() {
            self.all = Some(self.session.writer.messages(&self.session.rows().live())?);
        }
        let mut ids = self.all.iter().flatten().filter(|stored| fits(stored)).filter_map(Message::id);
        Ok(match (ids.next(), ids.next()) {
            (Some(id), None) => Ok(id),
            (Some(_), Some(_)) => Err(Refusal::SeveralMatches),
            (None, _) => Err(Refusal::NoMatch),
        })
    }
}
