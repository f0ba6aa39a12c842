//! Estimating a search index's size after its segments are merged. Reading them is several times quicker than a real
//! merge, and writes nothing.

use rusqlite::Connection;

use super::scenarios::{PerScenario, Scenarios};
use crate::engine::sqlite::fts::{Posting, Terms, Wanted};
use crate::engine::sqlite::varint::varint_bytes;
use crate::error::Result;
use crate::progress::{Progress, step};

/// The bytes on disk for each byte of terms and postings, as measured on merged indexes.
const PAGE_OVERHEAD: f64 = 1.0165;

/// The size of the index's `_data` table after a merge, in each scenario.
pub(super) fn merged_bytes(
    conn: &Connection,
    index: &str,
    scenarios: &Scenarios,
    progress: &dyn Progress,
) -> Result<PerScenario<u64>> {
    let (mut terms, mut totals, mut previous) = (Terms::of(conn, index)?, PerScenario::default(), Vec::new());
    while terms.advance(|_| Wanted::Size)? {
        let shared = terms.term.iter().zip(&previous).take_while(|(one, other)| one == other).count();
        add_term(&mut totals, (terms.term.len() - shared) as u64, &terms.postings, scenarios);
        previous.clone_from(&terms.term);
        step(progress, 0)?;
    }
    Ok(totals.map(|bytes| (bytes as f64 * PAGE_OVERHEAD) as u64))
}

fn add_term(totals: &mut PerScenario<u64>, suffix_bytes: u64, postings: &[Posting], scenarios: &Scenarios) {
    let (mut lists, mut last_rows) = (PerScenario::<u64>::default(), PerScenario::<i64>::default());
    for &Posting { row, size, .. } in postings {
        let (removed_in, bytes) = (scenarios.of(row), varint_bytes(2 * u64::from(size)) + u64::from(size));
        for scenario in (0..lists.len()).filter(|&scenario| removed_in.stays_in(scenario)) {
            lists[scenario] += varint_bytes(row.abs_diff(last_rows[scenario])) + bytes;
            last_rows[scenario] = row;
        }
    }
    for (total, list) in totals.iter_mut().zip(lists).filter(|(_, list)| *list > 0) {
        // Two length bytes (shared prefix and suffix), the suffix, the postings, and the term's offset in the footer.
        *total += 2 + suffix_bytes + list + varint_bytes(list + suffix_bytes).min(2);
    }
}
