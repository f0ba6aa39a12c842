//! Finding a transcript that was appended again, with its old timestamps, as live rows.

use std::collections::{HashMap, HashSet};

use super::scan::History;
use super::text::Role;
use crate::store::rows::RowState;

/// Each live copy, with the live row that it repeats. Both are positions.
pub(super) fn find(history: &History) -> Vec<(usize, usize)> {
    let live: Vec<usize> = (0..history.rows.len()).filter(|&at| history.rows[at].state == RowState::Live).collect();
    let mut first_rows = HashMap::new();
    let mut first_of = |at: usize| {
        let text = history.text_of(at);
        text.timestamp.map_or(at, |time| *first_rows.entry((text.likeness, time.to_bits())).or_insert(at))
    };
    let rows: Vec<(usize, usize)> = live.iter().map(|&at| (at, first_of(at))).collect();

    // A message that repeats alone may have been sent twice under a coarse clock. Two in a row are a transcript.
    let is_run = |pair: &&[(usize, usize)]| pair.iter().all(|(at, first)| at != first) && pair[0].1 < pair[1].1;
    let reappended: HashSet<usize> = rows.windows(2).filter(is_run).flatten().map(|&(_, first)| first).collect();

    let (mut copies, mut last_kept) = (Vec::new(), None);
    for turn in rows.chunk_by(|_, &(at, _)| history.text_of(at).role == Role::Tool) {
        let repeated = turn.iter().take_while(|(at, first)| at != first && reappended.contains(first)).count();
        let (repeats, fresh) = turn.split_at(repeated);
        // A call goes only with its results, unless those would then follow the first copy of the call.
        if fresh.is_empty() || repeats.last().map(|&(_, first)| first) == last_kept {
            copies.extend(repeats);
        }
        last_kept = fresh.last().map(|&(at, _)| at).or(last_kept);
    }
    copies
}
