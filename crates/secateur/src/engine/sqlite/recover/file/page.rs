//! Parsing one b-tree page into its cells.

use std::ops::Range;

use super::record::{self, number_at};
use crate::engine::sqlite::varint::varint;
use crate::hermes::cell::CellRef;

/// SQLite's own limit on the size of a row.
const MOST_RECORD_BYTES: u64 = 1_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub(crate) page_size: usize,
    /// The page size without the bytes that some builds of SQLite reserve at the end of each page.
    pub(crate) usable: usize,
}

#[derive(Debug)]
pub(crate) struct Page {
    bytes: Vec<u8>,
    /// Whether it belongs to a table with row ids. Indexes and other tables use the other kind of tree.
    pub(crate) has_rowids: bool,
    /// The last child of an interior page. `None` for a leaf.
    pub(super) last_child: Option<u32>,
    /// The cells that could be parsed.
    pub(crate) slots: Vec<Slot>,
    /// Whether every cell was parsed, and every byte is accounted for.
    pub(crate) is_whole: bool,
}

/// One cell of a page.
#[derive(Debug, Default)]
pub(crate) struct Slot {
    pub(super) child: u32,
    pub(crate) rowid: i64,
    /// The length of its record, including the part on overflow pages.
    pub(super) length: usize,
    local: Range<usize>,
    pub(super) first_overflow: Option<u32>,
}

impl Page {
    /// `start` is where the page's own header begins: 100 on page 1, and 0 elsewhere.
    pub(super) fn parse(mut bytes: Vec<u8>, start: usize, geometry: Geometry) -> Option<Self> {
        bytes.truncate(geometry.usable);
        let (has_rowids, is_leaf) = match bytes.get(start)? {
            2 => (false, false),
            5 => (true, false),
            10 => (false, true),
            13 => (true, true),
            _ => return None,
        };
        let short = |at| number_at::<2>(&bytes, at).map(|number| number as usize);
        let pointers = start + if is_leaf { 8 } else { 12 };
        let count = short(start + 3)?;
        let content = short(start + 5).map(|at| if at == 0 { 65536 } else { at })?;
        let mut room = bytes.len().checked_sub(content).filter(|_| pointers + 2 * count <= content)?;
        let mut slots = Vec::with_capacity(count);
        for at in (0..count).filter_map(|index| short(pointers + 2 * index)).filter(|&at| at >= content) {
            // Counting down the room bounds the work on a page whose cells overlap.
            if let Some((slot, size)) = Slot::parse(&bytes, at, has_rowids, is_leaf).filter(|(_, size)| *size <= room) {
                room -= size;
                slots.push(slot);
            }
        }
        let unused = free_bytes(&bytes, short(start + 1)?).map(|free| free + usize::from(bytes[start + 7]));
        let is_whole = slots.len() == count && unused == Some(room);
        let last_child = if is_leaf { None } else { Some(number_at::<4>(&bytes, start + 8)?) };
        Some(Self { bytes, has_rowids, last_child, slots, is_whole })
    }

    pub(crate) fn is_table_leaf(&self) -> bool {
        self.has_rowids && self.last_child.is_none()
    }

    /// The part of a cell's record that is on this page.
    pub(super) fn local(&self, slot: &Slot) -> &[u8] {
        &self.bytes[slot.local.clone()]
    }

    /// The types of the first valid record's values, which tell what table a leaf may belong to.
    pub(crate) fn shape(&self) -> Option<Vec<CellRef<'static>>> {
        self.slots.iter().find_map(|slot| record::shape(self.local(slot), slot.length))
    }
}

impl Slot {
    /// Returns the cell and its size on the page.
    fn parse(page: &[u8], start: usize, has_rowids: bool, is_leaf: bool) -> Option<(Self, usize)> {
        let mut slot = Self::default();
        let mut at = start;
        if !is_leaf {
            slot.child = number_at::<4>(page, at)?;
            at += 4;
        }
        let mut next_varint = || varint(page.get(at..)?).map(|(number, size)| (at += size, number).1);
        if is_leaf || !has_rowids {
            slot.length = next_varint().filter(|&length| length <= MOST_RECORD_BYTES)? as usize;
        }
        if has_rowids {
            slot.rowid = next_varint()?.cast_signed();
        }
        slot.local = at..at + local_size(slot.length, page.len(), has_rowids);
        at = slot.local.end;
        if slot.local.len() < slot.length {
            slot.first_overflow = Some(number_at::<4>(page, at)?);
            at += 4;
        }
        (at <= page.len()).then_some((slot, (at - start).max(4)))
    }
}

/// How much of a record SQLite keeps on the b-tree page.
fn local_size(length: usize, usable: usize, has_rowids: bool) -> usize {
    let most = if has_rowids { usable - 35 } else { (usable - 12) * 64 / 255 - 23 };
    let least = (usable - 12) * 32 / 255 - 23;
    if length <= most {
        return length;
    }
    Some(least + (length - least) % (usable - 4)).filter(|&size| size <= most).unwrap_or(least)
}

/// The total size of a page's chain of free blocks.
fn free_bytes(page: &[u8], mut block: usize) -> Option<usize> {
    let mut total = 0;
    while block != 0 {
        total += number_at::<2>(page, block + 2)? as usize;
        block = Some(number_at::<2>(page, block)? as usize).filter(|&next| next == 0 || next > block)?;
    }
    Some(total)
}
