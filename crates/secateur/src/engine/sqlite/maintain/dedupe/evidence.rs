//! Detecting restamped messages: copies that a compaction wrote with new timestamps.
//!
//! Equal text is not enough, since a message can really be sent twice. The evidence is a reused uid, a repeated
//! summary, or a repeated sequence of messages that was written in one burst.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::scan::History;
use crate::hermes::version::Key;

/// Messages at most this far apart belong to one burst: they were written faster than a real conversation goes.
const BURST_GAP_SECONDS: f64 = 0.25;
/// How far after a summary, or after the previous run behind it, a run may start. 2 allows one row in between, since a
/// compaction may shorten a tool result among the rows that it copies.
const MAX_STEP: usize = 2;

/// The messages that look restamped, oldest first. Each is identified by the hash of its role, timestamp and call id.
pub(super) fn suspects(history: &History) -> Vec<Key> {
    let mut seen = HashSet::default();
    let is_new = (0..history.rows.len()).map(|at| seen.insert(history.rows[at].event_key)).collect();
    let evidence = Evidence { history, is_new };
    let rows: BTreeSet<usize> =
        [evidence.by_uid(), evidence.by_summary(), evidence.by_burst()].into_iter().flatten().collect();
    rows.into_iter().map(|at| history.rows[at].event_key).collect()
}

struct Evidence<'a> {
    history: &'a History,
    /// Whether each row is the first with its role, timestamp and call id.
    is_new: Vec<bool>,
}

/// Two or more rows of one burst that repeat earlier rows in order.
struct Run {
    rows: Range<usize>,
    /// The position of the earliest known row that this run's first row repeats.
    original: usize,
    took_time_at_first: bool,
    /// If the run contains or follows a summary, how many distinct messages it needs to count as evidence.
    needed_at_summary: Option<usize>,
}

impl Evidence<'_> {
    fn likeness(&self, at: usize) -> Key {
        self.history.text_of(at).likeness
    }

    fn different(&self, rows: Range<usize>) -> usize {
        rows.map(|at| self.likeness(at)).collect::<HashSet<_>>().len()
    }

    /// How many consecutive new rows in `start..end` repeat the rows from `source` on.
    fn repeated(&self, source: usize, start: usize, end: usize) -> usize {
        let repeats =
            |&(copy, earlier): &(usize, usize)| self.is_new[copy] && self.likeness(copy) == self.likeness(earlier);
        (start..end).zip(source..start).take_while(repeats).count()
    }

    fn is_quick(&self, earlier: usize, later: usize) -> bool {
        let times = self.history.text_of(earlier).timestamp.zip(self.history.text_of(later).timestamp);
        times.is_some_and(|(earlier, later)| (0.0..=BURST_GAP_SECONDS).contains(&(later - earlier)))
    }

    /// Rows that repeat an earlier row's uid and text. A message that is really sent again would get a new uid.
    fn by_uid(&self) -> Vec<usize> {
        let mut seen = HashSet::default();
        let is_known =
            |&at: &usize| self.history.rows[at].uid.is_some_and(|uid| !seen.insert((uid, self.likeness(at))));
        (0..self.is_new.len()).filter(is_known).filter(|&at| self.is_new[at]).collect()
    }

    /// Rows that repeat a summary. Nobody sends a summary, so timing does not matter. A repeat counts if the rows after
    /// it repeat too (three distinct messages in all), or if the summary occurs at least three times.
    fn by_summary(&self) -> Vec<usize> {
        let mut places: HashMap<Key, Vec<usize>> = HashMap::default();
        for at in (0..self.is_new.len()).filter(|&at| self.is_new[at] && self.history.text_of(at).is_summary) {
            places.entry(self.likeness(at)).or_default().push(at);
        }
        let mut rows = Vec::new();
        for (places, pair) in places.values().flat_map(|places| places.windows(2).map(move |pair| (places, pair))) {
            let run = pair[1]..pair[1] + self.repeated(pair[0], pair[1], self.is_new.len());
            match self.different(run.clone()) {
                3.. => rows.extend(run),
                _ => rows.extend((places.len() >= 3).then_some(pair[1])),
            }
        }
        rows
    }

    /// Rows in a run that is next to a summary, whose originals were not written in a burst, or that has at least four
    /// distinct messages and occurs at least three times.
    fn by_burst(&self) -> Vec<usize> {
        let runs: Vec<_> = self.runs().into_iter().map(|run| (self.different(run.rows.clone()), run)).collect();
        let mut long_repeats: HashMap<usize, usize> = HashMap::default();
        runs.iter()
            .filter(|(different, _)| *different >= 4)
            .for_each(|(_, run)| *long_repeats.entry(run.original).or_default() += 1);
        let counts = |(different, run): &(usize, Run)| {
            run.needed_at_summary.is_some_and(|needed| *different >= needed)
                || run.took_time_at_first && *different >= 3
                || *different >= 4 && long_repeats[&run.original] >= 2
        };
        runs.into_iter().filter(counts).flat_map(|(_, run)| run.rows).collect()
    }

    fn runs(&self) -> Vec<Run> {
        let (count, is_summary) = (self.is_new.len(), |at: usize| self.history.text_of(at).is_summary);
        let continues_burst = |at: usize| self.is_new[at] && self.is_new[at - 1] && self.is_quick(at - 1, at);
        let (mut runs, mut originals) = (Vec::new(), Vec::from_iter(0..count));
        // For each pair of consecutive texts in the first `noted` rows, the position of its latest occurrence.
        let (mut latest_pairs, mut noted) = (HashMap::default(), 1);
        // `boundary` is the last row of a summary or of the runs that follow it, with the number of distinct messages
        // that the next run needs.
        let (mut at, mut burst_end, mut boundary) = (0, 0, None);
        while at + 1 < count {
            if at == burst_end {
                burst_end = (at + 1..count).find(|&at| !continues_burst(at)).unwrap_or(count);
                boundary = at.checked_sub(1).filter(|&before| is_summary(before)).map(|before| (before, 3));
            }
            latest_pairs.extend((noted..at).map(|at| ((self.likeness(at - 1), self.likeness(at)), at - 1)));
            noted = noted.max(at);
            let source = latest_pairs.get(&(self.likeness(at), self.likeness(at + 1))).copied().unwrap_or(at);
            let rows = at..at + self.repeated(source, at, burst_end).max(1);
            let behind = boundary.filter(|&(last, _)| at - last <= MAX_STEP).map(|(_, needed)| needed);
            let needed_at_summary =
                if rows.clone().any(is_summary) { Some(2) } else { behind.filter(|_| rows.len() > 1) };
            boundary = needed_at_summary.map(|needed| (rows.end - 1, needed)).or(boundary);
            if rows.len() > 1 {
                originals.copy_within(source..source + rows.len(), at);
                let took_time_at_first =
                    originals[rows.clone()].windows(2).any(|pair| !self.is_quick(pair[0], pair[1]));
                runs.push(Run { rows: rows.clone(), original: originals[at], took_time_at_first, needed_at_summary });
            }
            at = rows.end;
        }
        runs
    }
}
