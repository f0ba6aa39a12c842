//! Replacing a session's whole live transcript, as Hermes's compaction does: archive the live rows, insert new ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::error::{Error, ErrorKind, Refusal, Result};
use crate::hermes::edit::{self, Name, refuse};
use crate::hermes::row::{Row, RowState, StoredRow};
use crate::hermes::same_message::says_the_same;
use crate::hermes::session::{ConfigPatch, REARM_KEY};
use crate::message::{Message, MessageId, Origin};
use crate::ops::client::LockedSession;
use crate::ops::splitter::Splitter;
use crate::setters::setters;
use crate::time::{RowClock, now};

/// How [`Store::archive_and_compact`](crate::Store::archive_and_compact) treats the rows that it replaces. The default
/// archives them all.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Compaction {
    /// The highest live row id when the compaction began. Later rows were appended by another writer, and stay live
    /// after the new messages.
    pub watermark: Option<MessageId>,
    /// If set, only these rows and those of `held` are replaced. Any other live row is treated as another writer's
    /// append.
    pub covered_ids: Option<Vec<MessageId>>,
    /// The transcript that the new one was made from. If another writer has changed any of it, nothing is written.
    pub held: Vec<Message>,
    /// How many messages at the end of the new transcript are verbatim copies. Their old rows are withdrawn instead of
    /// archived, so that a search finds each message once.
    pub tail_count: usize,
    /// Further rows that the new messages copy verbatim.
    pub carried_ids: Vec<MessageId>,
    /// The holder of the session's compaction lock. If it has lost the lock, nothing is written.
    pub lock_holder: Option<String>,
    /// Merged into `model_config`. The re-arm mark (the token count that the next prune waits for) is deleted unless
    /// this sets it.
    pub patch: ConfigPatch,
}

setters!(Compaction {
    with_watermark => watermark: some MessageId,
    with_covered_ids => covered_ids: some Vec<MessageId>,
    with_held => held: Vec<Message>,
    with_tail_count => tail_count: usize,
    with_carried_ids => carried_ids: Vec<MessageId>,
    with_lock_holder => lock_holder: some_into String,
    with_patch => patch: ConfigPatch,
});

/// Returns the number of live rows afterwards.
pub(crate) fn archive_and_compact(session: &LockedSession<'_>, messages: &[Message], how: &Compaction) -> Result<u64> {
    messages.iter().try_for_each(Message::validate)?;
    let splitter = Splitter::new(session, messages.iter().chain(&how.held))?;
    let tail_count = splitter.rows(&messages[messages.len().saturating_sub(how.tail_count)..]).len();
    let messages = splitter.rows(messages);
    let how = &Compaction { held: splitter.rows(&how.held), tail_count, ..how.clone() };
    let live = live_rows_to_replace(session, how)?;
    let how = &with_whole_messages(how, &live);
    let held_rows = match_history(&live, &how.held)?;
    let successor = |message| Successor { message, source: message.id().map(|id| (id, None)) };
    let successors: Vec<_> = messages.iter().map(successor).collect();
    let held_ids = held_ids(&how.held, &held_rows);
    Ok(replace_live_rows(session, &live, &successors, &held_ids, how)?.0)
}

type LiveRows = BTreeMap<MessageId, StoredRow>;

/// A caller knows a message by the id of its first row. This makes each id in `how` stand for its other rows too.
fn with_whole_messages(how: &Compaction, live: &LiveRows) -> Compaction {
    let rows_of = |&first: &MessageId| {
        let later = live.range((Bound::Excluded(first), Bound::Unbounded)).map(|(_, stored)| stored);
        [first].into_iter().chain(later.take_while(|stored| stored.message().continues()).map(|stored| stored.id))
    };
    Compaction {
        watermark: how.watermark.and_then(|id| rows_of(&id).last()),
        covered_ids: how.covered_ids.as_ref().map(|ids| ids.iter().flat_map(rows_of).collect()),
        carried_ids: how.carried_ids.iter().flat_map(rows_of).collect(),
        ..how.clone()
    }
}

/// A message of the new transcript.
struct Successor<'a> {
    message: &'a Message,
    /// The row that it is a copy or an edit of, and that row's message as the caller holds it.
    source: Option<(MessageId, Option<&'a Message>)>,
}

