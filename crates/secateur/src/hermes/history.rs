//! A session's history as we show it: Hermes's display without duplicates, and with the originals of Hermes's stubs.

use foldhash::HashMap;

use super::display::{Display, is_preferred_to};
use crate::hermes::columns::HermesRelease;
use crate::hermes::standing::Standings;
use crate::hermes::version::{Key, Version};

/// One message of the history.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    /// The message's current row: the live one, or else the newest.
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
    // Hermes shows equal messages with equal times as one. If their writer chose those times, they are not copies.
    let message = |row: &Version| row.identity() ^ row.uid.filter(|_| row.has_given_time).unwrap_or(0);
    let lines = Display::of(rows, false).lines(|row| (!is_left_out(row)).then(|| message(row)));
    let mut entries = without_repeats(lines.iter().map(|line| line.chosen).filter(|row| !row.is_hidden), release);

    let mut originals: HashMap<Key, Vec<&Version>> = HashMap::default();
    for row in rows.iter().filter(|row| standings.is_twin(row) || standings.is_withdrawn_original(row)) {
        originals.entry(standings.message(row)).or_default().push(row);
    }
    // Our own stubs stay in the history, because the reader can recall the original by its handle.
    for entry in entries.iter_mut().filter(|entry| !entry.shown.has_handle) {
        let own = originals.get(&standings.message(entry.latest)).into_iter().flatten().copied();
        // Use one of our twins only in place of a stub. Otherwise it holds text that was edited out on purpose.
        let usable = own.filter(|row| !row.is_hidden && (!row.is_model_only || entry.shown.is_stub));
        entry.shown = usable.fold(entry.shown, fuller);
    }
    entries
}

/// Merges the rows of one message that Hermes displays separately because their timestamps differ.
///
/// A stub is also merged with the result that it replaced. The exception is a stub of Hermes's with the result's own
/// timestamp in a store older than 0.23, where Hermes shows both on purpose.
fn without_repeats<'a>(lines: impl Iterator<Item = &'a Version>, release: HermesRelease) -> Vec<Entry<'a>> {
    let mut entries: Vec<Entry<'a>> = Vec::new();
    let mut places = HashMap::default();
    let mut result_places = HashMap::default();
    for row in lines {
        // Hermes 0.19 has no uids, but its copies keep their times.
        let place = row.uid.or(row.is_result.then_some(row.event_key)).map_or(entries.len(), |uid| {
            let joins = |&body: &usize| {
                release == HermesRelease::Current || row.has_handle || entries[body].shown.event_key != row.event_key
            };
            let earlier = result_places.get(&uid).copied();
            // A restore gives the body back to the live copy of a stub, and not to an archived one before it.
            let of_own_stub = earlier.filter(|&at: &usize| row.is_result && entries[at].shown.has_handle);
            let of_body = earlier.filter(|_| row.is_stub).filter(joins).or(of_own_stub);
            let place = *places.entry((uid, row.text_key, row.is_summary)).or_insert(of_body.unwrap_or(entries.len()));
            if row.is_result {
                result_places.insert(uid, place);
            }
            place
        });
        match entries.get_mut(place) {
            None => entries.push(Entry { latest: row, shown: row }),
            Some(entry) => {
                entry.shown = fuller(entry.shown, row);
                if is_preferred_to(row, entry.latest) {
                    entry.latest = row;
                }
            }
        }
    }
    entries
}

/// Picks the row to show. It prefers a full body to a stub, then a stub with a handle, then the longer text. A tie goes
/// to `first`, which has the original timestamp.
fn fuller<'a>(first: &'a Version, other: &'a Version) -> &'a Version {
    let fullness = |row: &Version| (!row.is_stub, row.has_handle, row.size);
    if fullness(other) > fullness(first) { other } else { first }
}
