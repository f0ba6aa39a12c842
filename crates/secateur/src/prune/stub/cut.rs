//! Cutting a result to its start and a last line with the handle of the whole.

use crate::message::handle::CUT_OPENING;
use crate::message::{Handle, Message, tokens};

/// The tokens of a cut result that keeps nothing of its start.
pub(crate) const SMALLEST_CUT: u64 = 50;
const CALL_ID_CHARS: usize = 40;

fn opening(result: &Message) -> String {
    let id = result.tool_call_id().unwrap_or_default().chars().filter(char::is_ascii_graphic).take(CALL_ID_CHARS);
    format!("{CUT_OPENING}{};", String::from_iter(id))
}

/// The body of a message of at most `tokens`, or of [`SMALLEST_CUT`] if that is more.
pub(in crate::prune) fn cut(result: &Message, handle: Handle, tokens: u64) -> String {
    let text = result.text();
    let start = tokens::start_within(&text, tokens.saturating_sub(SMALLEST_CUT));
    format!("{start}\n{} the rest starts at offset {}] {handle}", opening(result), start.chars().count())
}

/// The handle of the original, if this result was cut. A tool that prints another call's cut result does not count.
pub(in crate::prune) fn handle_in_own_cut(result: &Message) -> Option<Handle> {
    let text = result.content().as_str()?;
    Handle::in_cut(text.as_bytes())
        .filter(|_| text.rsplit('\n').next().is_some_and(|last| last.starts_with(&opening(result))))
}