/// Commits a prune by replacing the whole transcript, after checking it against the store. Returns each message's new
/// row.
pub(crate) fn rewrite_all(
    session: &LockedSession<'_>,
    held: &[Message],
    replacements: &HashMap<usize, &Message>,
    patch: &ConfigPatch,
) -> Result<Vec<Origin>> {
    let how = Compaction { covered_ids: Some(Vec::new()), patch: patch.clone(), ..Compaction::default() };
    let live = live_rows_to_replace(session, &how)?;
    let held_rows = match_history(&live, held)?;
    let successors = held.iter().zip(&held_rows).enumerate().map(|(at, (original, row))| Successor {
        message: replacements.get(&at).unwrap_or(&original),
        // A merged message has more content than its first row, so diff against the stored row instead.
        source: row.map(|id| (id, Some(original).filter(|held| held.origin.absorbed.is_empty()))),
    });
    // An unstored or merged original has no row with its full content, so archive it before a stub replaces it.
    let mut clock = RowClock::starting_at(now());
    for (at, original) in held.iter().enumerate().filter(|(at, _)| replacements.contains_key(at)) {
        if held_rows[at].is_none() || !original.origin.absorbed.is_empty() {
            let mut row = Row::encode_whole(original, &*session.writer.columns()?);
            session.writer.stamp_and_insert(session.id, &mut row, RowState::Archived, &mut clock)?;
        }
    }
    let held_ids = held_ids(held, &held_rows);
    Ok(replace_live_rows(session, &live, &successors.collect::<Vec<_>>(), &held_ids, &how)?.1)
}

fn live_rows_to_replace(session: &LockedSession<'_>, how: &Compaction) -> Result<LiveRows> {
    let LockedSession { writer, id, .. } = *session;
    session.require_open()?;
    writer.columns()?.require_no_message_referrers()?;
    let lock_holder = how.lock_holder.as_deref();
    if lock_holder.is_some() && writer.leases(Some(&[id]))?.compaction_holder(id) != lock_holder {
        let message = format!("the compaction lock on session {id:?} was lost; nothing was written");
        return Err(Error::new(ErrorKind::Leased, message).with_hint("reload the session and take the lock again"));
    }
    session.require_unleased(lock_holder)?;
    Ok(writer.stored_rows(&session.rows().live())?.into_iter().map(|row| (row.id, row)).collect())
}

