//! Matching the rows of an imported session with those that the store has of it.

use std::collections::{HashMap, HashSet, VecDeque};

use super::Incoming;
use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, RowQuery, Select, more_if};
use crate::error::Result;
use crate::fit::FoldRecord;
use crate::hermes::record::Record;
use crate::hermes::row::RowState;
use crate::hermes::same_message::message_digest;
use crate::hermes::twin::MODEL_ONLY;
use crate::hermes::version::{Key, key_of};
use crate::message::MessageId;

/// A hash of what a row says, and one of its role, time and call id, which an edit does not change.
#[derive(Clone, Copy)]
struct Hashes {
    said: Key,
    event: Key,
}

impl Hashes {
    fn of(row: &Record) -> Self {
        let time = row.get("timestamp").number().map(f64::to_bits);
        let event = key_of((row.get("role").bytes(), time, row.get("tool_call_id").bytes()));
        Self { said: key_of(message_digest(row)), event }
    }
}

/// A live row of the store.
struct Stored {
    id: MessageId,
    /// With its timestamp and without, since a file may have no times.
    hashes: [Hashes; 2],
    size: usize,
    is_paired: bool,
    /// Whether it is a summary that `fit` wrote.
    is_fits: bool,
}

/// A row of the file.
pub(super) struct Arriving {
    pub(super) state: RowState,
    /// Whether the store has this message, in any state.
    pub(super) is_known: bool,
    /// The live row that holds this message. If the message is not known, that row has an earlier version of it.
    pub(super) live_row: Option<MessageId>,
    /// Whether the file has other rows of this message.
    pub(super) has_copies: bool,
    hashes: Hashes,
    size: usize,
    has_time: bool,
    is_answer: bool,
}

pub(super) struct Pairing {
    pub(super) rows: Vec<Arriving>,
    pub(super) has_stored_rows: bool,
    /// Whether the stored transcript has messages that the file lacks.
    pub(super) has_own_messages: bool,
    /// The archived rows of the store that the file has only as withdrawn.
    pub(super) undone: Vec<MessageId>,
    /// The withdrawn rows of the store that the file has only as archived, such as a queued prompt that was then used.
    pub(super) delivered: Vec<MessageId>,
    /// Whether a log's session has a summary that `fit` wrote. That is no message of its own.
    pub(super) is_fitted: bool,
    /// Whether that summary may stand for turns that the file has undone or compacted.
    pub(super) is_summary_outdated: bool,
    /// The newest displayed row that is archived, or that the file archives.
    pub(super) last_archived: Option<MessageId>,
}

fn size_of(row: &Record) -> usize {
    ["content", "tool_calls"].iter().filter_map(|name| row.get(name).bytes()).map(<[u8]>::len).sum()
}

