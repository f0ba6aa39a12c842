//! The summaries that Hermes's compaction writes into a transcript.

/// A user row's text without the compaction summary that Hermes may have put before or after it.
pub(crate) fn users_own_words(text: &str) -> &str {
    let text = text.trim();
    let after_line = |rest: &'_ str| rest.find('\n').unwrap_or(rest.len());
    let own = if text.starts_with("[CONTEXT COMPACTION") || text.starts_with("[CONTEXT SUMMARY]:") {
        text.split_once("--- END OF CONTEXT SUMMARY").map_or("", |(_, rest)| &rest[after_line(rest)..])
    } else {
        match text.split_once("[END OF PRIOR CONTEXT") {
            Some((prior, _)) if prior.starts_with("[PRIOR CONTEXT") => &prior[after_line(prior)..],
            Some((prior, _)) => prior,
            None => text,
        }
    };
    own.trim()
}
