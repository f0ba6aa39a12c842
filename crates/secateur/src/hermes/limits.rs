//! The limits that Hermes puts on stored values.

use std::ops::RangeInclusive;

pub(crate) const MAX_TITLE_CHARS: usize = 100;

/// Hermes's word index holds only this much of a tool result.
pub(crate) const INDEXED_RESULT_CHARS: usize = 8192;

/// The timestamps that Hermes accepts. One outside this range is stored in the row's `display_metadata` instead.
pub(crate) const STORABLE_TIMES: RangeInclusive<f64> = 0.0..=4.2e9;

/// The plausible times for a conversation: 2001 to 2103. Any other is treated as unknown, so it never counts as old.
///
/// The range starts long before Hermes did, because Hermes and we both import older conversations.
pub(crate) const TIMESTAMPS: RangeInclusive<f64> = 1e9..=*STORABLE_TIMES.end();
