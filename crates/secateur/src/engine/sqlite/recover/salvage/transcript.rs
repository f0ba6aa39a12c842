//! Planning how to make one session's live transcript whole again, from the copies of its messages that survive.

use std::collections::HashMap;

use crate::hermes::row::RowState;
use crate::hermes::version::{Key, Version};

/// A row that only an index still knows.
#[derive(Debug, Clone, Copy)]
pub(super) struct LostRow {
    pub(super) id: i64,
    pub(super) is_live: bool,
    pub(super) uid: Option<Key>,
    pub(super) time: Option<f64>,
}

/// A recovered row.
pub(super) struct Row {
    pub(super) version: Version,
    pub(super) time: Option<f64>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Repair {
    /// Live rows to archive.
    pub(super) archive: Vec<i64>,
    /// Archived rows to make live.
    pub(super) revive: Vec<i64>,
    /// Rows to copy as live rows, in this order, each under the id of a lost row or else under a new one.
    pub(super) copy: Vec<(i64, Option<i64>)>,
    /// The live messages that have no surviving copy.
    pub(super) missing_live: u64,
    /// The lost rows for which no copy is known.
    pub(super) lost_without_copy: u64,
}

/// A session's rows, grouped into messages. Each message is an index into `messages`.
struct History<'a> {
    rows: &'a [Row],
    /// The message of each row.
    message_of: Vec<usize>,
    /// The rows of each message.
    messages: Vec<Vec<usize>>,
    by_uid: HashMap<Key, usize>,
    /// `None` for a time that several messages share.
    by_time: HashMap<u64, Option<usize>>,
}

/// A place in the live transcript, and the row whose values belong there.
#[derive(Clone, Copy)]
struct Entry {
    id: i64,
    source: usize,
}

/// `rows` are in id order. `expected` is the number of live rows that the session had, if that is known.
pub(super) fn plan(rows: &[Row], lost: &[LostRow], expected: Option<u64>) -> Repair {
    let history = History::of(rows);
    let mut repair = Repair::default();
    let live = (0..rows.len()).filter(|&at| rows[at].version.state == RowState::Live);
    let mut entries: Vec<_> = live.map(|source| Entry { id: rows[source].version.id, source }).collect();
    let mut is_placed = vec![false; history.messages.len()];
    entries.iter().for_each(|entry| is_placed[history.message_of[entry.source]] = true);
    for row in lost {
        let message = history.message_for(row);
        match message.and_then(|message| Some((message, history.best_copy(message)?))).filter(|_| row.is_live) {
            Some((message, source)) if !is_placed[message] => {
                is_placed[message] = true;
                entries.push(Entry { id: row.id, source });
            }
            None if row.is_live => repair.missing_live += 1,
            _ => {}
        }
        let has_text = |message: usize| history.messages[message].iter().any(|&at| !rows[at].version.is_stub);
        repair.lost_without_copy += u64::from(!message.is_some_and(has_text));
    }
    entries.sort_by_key(|entry| entry.id);
    let distinct = is_placed.iter().filter(|&&is_placed| is_placed).count() as u64;
    let found = entries.len() as u64 + repair.missing_live;
    if expected.is_some_and(|expected| expected != found || distinct != entries.len() as u64) {
        let wanted = expected.unwrap_or(0).saturating_sub(distinct + repair.missing_live);
        let fillers = history.latest_archived(&is_placed, wanted as usize);
        repair.missing_live += wanted - fillers.len() as u64;
        if !fillers.is_empty() || distinct != entries.len() as u64 {
            entries.extend(fillers.into_iter().map(|source| Entry { id: rows[source].version.id, source }));
            entries = history.one_each_in_order(entries);
        }
    }
    history.write_changes(&entries, &mut repair);
    repair
}

impl<'a> History<'a> {
    fn of(rows: &'a [Row]) -> Self {
        let mut history = Self {
            rows,
            message_of: Vec::new(),
            messages: Vec::new(),
            by_uid: HashMap::new(),
            by_time: HashMap::new(),
        };
        let mut by_event = HashMap::new();
        for (at, Row { version, time }) in rows.iter().enumerate() {
            // The gateway's copies keep the uid, and those of Hermes 0.19 the timestamp. A stub has another text.
            let event = if version.is_result { version.event_key } else { version.identity() };
            let known = version.uid.and_then(|uid| history.by_uid.get(&uid)).or(by_event.get(&event)).copied();
            let message = known.unwrap_or_else(|| {
                history.messages.push(Vec::new());
                history.messages.len() - 1
            });
            history.messages[message].push(at);
            history.message_of.push(message);
            history.by_uid.extend(version.uid.map(|uid| (uid, message)));
            by_event.insert(event, message);
            if let Some(time) = time {
                let owner = history.by_time.entry(time.to_bits()).or_insert(Some(message));
                *owner = owner.filter(|&owner| owner == message);
            }
        }
        history
    }

