//! Wording that the reports of several commands share.

use crate::ui::{self, text};

pub(crate) const OLD_INDEXES: &str =
    "the search indexes have an old layout; `secateur sessions optimize-storage` replaces them";

/// The most session ids that a message lists.
const NAMED: usize = 5;

/// Such as `2 sessions (a, b)`.
pub(crate) fn naming(ids: &[impl AsRef<str>]) -> String {
    let named: Vec<_> = ids.iter().take(NAMED).map(|id| text::line(id.as_ref())).collect();
    let more = if ids.len() > NAMED { ", ..." } else { "" };
    format!("{} ({}{more})", text::counted(ids.len() as u64, "session"), named.join(", "))
}

pub(crate) fn sessions_and_rows(sessions: usize, rows: u64) -> String {
    format!("{} with {}", text::counted(sessions as u64, "session"), text::counted(rows, "row"))
}

pub(crate) fn note_new_titles<'a>(titles: impl IntoIterator<Item = (&'a String, &'a String)>) {
    for (id, title) in titles {
        ui::note(format_args!("the title of session {} was taken, so it is now {title:?}", text::line(id)));
    }
}

/// Such as `81.9 MB -> 29.6 MB (52.3 MB freed)`.
pub(crate) fn size_change(before: u64, after: u64) -> String {
    let verb = if after > before { "more" } else { "freed" };
    format!("{} -> {} ({} {verb})", text::size(before), text::size(after), text::size(before.abs_diff(after)))
}
