//! Finding messages that a compaction wrote again with fresh timestamps.
//!
//! Equal text is no evidence, since people repeat themselves. A message counts only as part of a run that repeats an
//! earlier run, was stamped faster than a conversation goes, and bears one of the marks in [`RunFinder::is_a_rewrite`].

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::rule::displayed;
use super::scan::History;
use super::text::Key;
use crate::store::rows::RowState;

/// The longest gap between two messages of one burst.
const BURST_GAP_SECONDS: f64 = 0.25;
/// A compaction may shorten a result in the tail that it copies, so one changed row does not end the tail.
const MAX_STEP: usize = 2;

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
    let count = history.rows.len();
    let mut seen = HashSet::new();
    let is_new: Vec<bool> = (0..count).map(|at| seen.insert(history.text_of(at).message)).collect();
    let continues_burst = |at: usize| is_new[at] && is_new[at - 1] && is_quick(history, at - 1, at);

    let (mut finder, mut suspects, mut start) = (RunFinder::new(history), Vec::new(), 0);
    while start < count {
        let end = (start + 1..count).find(|&at| !continues_burst(at)).unwrap_or(count);
        // The last row that is a summary, or that was written again behind one.
        let mut boundary = start.checked_sub(1).filter(|&before| history.text_of(before).is_summary);
        let mut at = start;
        while at < end {
            let run = finder.run_from(at, end);
            let has_summary = (at..run.end.max(at + 1)).any(|at| history.text_of(at).is_summary);
            let at_summary = has_summary || boundary.is_some_and(|boundary| at - boundary <= MAX_STEP);
            let is_rewrite = finder.is_a_rewrite(run.clone(), at_summary);
            at = run.end.max(at + 1);
            if has_summary || is_rewrite && at_summary {
                boundary = Some(at - 1);
            }
            suspects.extend(run.filter(|_| is_rewrite).map(|at| history.text_of(at).message));
        }
        start = end;
    }
    suspects
}

fn is_quick(history: &History, earlier: usize, later: usize) -> bool {
    let times = history.text_of(earlier).timestamp.zip(history.text_of(later).timestamp);
    times.is_some_and(|(earlier, later)| (0.0..=BURST_GAP_SECONDS).contains(&(later - earlier)))
}

/// Finds runs of two or more rows that repeat earlier rows in order. It is asked in id order.
struct RunFinder<'a> {
    history: &'a History,
    /// Where each pair of neighbouring texts last began, among the first `noted` rows.
    latest_pairs: HashMap<(Key, Key), usize>,
    noted: usize,
    /// For each row, the first that it has been traced back to.
    originals: Vec<usize>,
}

impl<'a> RunFinder<'a> {
    fn new(history: &'a History) -> Self {
        Self { history, latest_pairs: HashMap::new(), noted: 1, originals: (0..history.rows.len()).collect() }
    }

    /// The run that starts here and ends before `end`. It is empty if these rows repeat nothing.
    fn run_from(&mut self, start: usize, end: usize) -> Range<usize> {
        let likeness = |at: usize| self.history.text_of(at).likeness;
        if start + 1 >= end {
            return start..start;
        }
        self.latest_pairs.extend((self.noted..start).map(|at| ((likeness(at - 1), likeness(at)), at - 1)));
        self.noted = self.noted.max(start);
        let source = self.latest_pairs.get(&(likeness(start), likeness(start + 1))).copied().unwrap_or(start);
        let length =
            (start..end).zip(source..start).take_while(|&(copy, earlier)| likeness(copy) == likeness(earlier)).count();
        self.originals.copy_within(source..source + length, start);
        start..start + length
    }

    /// It stands at a summary; or it took time when it first happened; or it starts the session over.
    fn is_a_rewrite(&self, run: Range<usize>, at_summary: bool) -> bool {
        let different = run.clone().map(|at| self.history.text_of(at).likeness).collect::<HashSet<_>>().len();
        let originals = &self.originals[run];
        let took_time = originals.windows(2).any(|pair| !is_quick(self.history, pair[0], pair[1]));
        at_summary && different >= 2 || took_time && different >= 3 || different >= 4 && originals[0] == 0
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