/// Returns the number of live rows afterwards, and the row of each successor.
fn replace_live_rows(
    session: &LockedSession<'_>,
    live: &LiveRows,
    successors: &[Successor<'_>],
    held_ids: &BTreeSet<MessageId>,
    how: &Compaction,
) -> Result<(u64, Vec<Origin>)> {
    let named = how.watermark.filter(|_| how.lock_holder.is_none()).into_iter();
    let mut named = named.chain(successors.iter().filter_map(|successor| Some(successor.source?.0)));
    // Without a lock, a watermark that is no longer live means that another compaction won the race.
    if let Some(id) = named.find(|id| id.0 > 0 && !live.contains_key(id)) {
        return Err(Error::refused(Refusal::NotLive, format_args!("message {id}")));
    }
    let covered: Option<BTreeSet<_>> = how.covered_ids.as_ref().map(|ids| ids.iter().chain(held_ids).collect());
    let watermark = [how.watermark, held_ids.last().copied()].into_iter().flatten().min();
    let (ours, appended): (Vec<MessageId>, Vec<MessageId>) = live.keys().partition(|&id| match &covered {
        Some(covered) => covered.contains(id),
        None => watermark.is_none_or(|watermark| *id <= watermark),
    });

    let LockedSession { writer, id: session_id, .. } = *session;
    let columns = writer.columns()?;
    let mut clock = RowClock::starting_at(now());
    let mut insert = |mut row: Row| {
        writer.stamp_and_insert(session_id, &mut row, RowState::Live, &mut clock).map(|id| row.origin(id))
    };
    let mut origins = Vec::with_capacity(successors.len());
    let mut carried: BTreeSet<MessageId> = BTreeSet::new();
    let mut tail_sources = ours.iter().rev().take(how.tail_count.min(successors.len())).rev();
    let tail_start = successors.len() - tail_sources.len();
    for (at, &Successor { message, source }) in successors.iter().enumerate() {
        message.validate()?;
        let in_tail = (at >= tail_start).then(|| tail_sources.next()).flatten().and_then(|id| live.get(id));
        let by_position = in_tail.filter(|stored| says_the_same(message, &stored.message()));
        let Some(stored) = source.and_then(|(id, _)| live.get(&id)).or(by_position) else {
            origins.push(insert(Row::encode_whole(message, &columns))?);
            continue;
        };
        if message.origin.version.is_some_and(|version| version != stored.row.version()) {
            return Err(refuse(Refusal::Changed, message));
        }
        if !edit::is_version_of(&stored.row, message) {
            origins.push(insert(Row::encode(message, &columns))?);
            continue;
        }
        let mut changes = match source {
            Some((_, Some(held))) if std::ptr::eq(held, message) => Vec::new(),
            Some((_, Some(held))) => edit::changes(&stored.row, held, message, &columns),
            Some((_, None)) => edit::changes(&stored.row, &stored.message(), message, &columns),
            None => edit::changes_for_copy(stored, message, &columns),
        };
        let mut row = stored.row.clone();
        row.apply(&changes);
        // Withdrawing hides a row from search, so only do it if the new row has the same content.
        if at >= tail_start && row.version() == stored.row.version() {
            carried.insert(stored.id);
        }
        changes.extend(RowState::Live.flags());
        origins.push(row.origin(writer.copy_rows(session_id, &[stored.id], &changes)?));
    }
    for stored in how.carried_ids.iter().filter_map(|id| live.get(id)) {
        let original = stored.message();
        if successors.iter().any(|successor| says_the_same(successor.message, &original)) {
            carried.insert(stored.id);
        }
    }
    let copied: BTreeSet<_> = successors.iter().filter_map(|successor| Some(successor.source?.0)).collect();
    for &id in appended.iter().filter(|id| !copied.contains(id)) {
        writer.copy_rows(session_id, &[id], &RowState::Live.flags())?;
        carried.insert(id);
    }
    for id in live.keys() {
        let state = if carried.contains(id) { RowState::Withdrawn } else { RowState::Archived };
        writer.update_row(session_id, *id, &state.flags())?;
    }

    let mut patch = how.patch.clone();
    patch.entry(REARM_KEY).or_insert(serde_json::Value::Null);
    writer.patch_model_config(session_id, &patch)?;
    Ok((writer.recount(session_id)?, origins))
}

/// Finds the live row of each stored message in `held`. Fails if any has changed or is no longer live.
fn match_history(live: &LiveRows, held: &[Message]) -> Result<Vec<Option<MessageId>>> {
    let by_uid: HashMap<&[u8], &StoredRow> =
        live.values().filter_map(|stored| Some((stored.row.get("message_uid").bytes()?, stored))).collect();
    let mut previous = MessageId(i64::MIN);
    let mut row_of = |message: &Message| {
        let later = || live.range(previous..).map(|(_, stored)| stored).filter(|stored| stored.id != previous);
        let in_order = || later().find(|stored| edit::holds(stored, message)).ok_or(Refusal::Changed);
        let stored = match edit::name_of(message) {
            Name::Row(id) => live.get(&id).ok_or(Refusal::NotLive)?,
            Name::Uid(uid) => {
                by_uid.get(uid.as_bytes()).copied().filter(|row| row.id > previous).map_or_else(in_order, Ok)?
            }
            Name::Likeness => in_order()?,
        };
        match message.origin.absorbed.as_slice() {
            [] => edit::verify(stored, message)?,
            absorbed if absorbed.iter().all(|id| live.contains_key(id)) => {}
            _ => return Err(Refusal::NotLive),
        }
        previous = stored.id;
        Ok(stored.id)
    };
    let found = |message: &Message| {
        message.is_stored().then(|| row_of(message).map_err(|why| refuse(why, message))).transpose()
    };
    held.iter().map(found).collect()
}

fn held_ids(held: &[Message], rows: &[Option<MessageId>]) -> BTreeSet<MessageId> {
    rows.iter().flatten().chain(held.iter().flat_map(|message| &message.origin.absorbed)).copied().collect()
}
