//! A session's history for people: Hermes's display with each message once, and with the originals of its stubs.

use foldhash::HashMap;

use super::display::{Display, stands_before};
use crate::hermes::columns::HermesRelease;
use crate::hermes::standing::Standings;
use crate::hermes::version::{Key, Version};

/// One message of the history.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    /// The row that stands for it: the live one, or else the newest.
    pub(crate) latest: &'a Version,
    /// The row whose text is shown.
    pub(crate) shown: &'a Version,
}

/// The history of a session's rows, which must be in id order.
pub(crate) fn of(rows: &[Version], release: HermesRelease) -> Vec<Entry<'_>> {
    let standings = Standings::of(rows);
    // Hermes 0.22 goes on showing the archived copies of an undone turn.
    let is_left_out =
        |row: &Version| standings.is_twin(row) || release == HermesRelease::Current && standings.is_undone(row);
    let lines = Display::of(rows, false).lines(|row| (!is_left_out(row)).then(|| row.identity()));
    let mut entries = without_repeats(lines.iter().map(|line| line.chosen).filter(|row| !row.is_hidden), release);

    let mut originals: HashMap<Key, Vec<&Version>> = HashMap::default();
    for row in rows.iter().filter(|row| standings.is_twin(row) || standings.is_withdrawn_original(row)) {
        originals.entry(standings.message(row)).or_default().push(row);
    }
    // A stub of ours stays, as its handle leads to the original.
    for entry in entries.iter_mut().filter(|entry| !entry.shown.has_handle) {
        let own = originals.get(&standings.message(entry.latest)).into_iter().flatten().copied();
        // Unless it was replaced by a stub, the text in a twin of ours was edited away on purpose.
        let usable = own.filter(|row| !row.is_hidden && (!row.is_model_only || entry.shown.is_stub));
        entry.shown = usable.fold(entry.shown, fuller);
    }
    entries
}

/// Joins the lines of one message that Hermes tells apart by their timestamps. A stub joins the result that it
/// replaced, except where Hermes 0.22 means to show both: when they have the same timestamp.
fn without_repeats<'a>(lines: impl Iterator<Item = &'a Version>, release: HermesRelease) -> Vec<Entry<'a>> {
    let mut entries: Vec<Entry<'a>> = Vec::new();
    let mut places = HashMap::default();
    let mut result_places = HashMap::default();
    for row in lines {
        let place = row.uid.map_or(entries.len(), |uid| {
            let joins = |&body: &usize| release == HermesRelease::Current || entries[body].shown.moment != row.moment;
            let of_body = result_places.get(&uid).copied().filter(|_| row.is_stub).filter(joins);
            let place = *places.entry((uid, row.saying, row.is_summary)).or_insert(of_body.unwrap_or(entries.len()));
            if row.is_result {
                result_places.insert(uid, place);
            }
            place
        });
        match entries.get_mut(place) {
            None => entries.push(Entry { latest: row, shown: row }),
            Some(entry) => {
                entry.shown = fuller(entry.shown, row);
                if stands_before(row, entry.latest) {
                    entry.latest = row;
                }
            }
        }
    }
    entries
}

/// A body rather than a stub, then the longer text, then the first, whose timestamp is the true one.
fn fuller<'a>(first: &'a Version, other: &'a Version) -> &'a Version {
    let fullness = |row: &Version| (!row.is_stub, row.has_handle, row.size);
    if fullness(other) > fullness(first) { other } else { first }
}
