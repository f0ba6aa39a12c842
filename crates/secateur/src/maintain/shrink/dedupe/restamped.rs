//! Finding messages that a compaction wrote again with fresh timestamps.
//!
//! Equal text is no evidence, since people repeat themselves. A message counts only as part of a run that repeats an
//! earlier run, was stamped faster than a conversation goes, and bears one of the marks in [`Run::is_a_rewrite`].

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::rule::displayed;
use super::scan::{History, Key};
use crate::store::rows::RowState;

/// The longest gap between two messages of one burst.
const BURST_GAP_SECONDS: f64 = 0.25;

/// The positions of the rows of each restamped message that can go whole.
pub(super) fn find(history: &History) -> Vec<Vec<usize>> {
    let suspects = suspects(history);
    let mut rows_of: HashMap<Key, Vec<usize>> = suspects.iter().map(|&message| (message, Vec::new())).collect();
    let mut elsewhere = Elsewhere::new(history);
    for at in 0..history.rows.len() {
        match rows_of.get_mut(&history.text_of(at).message) {
            Some(rows) => rows.push(at),
            None => elsewhere.add(at),
        }
    }
    let mut removable = Vec::new();
    for rows in suspects.iter().filter_map(|message| rows_of.remove(message)) {
        match rows.iter().all(|&at| history.rows[at].state != RowState::Live && elsewhere.covers(at)) {
            true => removable.push(rows),
            false => rows.into_iter().for_each(|at| elsewhere.add(at)),
        }
    }
    removable
}

/// The messages that the evidence points to, oldest first.
fn suspects(history: &History) -> Vec<Key> {
    let (count, text) = (history.rows.len(), |at| history.text_of(at));
    let mut seen = HashSet::new();
    let is_new: Vec<bool> = (0..count).map(|at| seen.insert(text(at).message)).collect();
    let in_burst: Vec<bool> =
        (0..count).map(|at| at > 0 && is_new[at] && is_new[at - 1] && is_quick(history, at - 1, at)).collect();

    let (mut suspects, mut originals): (_, Vec<usize>) = (Vec::new(), (0..count).collect());
    let (mut latest_pairs, mut noted, mut start) = (HashMap::new(), 1, 0);
    let pair_at = |at: usize| (text(at).likeness, text(at + 1).likeness);
    while start < count {
        let end = (start + 1..count).find(|&at| !in_burst[at]).unwrap_or(count);
        let at_summary = (start.saturating_sub(1)..end).any(|at| text(at).is_summary);
        let mut at = start;
        while at + 1 < end {
            latest_pairs.extend((noted..at).map(|second| (pair_at(second - 1), second - 1)));
            noted = noted.max(at);
            let source = latest_pairs.get(&pair_at(at)).copied().unwrap_or(at);
            let length = (at..end)
                .zip(source..at)
                .take_while(|&(copy, earlier)| text(copy).likeness == text(earlier).likeness)
                .count();
            originals.copy_within(source..source + length, at);
            if length > 0 && (Run { history, rows: at..at + length, originals: &originals }).is_a_rewrite(at_summary) {
                suspects.extend((at..at + length).map(|at| text(at).message));
            }
            at += length.max(1);
        }
        start = end;
    }
    suspects
}

fn is_quick(history: &History, earlier: usize, later: usize) -> bool {
    let times = history.text_of(earlier).timestamp.zip(history.text_of(later).timestamp);
    times.is_some_and(|(earlier, later)| (0.0..=BURST_GAP_SECONDS).contains(&(later - earlier)))
}

/// Two or more rows of one burst that repeat earlier rows in order.
struct Run<'a> {
    history: &'a History,
    rows: Range<usize>,
    /// For each row, the first that it was traced back to.
    originals: &'a [usize],
}

impl Run<'_> {
    /// It stands at a summary; or it took time when it first happened; or it starts the session over.
    fn is_a_rewrite(&self, at_summary: bool) -> bool {
        let different = self.rows.clone().map(|at| self.history.text_of(at).likeness).collect::<HashSet<_>>().len();
        let originals = &self.originals[self.rows.clone()];
        let took_time = originals.windows(2).any(|pair| !is_quick(self.history, pair[0], pair[1]));
        at_summary && different >= 2 || took_time && different >= 3 || originals[0] == 0 && different >= 4
    }
}

/// The wordings that the rows which stay provide, for each way in which a row can matter.
struct Elsewhere<'a> {
    history: &'a History,
    /// The rows that are displayed now, and those that would be after a rewind.
    shown: [HashSet<usize>; 2],
    /// The earliest row with each wording in each of those ways.
    earliest: HashMap<(Key, usize), usize>,
}

impl<'a> Elsewhere<'a> {
    fn new(history: &'a History) -> Self {
        let shown = [RowState::Withdrawn, RowState::Live].map(|hidden| {
            let rows = (0..history.rows.len()).filter(|&at| history.rows[at].state != hidden);
            displayed(history, rows, |at| history.text_of(at).display).into_values().collect()
        });
        Self { history, shown, earliest: HashMap::new() }
    }

    /// A row is stored, and may be searchable, displayed now and displayed after a rewind.
    fn uses(&self, at: usize) -> impl Iterator<Item = (Key, usize)> + use<> {
        let ways = [true, self.history.rows[at].is_visible(), self.shown[0].contains(&at), self.shown[1].contains(&at)];
        let wording = self.history.text_of(at).wording;
        (0..ways.len()).filter(move |&way| ways[way]).map(move |way| (wording, way))
    }

    fn add(&mut self, at: usize) {
        for usage in self.uses(at) {
            self.earliest.entry(usage).and_modify(|earliest| *earliest = at.min(*earliest)).or_insert(at);
        }
    }

    /// The wording must also have been said before this row, or its removal would move the message.
    fn covers(&self, at: usize) -> bool {
        let said_before =
            self.earliest.get(&(self.history.text_of(at).wording, 0)).is_some_and(|&earliest| earliest < at);
        said_before && self.uses(at).all(|usage| self.earliest.contains_key(&usage))
    }
}
