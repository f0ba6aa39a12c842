//! Formatting numbers, times and tables, and escaping stored text so that it is safe to print to a terminal.

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};

/// Whether `c` is a control character or a bidirectional formatting character, which can reorder the text around it.
fn is_unsafe_to_print(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text on one line, with control characters escaped.
pub(crate) fn line(text: &str) -> String {
    block(text).replace(['\n', '\t'], " ")
}

/// Text with control characters escaped, except line breaks and tabs.
pub(crate) fn block(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        match is_unsafe_to_print(c) && !matches!(c, '\n' | '\t') {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

/// The same JSON, but also escaping the control and bidirectional characters that JSON allows unescaped.
pub(crate) fn json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        match c >= '\x7f' && is_unsafe_to_print(c) {
            true => shown += &format!("\\u{:04x}", c as u32),
            false => shown.push(c),
        }
    }
    shown
}

/// A path as one word of a command that the user may paste into a shell.
pub(crate) fn shell_word(path: &std::path::Path) -> String {
    let word = line(&path.to_string_lossy());
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A size in decimal units, such as `81.9 MB`.
pub(crate) fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// A number with thousands commas.
pub(crate) fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// A number with its noun, such as `1 row` or `2,048 rows`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Unix seconds as a local date and time, or `?` if the value is missing or implausible.
pub(crate) fn time(seconds: Option<f64>) -> String {
    let instant = seconds.filter(|seconds| (0.0..=4.2e9).contains(seconds));
    let instant = instant.and_then(|seconds| jiff::Timestamp::from_second(seconds as i64).ok());
    instant.map_or("?".into(), |at| {
        at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
    })
}

/// A borderless table, with its cells escaped. The columns from `figures_from` on are right-aligned.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>, figures_from: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| line(cell)).collect::<Vec<_>>()));
    for (at, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if at < figures_from { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}

/// The first characters, with `…` if there were more.
pub(crate) fn shortened(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
