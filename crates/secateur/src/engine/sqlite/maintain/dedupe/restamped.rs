//! Choosing, of the messages that were written again with fresh timestamps, those that can go without a trace.

use foldhash::{HashMap, HashSet};

use super::evidence::suspects;
use super::scan::History;
use crate::hermes::display::Display;
use crate::hermes::row::RowState;
use crate::hermes::version::Key;

/// The positions of the rows of each restamped message that can go whole.
pub(super) fn find(history: &History) -> Vec<Vec<usize>> {
    let suspects = suspects(history);
    let mut rows_of: HashMap<Key, Vec<usize>> = suspects.iter().map(|&message| (message, Vec::new())).collect();
    let mut elsewhere = Elsewhere::new(history);
    for at in 0..history.rows.len() {
        match rows_of.get_mut(&history.rows[at].moment) {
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
    /// The uids that have been kept across a change of timestamp. Only a row of the same uid can stand in for theirs.
    carried_uids: HashSet<Key>,
    /// The earliest row with each wording in each of those ways: under any uid, and under its own.
    earliest: HashMap<Use, usize>,
}

/// A wording, a uid or `None` for any, and one of the ways in which a row can matter.
type Use = (usize, Option<Key>, usize);

impl<'a> Elsewhere<'a> {
    fn new(history: &'a History) -> Self {
        let shown = [false, true].map(|is_rewound| {
            let display = Display::of(history.rows.iter().map(|row| &row.version), is_rewound);
            display.lines(|row| Some(row.identity())).iter().map(|line| history.position(line.chosen)).collect()
        });
        let mut first_moments = HashMap::default();
        let uids = history.rows.iter().filter_map(|row| Some((row.uid?, row.moment)));
        let carried = uids.filter(|&(uid, moment)| *first_moments.entry(uid).or_insert(moment) != moment);
        Self { history, shown, carried_uids: carried.map(|(uid, _)| uid).collect(), earliest: HashMap::default() }
    }

    /// A row is stored, and may be searchable, displayed now and displayed after a rewind.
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

    /// The wording must also have been said before this row, or its removal would move the message.
    fn covers(&self, at: usize) -> bool {
        let uid = self.history.rows[at].uid.filter(|uid| self.carried_uids.contains(uid));
        let first_said = self.earliest.get(&(self.history.text_of(at).wording, uid, 0));
        first_said.is_some_and(|&first| first < at)
            && self.uses(at, uid).all(|usage| self.earliest.contains_key(&usage))
    }
}