impl Pairing {
    pub(super) fn of(incoming: &Incoming<'_>, reader: &dyn Reader) -> Result<Self> {
        let id = incoming.id();
        let (mut live, mut archived) = (Vec::new(), Vec::new());
        let mut withdrawn = HashMap::new();
        let mut timed = HashSet::new();
        // How often each message was said, at different times.
        let mut untimed: HashMap<Key, u64> = HashMap::new();
        reader.rows(&RowQuery::of(&id), Select::All, &mut |stored| {
            let mut row = stored.to_record();
            let with_time = Hashes::of(&row);
            row.take("timestamp");
            let hashes = [with_time, Hashes::of(&row)];
            *untimed.entry(hashes[1].said).or_default() += u64::from(timed.insert(with_time.said));
            let id = stored.message_id();
            match RowState::of(row.get("active"), row.get("compacted")) {
                RowState::Live => {
                    let is_fits = FoldRecord::in_metadata(stored.get("display_metadata")).is_some();
                    live.push(Stored { id, hashes, size: size_of(&row), is_paired: false, is_fits });
                }
                RowState::Archived => archived.push((id, with_time.said, row.metadata().get(MODEL_ONLY).is_some())),
                RowState::Withdrawn => _ = withdrawn.insert(with_time.said, id),
            }
            MORE
        })?;

        let columns = reader.columns()?;
        let mut rows = Vec::with_capacity(incoming.count);
        for at in 0..incoming.count {
            let row = (incoming.row)(at, &columns)?;
            let hashes = Hashes::of(&row);
            let state = RowState::of(row.get("active"), row.get("compacted"));
            let has_time = !row.get("timestamp").is_null();
            let mut use_up =
                || untimed.get_mut(&hashes.said).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
            let is_known = if has_time { timed.contains(&hashes.said) } else { use_up() }
                || !incoming.is_log && state != RowState::Live && is_carried_original(reader, &id, &row)?;
            let is_answer = row.get("role").bytes() == Some(b"assistant");
            rows.push(Arriving {
                state,
                is_known,
                live_row: None,
                has_copies: false,
                hashes,
                size: size_of(&row),
                has_time,
                is_answer,
            });
        }
        pair(&mut rows, &mut live, incoming.is_log);
        let mut states: HashMap<Key, Vec<RowState>> = HashMap::new();
        rows.iter().for_each(|row| states.entry(row.hashes.said).or_default().push(row.state));
        rows.iter_mut().for_each(|row| row.has_copies = states[&row.hashes.said].len() > 1);
        let is_only = |state, said: &Key| states.get(said).is_some_and(|all| all.iter().all(|it| *it == state));
        let visible = live.iter().map(|row| &row.hashes[0].said).chain(archived.iter().map(|(_, said, _)| said));
        visible.for_each(|said| _ = withdrawn.remove(said));
        withdrawn.retain(|said, _| incoming.is_log && is_only(RowState::Archived, said));
        let last_compacted =
            rows.iter().filter(|row| row.state == RowState::Archived).filter_map(|row| row.live_row).max();
        let displayed = archived.iter().filter(|(_, _, is_twin)| !is_twin).map(|(id, ..)| *id);
        let last_archived = displayed.chain(last_compacted).max();
        archived.retain(|(_, said, _)| is_only(RowState::Withdrawn, said));
        let is_fitted = incoming.is_log && live.iter().any(|row| row.is_fits);
        Ok(Self {
            rows,
            has_stored_rows: !timed.is_empty(),
            has_own_messages: live.iter().any(|row| !(row.is_paired || is_fitted && row.is_fits)),
            is_fitted,
            is_summary_outdated: is_fitted
                && (last_compacted.is_some() || archived.iter().any(|(_, _, is_twin)| !is_twin)),
            last_archived,
            undone: archived.into_iter().map(|(id, ..)| id).collect(),
            delivered: withdrawn.into_values().collect(),
        })
    }
}

/// An export of one session also carries, as twins, the originals that its ancestors have for its stubs. Those for
/// its summaries have no call id, and are never news, since a branch has such a summary from its start.
fn is_carried_original(reader: &dyn Reader, session_id: &str, row: &Record) -> Result<bool> {
    let mut is_stored = false;
    if row.get("role").bytes() == Some(b"tool") && row.metadata().get(MODEL_ONLY).is_some() {
        if row.get("tool_call_id").is_null() {
            return Ok(true);
        }
        reader.each_result_in_line(session_id, |_, result| {
            is_stored = ["tool_call_id", "content"].iter().all(|name| result.get(name) == row.get(name).as_ref());
            more_if(!is_stored)
        })?;
    }
    Ok(is_stored)
}

/// Gives each live row to a row of the file: to a live one if possible, and to an equal one before an edited one.
fn pair(rows: &mut [Arriving], live: &mut [Stored], is_log: bool) {
    let in_file: HashSet<_> = rows.iter().map(|row| row.hashes.said).collect();
    // A log's answer gains blocks until its turn ends. In an export, an edit leaves the old text in another row.
    let is_version_of = |row: &Arriving, stored: &Stored| {
        let file_has_stored = in_file.contains(&stored.hashes[0].said);
        row.is_known || row.has_time && if is_log { row.is_answer && !file_has_stored } else { file_has_stored }
    };
    for (is_live, by_event) in [(true, false), (true, true), (false, false), (false, true)] {
        let key = |hashes: Hashes| if by_event { hashes.event } else { hashes.said };
        let mut waiting: HashMap<Key, VecDeque<usize>> = HashMap::new();
        for (at, stored) in live.iter().enumerate().filter(|(_, stored)| !stored.is_paired) {
            stored.hashes.iter().for_each(|&hashes| waiting.entry(key(hashes)).or_default().push_back(at));
        }
        let is_due = |row: &&mut Arriving| row.live_row.is_none() && (row.state == RowState::Live) == is_live;
        let mut due: Vec<_> = rows.iter_mut().filter(is_due).collect();
        // Of the copies of a message that is no longer live, the newest says whether it was withdrawn.
        if !is_live {
            due.reverse();
        }
        for row in due {
            let Some(candidates) = waiting.get_mut(&key(row.hashes)) else { continue };
            while candidates.pop_front_if(|at| live[*at].is_paired).is_some() {}
            let Some(at) = candidates.pop_front_if(|at| !by_event || is_version_of(row, &live[*at])) else { continue };
            live[at].is_paired = true;
            row.live_row = Some(live[at].id);
            // An older copy of a log has less of the answer.
            row.is_known |= is_log && row.size <= live[at].size;
        }
    }
}
