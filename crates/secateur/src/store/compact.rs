//! The full writer: archive the live rows and insert a new transcript.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::row::Row;
use super::rows::{Clock, RowState, StoredRow, live_in_session};
use super::rules::{self, Name, refuse};
use super::sessions::{ConfigPatch, REARM_KEY};
use super::{Store, Tx};
use crate::error::{Error, ErrorKind, Refusal, Result};
use crate::message::{Message, MessageId, Origin};

/// How [`Store::archive_and_compact`] treats the rows that it replaces. The default archives them all.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Compaction {
    /// The highest live id when the work began. Rows above it are someone else's appends, and stay live after the
    /// new messages.
    pub watermark: Option<MessageId>,
    /// The only rows to archive, with those of `held`. Any other live row is treated as someone else's append.
    pub covered_ids: Option<Vec<MessageId>>,
    /// The transcript that the new one was made from. If another writer has changed any of it, nothing is written.
    pub held: Vec<Message>,
    /// So many of the last new messages are verbatim copies. Their originals are superseded instead of archived,
    /// so that a search finds each once.
    pub tail_count: usize,
    /// Further rows that the new messages copy verbatim.
    pub carried_ids: Vec<MessageId>,
    /// The holder of the session's compaction lock, which must still be live.
    pub lock_holder: Option<String>,
    /// Merged into `model_config`. The re-arm mark is deleted unless this sets it.
    pub patch: ConfigPatch,
}

impl Store {
    /// Replaces the live transcript with `messages` in one transaction, and returns the number of live rows.
    ///
    /// No text is lost: the old rows are archived. A message that was read from the store keeps its timestamp and
    /// every other column of its row, unless it now has another role or call id. This costs as much as the whole
    /// transcript, so use it for summaries, and [`Store::rewrite_pruned_rows`] for edits.
    pub fn archive_and_compact(&mut self, session_id: &str, messages: &[Message], how: &Compaction) -> Result<u64> {
        self.write(|tx| {
            let live = tx.live_rows_to_replace(session_id, how)?;
            let held_rows = match_history(&live, &how.held)?;
            let successor = |message| Successor { message, source: message.id().map(|id| (id, None)) };
            let successors: Vec<_> = messages.iter().map(successor).collect();
            let held_ids = held_ids(&how.held, &held_rows);
            Ok(tx.replace_live_rows(session_id, &live, &successors, &held_ids, how)?.0)
        })
    }
}

type LiveRows = BTreeMap<MessageId, StoredRow>;

/// A message of the new transcript.
struct Successor<'a> {
    message: &'a Message,
    /// The row that it is a copy or an edit of, and that row's message as the caller holds it.
    source: Option<(MessageId, Option<&'a Message>)>,
}

