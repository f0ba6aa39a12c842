//! Reading an index term by term. FTS5 records a deletion as a marker in a newer segment, so all are read together.

use std::collections::VecDeque;

use rusqlite::{Connection, OptionalExtension};

use super::{LEAF_HEADER, SEGMENT_SHIFT, STRUCTURE_ROW, malformed};
use crate::engine::sqlite::varint::varint;
use crate::error::Result;
use crate::hermes::cell::Cell;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Posting {
    pub(crate) row: i64,
    /// The size in bytes of its list of positions. In a segment, 0 marks a deletion.
    pub(crate) size: u32,
    /// Where that list begins in [`Terms::positions`].
    pub(super) start: u32,
}

/// How much of a row's postings is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    Nothing,
    Size,
    Positions,
}

/// A cursor over the terms of a whole index.
pub(crate) struct Terms<'a> {
    blocks: Blocks<'a>,
    /// The oldest first.
    segments: Vec<Segment>,
    pub(crate) term: Vec<u8>,
    /// In row order, without deleted rows.
    pub(crate) postings: Vec<Posting>,
    pub(super) positions: Vec<u8>,
}

impl<'a> Terms<'a> {
    /// The cursor starts before the first term. `index` may be qualified by a database's name.
    pub(crate) fn of(conn: &'a Connection, index: &str) -> Result<Self> {
        let blocks = Blocks { conn, sql: format!("SELECT block FROM {index}_data WHERE id = ?1") };
        let ranges = leaf_ranges(&blocks.read(STRUCTURE_ROW)?)?;
        let segment = |(next_leaf, last_leaf)| Segment { next_leaf, last_leaf, ..Segment::default() };
        let segments = ranges.into_iter().map(segment).collect();
        Ok(Self { blocks, segments, term: Vec::new(), postings: Vec::new(), positions: Vec::new() })
    }

    /// Moves to the next term that has a posting to read. False if there is none.
    pub(crate) fn advance(&mut self, wanted_of: impl Fn(i64) -> Wanted) -> Result<bool> {
        self.postings.clear();
        while self.postings.is_empty() {
            let Some(term) = self.segments.iter().map(|segment| &segment.term).min() else { return Ok(false) };
            self.term.clone_from(term);
            self.positions.clear();
            let mut at = 0;
            while let Some(segment) = self.segments.get_mut(at) {
                let found = (&mut self.postings, &mut self.positions);
                match segment.term != self.term || segment.advance(&self.blocks, &wanted_of, found)? {
                    true => at += 1,
                    false => drop(self.segments.remove(at)),
                }
            }
            // The sort is stable, so the last posting of a row is its newest.
            self.postings.sort_by_key(|posting| posting.row);
            self.postings.dedup_by(|newer, older| {
                if newer.row == older.row {
                    *older = *newer;
                }
                newer.row == older.row
            });
            self.postings.retain(|posting| posting.size > 0);
        }
        Ok(true)
    }
}

/// The ids of the first and last leaf of each segment, the oldest segment first.
fn leaf_ranges(structure: &[u8]) -> Result<Vec<(i64, i64)>> {
    let (mut at, mut ranges) = (4, Vec::new());
    let mut next = || number(structure, &mut at).map(u64::cast_signed);
    let (levels, _segments, _writes) = (next()?, next()?, next()?);
    for _ in 0..levels {
        let (_merging, count, level_start) = (next()?, next()?, ranges.len());
        for _ in 0..count {
            let (segment, first, last) = (next()? << SEGMENT_SHIFT, next()?, next()?);
            // A merge that is under way leaves a segment without leaves once it has taken all its terms.
            if first > 0 {
                ranges.push((segment | first, segment | last));
            }
        }
        // The newest level comes first, but within a level the oldest segment does.
        ranges[level_start..].reverse();
    }
    ranges.reverse();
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

/// A cursor over one segment, positioned after a term and before that term's postings. It starts at the empty term.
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
    fn advance(
        &mut self,
        blocks: &Blocks<'_>,
        wanted_of: impl Fn(i64) -> Wanted,
        (postings, positions): (&mut Vec<Posting>, &mut Vec<u8>),
    ) -> Result<bool> {
        // How many bytes of a list of positions are still to be copied. A list may go on in the next leaves.
        let mut unread = 0;
        loop {
            // Row ids are delta-encoded, restarting at each term and each leaf.
            let (end, mut row) = (self.terms.front().copied().unwrap_or(self.end), 0i64);
            if unread > 0 {
                self.copy_positions(LEAF_HEADER, &mut unread, positions)?;
            }
            while self.at < end {
                row = row.wrapping_add(number(&self.leaf, &mut self.at)?.cast_signed());
                let size = u32::try_from(number(&self.leaf, &mut self.at)? >> 1).map_err(|_| malformed())?;
                let wanted = wanted_of(row);
                if wanted != Wanted::Nothing {
                    postings.push(Posting { row, size, start: positions.len().try_into().map_err(|_| malformed())? });
                }
                if wanted == Wanted::Positions {
                    unread = size as usize;
                    self.copy_positions(self.at, &mut unread, positions)?;
                }
                self.at += size as usize;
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

    fn copy_positions(&self, start: usize, unread: &mut usize, out: &mut Vec<u8>) -> Result<()> {
        let here = self.leaf.get(start..self.end.min(start + *unread)).ok_or_else(malformed)?;
        out.extend_from_slice(here);
        *unread -= here.len();
        Ok(())
    }

    fn read_term(&mut self, start: usize) -> Result<()> {
        self.at = start;
        let shared = if std::mem::take(&mut self.is_first_term) { 0 } else { number(&self.leaf, &mut self.at)? };
        let length = number(&self.leaf, &mut self.at)? as usize;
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
            start = start.saturating_add(number(&leaf, &mut at)? as usize);
            self.terms.push_back(start);
        }
        (self.at, self.end, self.leaf) = (if first_row == 0 { usize::MAX } else { first_row }, end, leaf);
        (self.is_first_term, self.next_leaf) = (true, self.next_leaf.checked_add(1).ok_or_else(malformed)?);
        Ok(())
    }
}

/// Reads the number at `at`, and moves past it.
#[inline]
pub(super) fn number(bytes: &[u8], at: &mut usize) -> Result<u64> {
    let (number, length) = bytes.get(*at..).and_then(varint).ok_or_else(malformed)?;
    *at += length;
    Ok(number)
}
