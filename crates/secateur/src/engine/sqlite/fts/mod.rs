//! Reading and writing a search index in FTS5's documented format, which is much quicker than tokenizing its text.
//!
//! An index is a list of *segments*. Each has *terms* in order, spread over *leaves*. A term has a *posting* for each
//! row that contains it, with the term's positions in that row.

mod filter;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use filter::copy_rows;
pub(crate) use read::{Posting, Terms, Wanted};

use crate::error::{Error, ErrorKind};

/// The ids in the `_data` table of the two records that belong to no segment. FTS5 calls the first *averages*.
const TOTALS_ROW: i64 = 1;
const STRUCTURE_ROW: i64 = 10;
/// A leaf's id has its segment's number above this bit.
const SEGMENT_SHIFT: u32 = 37;
const LEAF_HEADER: usize = 4;

fn malformed() -> Error {
    Error::classified(ErrorKind::Damaged, "a search index is malformed".into())
}