    fn message_for(&self, lost: &LostRow) -> Option<usize> {
        let by_uid = lost.uid.and_then(|uid| self.by_uid.get(&uid).copied());
        by_uid.or_else(|| *self.by_time.get(&lost.time?.to_bits())?)
    }

    /// The message's newest row, and a twin only if there is no other.
    fn best_copy(&self, message: usize) -> Option<usize> {
        self.messages[message].iter().copied().max_by_key(|&at| (!self.rows[at].version.is_model_only, at))
    }

    /// Up to `wanted` messages that are not placed, from the latest archived rows.
    ///
    /// It takes none that the user undid, and none from before the latest summary, which has replaced those.
    fn latest_archived(&self, is_placed: &[bool], wanted: usize) -> Vec<usize> {
        let since = self.rows.iter().rposition(|row| row.version.is_summary).unwrap_or(0);
        let is_candidate = |&at: &usize| {
            let message = self.message_of[at];
            !is_placed[message]
                && self.rows[at].version.state == RowState::Archived
                && self.best_copy(message) == Some(at)
        };
        (since..self.rows.len()).rev().filter(is_candidate).take(wanted).collect()
    }

    /// Keeps one entry for each message, and sorts them as the messages first appeared.
    ///
    /// A message whose first surviving row lies amid copies of earlier ones, as a summary does, goes before the next.
    fn one_each_in_order(&self, mut entries: Vec<Entry>) -> Vec<Entry> {
        entries.sort_by_key(|entry| entry.id);
        let newest: HashMap<_, _> = entries.into_iter().map(|entry| (self.message_of[entry.source], entry)).collect();
        let mut ranks: HashMap<usize, (usize, usize)> = HashMap::new();
        let mut previous = None;
        let mut unseen_before: Vec<usize> = Vec::new();
        for (at, &message) in self.message_of.iter().enumerate() {
            if !newest.contains_key(&message) || self.rows[at].version.is_model_only && ranks.contains_key(&message) {
                continue;
            }
            let Some(&(rank, _)) = ranks.get(&message) else {
                ranks.insert(message, (at, at));
                unseen_before.push(at);
                continue;
            };
            let is_same_copy = previous.is_some_and(|previous| previous < rank);
            for first in unseen_before.drain(..).filter(|&first| first > rank) {
                if is_same_copy || self.rows[first].version.is_summary {
                    ranks.insert(self.message_of[first], (rank, first));
                }
            }
            previous = Some(rank);
        }
        let mut entries: Vec<_> = newest.into_iter().collect();
        entries.sort_by_key(|(message, _)| ranks.get(message).map(|&(rank, first)| (rank, first == rank, first)));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// Hermes replays live rows by id. So entries keep their ids while those rise, and get new ones from there on.
    fn write_changes(&self, entries: &[Entry], repair: &mut Repair) {
        let rising = 1 + entries.windows(2).take_while(|pair| pair[0].id < pair[1].id).count();
        let mut stays_live = vec![false; self.rows.len()];
        for (at, entry) in entries.iter().enumerate() {
            let source = &self.rows[entry.source].version;
            match (at < rising, entry.id == source.id) {
                (false, _) => repair.copy.push((source.id, None)),
                (true, false) => repair.copy.push((source.id, Some(entry.id))),
                (true, true) if source.state == RowState::Live => stays_live[entry.source] = true,
                (true, true) => repair.revive.push(source.id),
            }
        }
        let leaving =
            self.rows.iter().zip(stays_live).filter(|(row, stays)| !stays && row.version.state == RowState::Live);
        repair.archive = leaving.map(|(row, _)| row.version.id).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hermes::cell::CellRef;

    fn row(id: i64, uid: &'static str, is_live: bool) -> Row {
        let version = Version::read(|column| match column {
            "id" => CellRef::Integer(id),
            "active" => CellRef::Integer(is_live.into()),
            "compacted" => CellRef::Integer((!is_live).into()),
            "role" => "user".into(),
            "message_uid" | "content" => uid.into(),
            _ => CellRef::Null,
        });
        Row { version, time: None }
    }

    #[test]
    fn a_stale_live_row_does_not_make_up_for_a_missing_one() {
        let rows = [row(1, "a", false), row(2, "b", true), row(3, "c", false), row(4, "a", true), row(5, "b", true)];
        let repair = plan(&rows, &[], Some(3));
        assert_eq!((repair.archive, repair.copy), (vec![2], vec![(3, None)]));
    }
}
