//! The words by which Hermes tells a compaction's summary from other text.

/// The start of a summary that Hermes wrote.
pub(crate) const HERMES_START: &str = "[CONTEXT COMPACTION";
/// The start of our summaries, and of those of older Hermes releases.
pub(crate) const PLAIN_START: &str = "[CONTEXT SUMMARY]:";
/// The start of a summary's last line.
pub(crate) const END: &str = "--- END OF CONTEXT SUMMARY";
/// These enclose a user's message when Hermes appends a summary to it.
pub(crate) const PRIOR_START: &str = "[PRIOR CONTEXT";
pub(crate) const PRIOR_END: &str = "[END OF PRIOR CONTEXT";

pub(crate) fn opens_as_summary(text: &str) -> bool {
    text.starts_with(HERMES_START) || text.starts_with(PLAIN_START)
}