impl Tx<'_> {
    /// Commits a prune through the full writer, after checking the whole history. Returns each message's new row.
    pub(super) fn rewrite_all(
        &self,
        session_id: &str,
        held: &[Message],
        replacements: &HashMap<usize, &Message>,
        patch: &ConfigPatch,
    ) -> Result<Vec<Origin>> {
        let how = Compaction { covered_ids: Some(Vec::new()), patch: patch.clone(), ..Compaction::default() };
        let live = self.live_rows_to_replace(session_id, &how)?;
        let held_rows = match_history(&live, held)?;
        let successors = held.iter().zip(&held_rows).enumerate().map(|(at, (original, row))| Successor {
            message: replacements.get(&at).unwrap_or(&original),
            // A merged message says more than its first row does, so it is compared with the row itself.
            source: row.map(|id| (id, Some(original).filter(|held| held.origin.absorbed.is_empty()))),
        });
        // A body that no row holds as it stands must be stored before its stub can take its place.
        let mut clock = Clock::new();
        for (at, original) in held.iter().enumerate().filter(|(at, _)| replacements.contains_key(at)) {
            if held_rows[at].is_none() || !original.origin.absorbed.is_empty() {
                let mut row = Row::encode_whole(original, &*self.schema()?);
                let id = self.insert_row(session_id, &mut row, &mut clock)?;
                self.update_row(id, &RowState::Archived.flags())?;
            }
        }
        let held_ids = held_ids(held, &held_rows);
        Ok(self.replace_live_rows(session_id, &live, &successors.collect::<Vec<_>>(), &held_ids, &how)?.1)
    }

    fn live_rows_to_replace(&self, session_id: &str, how: &Compaction) -> Result<LiveRows> {
        self.require_open(session_id)?;
        self.schema()?.require_no_message_referrers()?;
        if how.lock_holder.is_some() && self.compaction_lock_holder(session_id)? != how.lock_holder {
            let message = format!("the compaction lock on session {session_id:?} was lost; nothing was written");
            return Err(Error::new(ErrorKind::Leased, message).with_hint("reload the session and take the lock again"));
        }
        self.require_unleased(session_id, how.lock_holder.as_deref())?;
        Ok(self.rows_where(&live_in_session(), [session_id])?.into_iter().map(|row| (row.id, row)).collect())
    }

    fn replace_live_rows(
        &self,
        session_id: &str,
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

        let schema = self.schema()?;
        let (mut origins, mut clock) = (Vec::with_capacity(successors.len()), Clock::new());
        let mut carried: BTreeSet<MessageId> = BTreeSet::new();
        let mut tail_sources = ours.iter().rev().take(how.tail_count.min(successors.len())).rev();
        let tail_start = successors.len() - tail_sources.len();
        for (at, &Successor { message, source }) in successors.iter().enumerate() {
            message.validate()?;
            let in_tail = (at >= tail_start).then(|| tail_sources.next()).flatten().and_then(|id| live.get(id));
            let by_position = in_tail.filter(|stored| rules::says_the_same(message, &stored.message()));
            let Some(stored) = source.and_then(|(id, _)| live.get(&id)).or(by_position) else {
                let mut row = Row::encode_whole(message, &schema);
                let id = self.insert_row(session_id, &mut row, &mut clock)?;
                origins.push(row.origin(id));
                continue;
            };
            if message.origin.version.is_some_and(|version| version != stored.row.version()) {
                return Err(refuse(Refusal::Changed, message));
            }
            if !rules::is_version_of(&stored.row, message) {
                let mut row = Row::encode(message, &schema);
                let id = self.insert_row(session_id, &mut row, &mut clock)?;
                origins.push(row.origin(id));
                continue;
            }
            let mut changes = match source {
                Some((_, Some(held))) if std::ptr::eq(held, message) => Vec::new(),
                Some((_, Some(held))) => rules::changes(&stored.row, held, message, &schema),
                Some((_, None)) => rules::changes(&stored.row, &stored.message(), message, &schema),
                None => rules::changes_for_copy(stored, message, &schema),
            };
            let mut row = stored.row.clone();
            changes.iter().for_each(|(name, cell)| row.set(name, cell.clone()));
            // Only a row whose text lives on may be hidden from search.
            if at >= tail_start && row.version() == stored.row.version() {
                carried.insert(stored.id);
            }
            changes.extend(RowState::Live.flags());
            origins.push(row.origin(self.copy_row(stored.id, &changes)?));
        }
        for stored in how.carried_ids.iter().filter_map(|id| live.get(id)) {
            let original = stored.message();
            if successors.iter().any(|successor| rules::says_the_same(successor.message, &original)) {
                carried.insert(stored.id);
            }
        }
        let copied: BTreeSet<_> = successors.iter().filter_map(|successor| Some(successor.source?.0)).collect();
        for &id in appended.iter().filter(|id| !copied.contains(id)) {
            self.copy_row(id, &RowState::Live.flags())?;
            carried.insert(id);
        }
        for id in live.keys() {
            let state = if carried.contains(id) { RowState::Withdrawn } else { RowState::Archived };
            self.update_row(*id, &state.flags())?;
        }

        let mut patch = how.patch.clone();
        patch.entry(REARM_KEY).or_insert(serde_json::Value::Null);
        self.patch_model_config(session_id, &patch)?;
        Ok((self.recount(session_id)?, origins))
    }
}

/// The whole-history check: finds the live row of each stored message, and refuses if any has changed or gone.
fn match_history(live: &LiveRows, held: &[Message]) -> Result<Vec<Option<MessageId>>> {
    let by_uid: HashMap<&[u8], &StoredRow> =
        live.values().filter_map(|stored| Some((stored.row.get("message_uid").bytes()?, stored))).collect();
    let mut previous = MessageId(i64::MIN);
    let mut row_of = |message: &Message| {
        let later = || live.range(previous..).map(|(_, stored)| stored).filter(|stored| stored.id != previous);
        let in_order = || later().find(|stored| rules::holds(stored, message)).ok_or(Refusal::Changed);
        let stored = match rules::name_of(message) {
            Name::Row(id) => live.get(&id).ok_or(Refusal::NotLive)?,
            Name::Uid(uid) => {
                by_uid.get(uid.as_bytes()).copied().filter(|row| row.id > previous).map_or_else(in_order, Ok)?
            }
            Name::Likeness => in_order()?,
        };
        match message.origin.absorbed.as_slice() {
            [] => rules::verify(stored, message)?,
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
