//! Choosing how far to cut the results that a compaction keeps.

use crate::prune::{self, Edit, SMALLEST_CUT, Transcript};

/// The largest cap under which these sizes add up to at most `room`.
pub(super) fn cap_for(sizes: &[u64], room: u64) -> u64 {
    let mut sorted = sizes.to_vec();
    sorted.sort_unstable();
    let mut room = room;
    for (at, &size) in sorted.iter().enumerate() {
        let share = room / (sorted.len() - at) as u64;
        if size > share {
            return share;
        }
        room -= size;
    }
    u64::MAX
}

pub(super) struct Cutter<'a> {
    pub(super) transcript: &'a Transcript,
    /// The todo list, which is never cut.
    pub(super) spared: Option<usize>,
}

impl Cutter<'_> {
    pub(super) fn size(&self, at: usize) -> u64 {
        self.transcript.tokens_in(at..at + 1)
    }

    pub(super) fn can_cut(&self, at: usize) -> bool {
        let row = &self.transcript.rows()[at];
        row.is_tool_result() && !row.content().is_null() && Some(at) != self.spared
    }

    /// The size of a row when it is cut as far as it can be.
    pub(super) fn least(&self, at: usize) -> u64 {
        if self.can_cut(at) { self.size(at).min(SMALLEST_CUT) } else { self.size(at) }
    }

    /// Cuts the largest of these results to one size, so that the results save `excess` tokens if they can.
    pub(super) fn cuts(&self, results: &[usize], excess: u64) -> Vec<Edit> {
        let sizes = Vec::from_iter(results.iter().map(|&at| self.size(at)));
        let cap = cap_for(&sizes, sizes.iter().sum::<u64>().saturating_sub(excess)).max(SMALLEST_CUT);
        results.iter().filter(|&&at| self.size(at) > cap).map(|&at| prune::cut(self.transcript, at, cap)).collect()
    }
}
