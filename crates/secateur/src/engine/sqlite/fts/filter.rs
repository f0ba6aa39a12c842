//! Copying an index without some of its rows.

use rusqlite::Connection;

use super::malformed;
use super::read::{Terms, Wanted, number};
use super::write::SegmentWriter;
use crate::error::Result;
use crate::hermes::cell::bytes_of;
use crate::progress::{Progress, step};

/// Row ids are looked up in a table of bits, which takes 64 MB at this bound. An index with other ids is not copied.
const ROW_BOUND: i64 = 1 << 29;

/// Fills the index `to` with what the index `from` has for the rows that `to`'s `_docsize` table lists.
///
/// The copy is only as right as `from`, so the caller must check it against the text. An index that cannot be copied
/// gives [`Damaged`](crate::ErrorKind::Damaged).
pub(crate) fn copy_rows(conn: &Connection, from: &str, to: &str, progress: &dyn Progress) -> Result<()> {
    let (bits, totals) = listed_rows(conn, to)?;
    let wanted_of = |row: i64| match bits.get(row as usize / 64).is_some_and(|word| word >> (row & 63) & 1 == 1) {
        true => Wanted::Positions,
        false => Wanted::Nothing,
    };
    let (mut terms, mut writer) = (Terms::of(conn, from)?, SegmentWriter::new(conn, to)?);
    while terms.advance(wanted_of)? {
        writer.add_term(&terms.term)?;
        for posting in &terms.postings {
            let start = posting.start as usize;
            let positions = terms.positions.get(start..start + posting.size as usize).ok_or_else(malformed)?;
            writer.add_posting(posting.row, positions)?;
        }
        step(progress, 0)?;
    }
    writer.finish(&totals)
}

/// A bit for each row, and the number of rows followed by the number of tokens in each column.
fn listed_rows(conn: &Connection, index: &str) -> Result<(Vec<u64>, Vec<u64>)> {
    let (mut bits, mut totals) = (Vec::new(), vec![0u64]);
    let mut listing = conn.prepare(&format!("SELECT id, sz FROM {index}_docsize ORDER BY id"))?;
    let mut rows = listing.query([])?;
    while let Some(row) = rows.next()? {
        let id = Some(row.get(0)?).filter(|id| (0..ROW_BOUND).contains(id)).ok_or_else(malformed)? as usize;
        bits.resize(id / 64 + 1, 0);
        bits[id / 64] |= 1 << (id % 64);
        totals[0] += 1;
        let (sizes, mut at, mut column) = (bytes_of(row.get_ref(1)?).unwrap_or_default(), 0, 1);
        while at < sizes.len() {
            totals.resize(totals.len().max(column + 1), 0);
            totals[column] = totals[column].wrapping_add(number(sizes, &mut at)?);
            column += 1;
        }
    }
    Ok((bits, totals))
}
