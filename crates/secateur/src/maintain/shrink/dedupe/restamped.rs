//! Choosing, of the messages that were written again with fresh timestamps, those that can go without a trace.

use foldhash::{HashMap, HashSet};

use super::evidence::suspects;
use super::rule::displayed;
use super::scan::History;
use super::text::Key;
use crate::store::rows::RowState;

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
        Self { history, shown, earliest: HashMap::default() }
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
