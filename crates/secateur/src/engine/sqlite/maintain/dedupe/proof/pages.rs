//! A model of the history that Hermes displays, which the proof uses instead of the planner's model.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::reading::{Digest, Row, When};

/// What is shown, top to bottom: each message's wording and time.
pub(super) type Page = Vec<(Digest, When)>;
/// Whether to treat a row as visible, that is, not withdrawn. A caller simulates a rewind by excluding live rows.
pub(super) type Counts = fn(&Row) -> bool;

pub(super) fn of_0_22(rows: &[&Row], counts: Counts, paged: bool) -> Page {
    let mut first_ids = HashMap::default();
    let placed = rows.iter().filter(|row| counts(row) && row.said.is_for_people).map(|&row| {
        let first_id = *first_ids.entry((row.said.identity, row.when)).or_insert(row.id);
        (row.page_slot.filter(|_| paged).unwrap_or(first_id), row)
    });
    one_for_each_place(placed).map(|row| (row.said.digest, row.when)).collect()
}

/// What current Hermes shows on resume.
pub(super) fn of_current(rows: &[&Row], counts: Counts) -> Page {
    let candidates = || rows.iter().copied().filter(|row| counts(row) && row.said.is_for_people);
    let result_key = |row: &Row| Some(((row.uid.filter(|_| row.said.is_result)?, row.when), (row.slot?, row.id)));
    let mut originals = HashMap::default();
    for (message, place) in candidates().filter(|row| !row.live).filter_map(result_key) {
        originals.entry(message).and_modify(|lowest| *lowest = place.min(*lowest)).or_insert(place);
    }
    let is_later_copy = |row: &Row| {
        result_key(row).is_some_and(|(message, (slot, id))| {
            originals.get(&message).is_some_and(|&(first_slot, first_id)| {
                first_slot < slot || first_slot == slot && first_id < slot && first_id < id
            })
        })
    };

    let mut first_ids = HashMap::default();
    let mut places_of_uids = HashMap::default();
    let placed = candidates().filter(|row| !is_later_copy(row)).map(|row| {
        let joined = row.uid.filter(|_| row.said.is_summary).and_then(|uid| places_of_uids.get(&uid).copied());
        let place = joined.unwrap_or_else(|| *first_ids.entry((row.said.identity, row.when)).or_insert(row.id));
        if let Some(uid) = row.uid.filter(|_| !row.said.is_summary) {
            places_of_uids.entry(uid).or_insert(place);
        }
        (place, row)
    });

    let names = |row: &Row| -> Vec<_> {
        let uids = row.uid.iter().chain(&row.said.absorbed).map(|&uid| (uid, None));
        uids.chain([(row.said.identity, Some(row.when))]).collect()
    };
    let mut last_counts = HashMap::default();
    for row in rows {
        last_counts.extend(names(row).into_iter().map(|name| (name, counts(row))));
    }
    let shown = one_for_each_place(placed).filter(|row| names(row).iter().all(|name| last_counts[name]));
    shown.map(|row| (row.said.digest, row.when)).collect()
}

/// Picks the row that is shown at each display position: the last live row, or else the last row.
fn one_for_each_place<'a>(placed: impl Iterator<Item = (i64, &'a Row)>) -> impl Iterator<Item = &'a Row> {
    let mut lines = BTreeMap::new();
    for (place, row) in placed {
        let line = lines.entry(place).or_insert(row);
        if row.live || !line.live {
            *line = row;
        }
    }
    lines.into_values()
}
