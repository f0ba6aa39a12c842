//! The limits that Hermes puts on stored values.

use std::ops::RangeInclusive;

pub(crate) const MAX_TITLE_CHARS: usize = 100;

/// Hermes's word index holds only this much of a tool result.
pub(crate) const INDEXED_RESULT_CHARS: usize = 8192;

/// The times that Hermes accepts in a column. A message's time outside this range is kept in its note.
pub(crate) const STORABLE_TIMES: RangeInclusive<f64> = 0.0..=4.2e9;

/// The times at which a conversation can have taken place: 2001 to 2103. Any other is nonsense, and never old.
///
/// The range starts long before Hermes did, because Hermes and we both import older conversations.
pub(crate) const TIMESTAMPS: RangeInclusive<f64> = 1e9..=*STORABLE_TIMES.end();
