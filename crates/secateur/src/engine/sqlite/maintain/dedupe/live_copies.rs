//! Finding live copies: live rows that repeat earlier ones, timestamps included, as a transcript was appended twice.

use foldhash::{HashMap, HashSet};

use super::scan::History;
use super::text::Role;
use crate::hermes::row::RowState;

/// The positions of a live row and of the first live row with the same text and timestamp, which may be itself.
type Pair = (usize, usize);

/// Each live copy, with the live row that it repeats.
pub(super) fn find(history: &History) -> Vec<Pair> {
    let mut first_rows = HashMap::default();
    let with_first = |at: usize| {
        let text = history.text_of(at);
        (at, text.timestamp.map_or(at, |time| *first_rows.entry((text.likeness, time.to_bits())).or_insert(at)))
    };
    let live = (0..history.rows.len()).filter(|&at| history.rows[at].state == RowState::Live);
    let rows: Vec<Pair> = live.map(with_first).collect();
    let removable = removable(history, &rows);

    let (mut copies, mut last_kept) = (Vec::new(), None);
    for turn in rows.chunk_by(|_, &(at, _)| history.text_of(at).role == Role::Tool) {
        let (repeats, fresh) = turn.split_at(turn.iter().take_while(|(at, _)| removable.contains(at)).count());
        // Remove a copied call only together with all its results, unless the remaining results would then directly
        // follow the original call or its results.
        if fresh.is_empty() || repeats.last().map(|&(_, first)| first) == last_kept {
            copies.extend(repeats);
        }
        last_kept = fresh.last().map(|&(at, _)| at).or(last_kept);
    }
    copies
}

fn removable(history: &History, rows: &[Pair]) -> HashSet<usize> {
    let is_copy = |(at, first): Pair| at != first;
    let repeated: HashSet<usize> = rows.iter().filter(|&&row| is_copy(row)).map(|&(_, first)| first).collect();
    let originals: Vec<usize> = rows.iter().filter(|&&row| !is_copy(row)).map(|&(at, _)| at).collect();
    let neighbour = |first: usize, step: isize| {
        originals.get(originals.binary_search(&first).ok()?.checked_add_signed(step)?).copied()
    };
    // A lone repeat may be a message that really was sent twice within one clock tick. Two neighbouring messages that
    // both repeat indicate a copied transcript.
    let is_of_a_transcript =
        |first: usize| [-1, 1].iter().filter_map(|&step| neighbour(first, step)).any(|next| repeated.contains(&next));
    // An edited copy no longer matches, so it stays. Keep the copies next to it too, or it would lose its context.
    let is_changed = |other: Option<&Pair>, expected: Option<usize>| {
        other.zip(expected).is_some_and(|(&other, expected)| {
            !is_copy(other) && other.0 > expected && history.rows[other.0].event_key == history.rows[expected].event_key
        })
    };

    let (mut removable, mut start) = (HashSet::default(), 0);
    for run in rows.chunk_by(|&one, &other| is_copy(one) == is_copy(other)) {
        let (before, after) = (rows[..start].last(), rows.get(start + run.len()));
        let borders_a_change =
            is_changed(before, neighbour(run[0].1, -1)) || is_changed(after, neighbour(run[run.len() - 1].1, 1));
        if is_copy(run[0]) && !borders_a_change {
            removable.extend(run.iter().filter(|&&(_, first)| is_of_a_transcript(first)).map(|&(at, _)| at));
        }
        start += run.len();
    }
    removable
}
