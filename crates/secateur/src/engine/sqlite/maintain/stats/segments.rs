//! Estimating a search index's size after its segments are merged, by parsing FTS5's documented format.
//!
//! FTS5 records a deletion as a marker in a newer segment, so all segments must be read to know what remains. Reading
//! them is several times quicker than a real merge, and writes nothing.

use std::collections::VecDeque;

use rusqlite::{Connection, OptionalExtension};

use super::packing::varint_bytes;
use super::scenarios::{PerScenario, Scenarios};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::progress::{Progress, step};

const STRUCTURE_ROW: i64 = 10;
const SEGMENT_SHIFT: u32 = 37;
const LEAF_HEADER: usize = 4;
/// The bytes on disk for each byte of terms and postings, as measured on merged indexes.
const PAGE_OVERHEAD: f64 = 1.0165;

/// The id of a row that contains a term, and the size in bytes of its position list. Size 0 marks a deletion.
type Posting = (i64, u64);

/// The size of the index's `_data` table after a merge, in each scenario.
pub(super) fn merged_bytes(
    conn: &Connection,
    index: &str,
    scenarios: &Scenarios,
    progress: &dyn Progress,
) -> Result<PerScenario<u64>> {
    let blocks = Blocks { conn, sql: format!("SELECT block FROM {index}_data WHERE id = ?1") };
    let mut segments = Vec::new();
    for (first, last) in leaf_ranges(&blocks.read(STRUCTURE_ROW)?)? {
        let mut segment = Segment { next_leaf: first, last_leaf: last, ..Segment::default() };
        if segment.advance(&blocks, &mut Vec::new())? {
            segments.push(segment);
        }
    }
    let (mut totals, mut postings, mut previous) = (PerScenario::default(), Vec::new(), Vec::new());
    while let Some(term) = segments.iter().map(|segment| &segment.term).min().cloned() {
        let mut at = 0;
        while let Some(segment) = segments.get_mut(at) {
            match segment.term != term || segment.advance(&blocks, &mut postings)? {
                true => at += 1,
                false => drop(segments.remove(at)),
            }
        }
        // Segments are read newest first and the sort is stable, so this keeps each row's newest posting.
        postings.sort_by_key(|(row, _)| *row);
        postings.dedup_by_key(|(row, _)| *row);
        let shared = term.iter().zip(&previous).take_while(|(one, other)| one == other).count();
        add_term(&mut totals, (term.len() - shared) as u64, &postings, scenarios);
        postings.clear();
        previous = term;
        step(progress, 0)?;
    }
    Ok(totals.map(|bytes| (bytes as f64 * PAGE_OVERHEAD) as u64))
}

fn add_term(totals: &mut PerScenario<u64>, suffix_bytes: u64, postings: &[Posting], scenarios: &Scenarios) {
    let (mut lists, mut last_rows) = (PerScenario::<u64>::default(), PerScenario::<i64>::default());
    for &(row, positions) in postings.iter().filter(|(_, positions)| *positions > 0) {
        let (removed_in, bytes) = (scenarios.of(row), varint_bytes(2 * positions) + positions);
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

/// The first and last leaf of each segment, the newest segment first.
fn leaf_ranges(structure: &[u8]) -> Result<Vec<(i64, i64)>> {
    let (mut at, mut ranges) = (4, Vec::new());
    let mut next = || varint(structure, &mut at).map(u64::cast_signed);
    let (levels, _segments, _writes) = (next()?, next()?, next()?);
    for _ in 0..levels {
        let (_merging, count, level_start) = (next()?, next()?, ranges.len());
        for _ in 0..count {
            let segment = next()? << SEGMENT_SHIFT;
            ranges.push((segment | next()?, segment | next()?));
        }
        ranges[level_start..].reverse();
    }
    Ok(ranges)
}

struct Blocks<'a> {
    conn: &'a Connection,
    sql: String,
}

impl Blocks<'_> {
    fn read(&self, id: i64) -> Result<Vec<u8>> {
        match self.conn.prepare_cached(&self.sql)?.query_row([id], |row| row.get(0)).optional()? {
            Some(Cell::Blob(block)) => Ok(block),
            _ => Err(malformed()),
        }
    }
}

/// A cursor over one segment, positioned after a term and before that term's postings.
#[derive(Default)]
struct Segment {
    term: Vec<u8>,
    leaf: Vec<u8>,
    at: usize,
    /// Where the leaf's footer begins.
    end: usize,
    /// Where the leaf's remaining terms begin.
    terms: VecDeque<usize>,
    /// Whether the next term is the first of its leaf, which is stored without prefix compression.
    is_first_term: bool,
    next_leaf: i64,
    last_leaf: i64,
}

impl Segment {
    /// Collects the current term's postings and moves to the next term. False if there is none.
    fn advance(&mut self, blocks: &Blocks<'_>, postings: &mut Vec<Posting>) -> Result<bool> {
        loop {
            // Row ids are delta-encoded, restarting at each term and each leaf.
            let (end, mut row) = (self.terms.front().copied().unwrap_or(self.end), 0i64);
            while self.at < end {
                row = row.wrapping_add(varint(&self.leaf, &mut self.at)?.cast_signed());
                let positions = (varint(&self.leaf, &mut self.at)? >> 1).min(u32::MAX.into());
                self.at += positions as usize;
                postings.push((row, positions));
            }
            if let Some(start) = self.terms.pop_front() {
                return self.read_term(start).map(|()| true);
            }
            if self.next_leaf > self.last_leaf {
                return Ok(false);
            }
            self.turn_to(blocks.read(self.next_leaf)?)?;
        }
    }

    fn read_term(&mut self, start: usize) -> Result<()> {
        self.at = start;
        let shared = if std::mem::take(&mut self.is_first_term) { 0 } else { varint(&self.leaf, &mut self.at)? };
        let length = varint(&self.leaf, &mut self.at)? as usize;
        self.term.truncate(shared as usize);
        self.term.extend(self.leaf[self.at..].get(..length).ok_or_else(malformed)?);
        self.at += length;
        Ok(())
    }

    /// Moves to the next leaf. It may begin with the rest of the previous leaf's position list, so the offset of its
    /// first row id is taken from the header (0 if there is none).
    fn turn_to(&mut self, leaf: Vec<u8>) -> Result<()> {
        let &[a, b, c, d] = leaf.first_chunk::<LEAF_HEADER>().ok_or_else(malformed)?;
        let [first_row, end] = [[a, b], [c, d]].map(|bytes| usize::from(u16::from_be_bytes(bytes)));
        let (mut at, mut start) = (end, 0usize);
        while at < leaf.len() {
            start = start.saturating_add(varint(&leaf, &mut at)? as usize);
            self.terms.push_back(start);
        }
        (self.at, self.end, self.leaf) = (if first_row == 0 { usize::MAX } else { first_row }, end, leaf);
        (self.is_first_term, self.next_leaf) = (true, self.next_leaf.checked_add(1).ok_or_else(malformed)?);
        Ok(())
    }
}

fn varint(bytes: &[u8], at: &mut usize) -> Result<u64> {
    let mut number = 0;
    for length in 1..=9 {
        let byte = u64::from(*bytes.get(*at).ok_or_else(malformed)?);
        *at += 1;
        number = if length == 9 { number << 8 | byte } else { number << 7 | byte & 0x7f };
        if byte < 0x80 {
            break;
        }
    }
    Ok(number)
}

fn malformed() -> Error {
    Error::classified(ErrorKind::Damaged, "a search index is malformed".into())
}
