//! Choosing which restamped messages (copies that a compaction wrote with new timestamps) are safe to remove.

use foldhash::{HashMap, HashSet};

use super::evidence::suspects;
use super::scan::History;
use crate::hermes::display::Display;
use crate::hermes::row::RowState;
use crate::hermes::version::Key;

/// The restamped messages that can be removed, each as the positions of all its rows.
pub(super) fn find(history: &History) -> Vec<Vec<usize>> {
    let suspects = suspects(history);
    let mut rows_of: HashMap<Key, Vec<usize>> = suspects.iter().map(|&message| (message, Vec::new())).collect();
    let mut elsewhere = Elsewhere::new(history);
    for at in 0..history.rows.len() {
        match rows_of.get_mut(&history.rows[at].event_key) {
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

/// An index of the rows that stay, used to tell whether they can stand in for a restamped row.
struct Elsewhere<'a> {
    history: &'a History,
    /// The positions of the rows that are displayed now, and of those that would be displayed after a rewind.
    shown: [HashSet<usize>; 2],
    /// The uids that occur with more than one timestamp. A row with such a uid needs a stand-in with the same uid.
    carried_uids: HashSet<Key>,
    /// The position of the earliest row for each [`Use`]. Each row is entered under its own uid and under `None`.
    earliest: HashMap<Use, usize>,
}

/// A wording, a uid (`None` for any), and a way in which a row is used: 0 stored, 1 searchable, 2 displayed now, 3
/// displayed after a rewind.
type Use = (usize, Option<Key>, usize);

impl<'a> Elsewhere<'a> {
    fn new(history: &'a History) -> Self {
        let shown = [false, true].map(|is_rewound| {
            let display = Display::of(history.rows.iter().map(|row| &row.version), is_rewound);
            display.lines(|row| Some(row.identity())).iter().map(|line| history.position(line.chosen)).collect()
        });
        let mut first_moments = HashMap::default();
        let uids = history.rows.iter().filter_map(|row| Some((row.uid?, row.event_key)));
        let carried = uids.filter(|&(uid, moment)| *first_moments.entry(uid).or_insert(moment) != moment);
        Self { history, shown, carried_uids: carried.map(|(uid, _)| uid).collect(), earliest: HashMap::default() }
    }

    /// The ways in which the row at `at` is used.
    fn uses(&self, at: usize, uid: Option<Key>) -> impl Iterator<Item = Use> + use<> {
        let ways = [true, self.history.rows[at].is_visible(), self.shown[0].contains(&at), self.shown[1].contains(&at)];
        let wording = self.history.text_of(at).wording;
        (0..ways.len()).filter(move |&way| ways[way]).map(move |way| (wording, uid, way))
    }

    fn add(&mut self, at: usize) {
        for usage in self.uses(at, None).chain(self.uses(at, self.history.rows[at].uid)) {
            self.earliest.entry(usage).and_modify(|earliest| *earliest = at.min(*earliest)).or_insert(at);
        }
    }

    /// Whether rows that stay have this row's wording for each of its uses. One of them must come earlier, or removing
    /// this row would move the message.
    fn covers(&self, at: usize) -> bool {
        let uid = self.history.rows[at].uid.filter(|uid| self.carried_uids.contains(uid));
        let first_said = self.earliest.get(&(self.history.text_of(at).wording, uid, 0));
        first_said.is_some_and(|&first| first < at)
            && self.uses(at, uid).all(|usage| self.earliest.contains_key(&usage))
    }
}
