//! Writing an index that has one segment.

use rusqlite::{Connection, Statement};

use super::{LEAF_HEADER, SEGMENT_SHIFT, STRUCTURE_ROW, TOTALS_ROW, malformed};
use crate::engine::sqlite::varint::push_varint;
use crate::error::Result;

const SEGMENT: i64 = 1;
/// FTS5's default size for a leaf, with which one fills a page of the file.
const LEAF_BYTES: usize = 4050;
/// The room that a row id and the size of its positions may need. Both must be on one leaf.
const POSTING_HEAD_BYTES: usize = 14;
/// A term whose postings fill this many further leaves gets a *skip list*: the first row id of each of those leaves.
/// FTS5 calls it a doclist index, and splits a very long one into a tree, which it does not require.
const SKIP_LIST_LEAVES: i64 = 4;
/// Added to the id of the term's leaf, it gives the id of its skip list.
const SKIP_LIST_BIT: i64 = 1 << 36;

pub(super) struct SegmentWriter<'a> {
    add_block: Statement<'a>,
    add_key: Statement<'a>,
    /// The number of the leaf that is being filled, from 1.
    number: i64,
    leaf: Vec<u8>,
    footer: Vec<u8>,
    last_term_at: usize,
    term: Vec<u8>,
    /// What the next row id is stored relative to. `None` at the start of a term's postings and of a leaf.
    last_row: Option<i64>,
    /// The latest leaf on which a term begins, and the key by which FTS5 finds that leaf.
    keyed_leaf: i64,
    key: Vec<u8>,
    /// The number and first row id of each leaf that the current term's postings have run on to.
    skips: Vec<(i64, i64)>,
}

impl<'a> SegmentWriter<'a> {
    /// Replaces whatever the index had.
    pub(super) fn new(conn: &'a Connection, index: &str) -> Result<Self> {
        conn.execute_batch(&format!("DELETE FROM {index}_data; DELETE FROM {index}_idx"))?;
        Ok(Self {
            add_block: conn.prepare(&format!("INSERT INTO {index}_data (id, block) VALUES (?1, ?2)"))?,
            add_key: conn.prepare(&format!("INSERT INTO {index}_idx (segid, term, pgno) VALUES (?1, ?2, ?3)"))?,
            number: 1,
            leaf: vec![0; LEAF_HEADER],
            footer: Vec::new(),
            last_term_at: 0,
            term: Vec::new(),
            last_row: None,
            keyed_leaf: 1,
            key: Vec::new(),
            skips: Vec::new(),
        })
    }

    /// Each term must get at least one posting. One that is out of order is refused.
    pub(super) fn add_term(&mut self, term: &[u8]) -> Result<()> {
        if term <= self.term.as_slice() {
            return Err(malformed());
        }
        if self.leaf.len() > LEAF_HEADER && self.room() < term.len() + 2 * POSTING_HEAD_BYTES {
            self.end_leaf()?;
        }
        let mut shared = term.iter().zip(&self.term).take_while(|(one, other)| one == other).count();
        if self.number > self.keyed_leaf {
            self.end_keyed_leaf()?;
            self.keyed_leaf = self.number;
            self.key = term.iter().take(shared + 1).copied().collect();
        }
        let is_first_of_leaf = self.footer.is_empty();
        push_varint(&mut self.footer, (self.leaf.len() - self.last_term_at) as u64);
        self.last_term_at = self.leaf.len();
        match is_first_of_leaf {
            true => shared = 0,
            false => push_varint(&mut self.leaf, shared as u64),
        }
        push_varint(&mut self.leaf, (term.len() - shared) as u64);
        self.leaf.extend_from_slice(&term[shared..]);
        term.clone_into(&mut self.term);
        self.last_row = None;
        Ok(())
    }

    /// A term's postings must come in row order.
    pub(super) fn add_posting(&mut self, row: i64, mut positions: &[u8]) -> Result<()> {
        if self.last_row.is_some() && self.room() < POSTING_HEAD_BYTES {
            self.end_leaf()?;
        }
        if self.last_row.is_none() && self.footer.is_empty() {
            let at = self.leaf.len() as u16;
            self.leaf[..2].copy_from_slice(&at.to_be_bytes());
            self.skips.push((self.number, row));
        }
        push_varint(&mut self.leaf, row.wrapping_sub(self.last_row.unwrap_or(0)).cast_unsigned());
        push_varint(&mut self.leaf, 2 * positions.len() as u64);
        self.last_row = Some(row);
        while positions.len() > self.room() {
            // A leaf may end only between two numbers.
            let fitting = &positions[..self.room()];
            let length = fitting.iter().rposition(|&byte| byte < 0x80).map_or(0, |last| last + 1);
            if length == 0 && self.leaf.len() == LEAF_HEADER {
                return Err(malformed());
            }
            self.leaf.extend_from_slice(&positions[..length]);
            positions = &positions[length..];
            self.end_leaf()?;
        }
        self.leaf.extend_from_slice(positions);
        Ok(())
    }

    /// `totals` is the number of rows, followed by the number of tokens in each column.
    pub(super) fn finish(mut self, totals: &[u64]) -> Result<()> {
        if self.leaf.len() > LEAF_HEADER {
            self.end_leaf()?;
        }
        let leaves = (self.number - 1).cast_unsigned();
        // The numbers of levels, of segments and of writes. Each level then has the numbers of its segments that are
        // being merged and of all its segments, and each segment its id and its first and last leaf.
        let mut structure = vec![0; 3];
        if leaves > 0 {
            self.end_keyed_leaf()?;
            // FTS5 merges the segments of a level once it has four. On a lower level, a few small ones would have it
            // rewrite this one.
            let levels_below = u64::from(leaves.ilog(4)) + 2;
            structure = vec![levels_below + 1, 1, 0];
            structure.extend((0..levels_below).flat_map(|_| [0, 0]));
            structure.extend([0, 1, SEGMENT.cast_unsigned(), 1, leaves]);
        }
        // The structure starts with four bytes that count the changes to the settings.
        for (id, mut block, numbers) in [(TOTALS_ROW, vec![], totals), (STRUCTURE_ROW, vec![0; 4], &structure)] {
            numbers.iter().for_each(|&number| push_varint(&mut block, number));
            self.add_block.execute((id, block))?;
        }
        Ok(())
    }

    fn room(&self) -> usize {
        LEAF_BYTES.saturating_sub(self.leaf.len() + self.footer.len())
    }

    fn end_leaf(&mut self) -> Result<()> {
        let footer_at = u16::try_from(self.leaf.len()).map_err(|_| malformed())?;
        self.leaf[2..LEAF_HEADER].copy_from_slice(&footer_at.to_be_bytes());
        self.leaf.append(&mut self.footer);
        self.add_block.execute((SEGMENT << SEGMENT_SHIFT | self.number, &self.leaf))?;
        self.leaf.clear();
        self.leaf.resize(LEAF_HEADER, 0);
        (self.number, self.last_term_at, self.last_row) = (self.number + 1, 0, None);
        Ok(())
    }

    /// Writes the key of the latest leaf that has a term, and the skip list of that leaf's last term.
    fn end_keyed_leaf(&mut self) -> Result<()> {
        let skips = std::mem::take(&mut self.skips);
        let first = skips.first().filter(|_| self.number - self.keyed_leaf > SKIP_LIST_LEAVES);
        if let Some(&(leaf, row)) = first {
            // The first byte says that the list has no parent.
            let mut list = vec![0];
            push_varint(&mut list, leaf.cast_unsigned());
            push_varint(&mut list, row.cast_unsigned());
            for (&(leaf, row), &(next_leaf, next_row)) in skips.iter().zip(&skips[1..]) {
                // A zero stands for a leaf that has only positions.
                list.extend((leaf + 1..next_leaf).map(|_| 0));
                push_varint(&mut list, next_row.wrapping_sub(row).cast_unsigned());
            }
            self.add_block.execute((SEGMENT << SEGMENT_SHIFT | SKIP_LIST_BIT | self.keyed_leaf, list))?;
        }
        // The lowest bit says whether there is a skip list.
        self.add_key.execute((SEGMENT, &self.key, self.keyed_leaf << 1 | i64::from(first.is_some())))?;
        Ok(())
    }
}
