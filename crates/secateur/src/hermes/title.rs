//! Sessions' titles. Hermes's `title` column is unique, so a title that several chats share is kept in `model_config`.

use crate::error::{Error, Result};
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::limits::MAX_TITLE_CHARS;
use crate::hermes::record::Record;
use crate::json::{self, RawObject};

/// The key in `model_config` of a title that another session has in the `title` column.
pub(crate) const SHARED_TITLE_KEY: &str = "_secateur_title";

/// A session's title, from the values of `title` and `model_config`.
pub(crate) fn title_in(title: CellRef<'_>, model_config: CellRef<'_>) -> Option<String> {
    let shared = || serde_json::from_str(RawObject::parse(&model_config.text()?)?.get(SHARED_TITLE_KEY)?).ok();
    title.text().map(String::from).or_else(shared)
}

pub(crate) fn title_of(row: &Record) -> Option<String> {
    title_in(row.get("title").as_ref(), row.get("model_config").as_ref())
}

/// The columns that [`may_share_title`] reads.
pub(crate) const SHARING_COLUMNS: [&str; 2] = ["user_id", "session_key"];

/// A session with an owner may have the same title as another, unless it is a chat of Hermes's gateway.
pub(crate) fn may_share_title(row: &Record) -> bool {
    !row.get("user_id").is_null() && row.get("session_key").is_null()
}

/// Makes a row fit to insert although its title may be taken. If that needs another title, it is returned.
pub(crate) fn free_title(row: &mut Record, is_taken: impl Fn(&str) -> Result<bool>) -> Result<Option<String>> {
    let Some(title) = row.text("title") else { return Ok(None) };
    if !is_taken(&title)? {
        return Ok(None);
    }
    let config = row.text("model_config").map_or(Some(RawObject::default()), |text| RawObject::parse(&text));
    if let Some(mut config) = config.filter(|_| may_share_title(row)) {
        config.set(SHARED_TITLE_KEY, json::spell(&title.into()));
        row.set("model_config", config.to_stored());
        row.set("title", Cell::Null);
        return Ok(None);
    }
    let mut number = 2;
    while is_taken(&numbered_title(&title, number))? {
        number += 1;
    }
    row.set("title", numbered_title(&title, number));
    Ok(row.text("title"))
}

/// Adds a number to a title that another session already has, as in `Title (2)`.
///
/// Hermes reads `#2` as a later segment of the same conversation, so the number goes in brackets.
fn numbered_title(title: &str, number: u64) -> String {
    let suffix = format!(" ({number})");
    title.chars().take(MAX_TITLE_CHARS - suffix.len()).collect::<String>() + &suffix
}

/// Whether `stored` is `title`, with or without a number from [`numbered_title`].
pub(crate) fn is_title_for(stored: &str, title: &str) -> bool {
    let number = stored.strip_suffix(')').and_then(|rest| rest.rsplit_once('(')?.1.parse().ok());
    stored == title || number.is_some_and(|number| numbered_title(title, number) == stored)
}

/// A title as Hermes stores it: without control and invisible characters, and with single spaces.
pub(crate) fn clean_title(title: &str) -> Result<String> {
    let is_invisible = |c: char| matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fff9}'..='\u{fffc}');
    let visible = title.replace(|c: char| c.is_control() && c != '\t' || is_invisible(c), "");
    let cleaned = visible.split_whitespace().collect::<Vec<_>>().join(" ");
    if title.contains(['\n', '\r']) || !(1..=MAX_TITLE_CHARS).contains(&cleaned.chars().count()) {
        let message = format!("a title must be one line of 1 to {MAX_TITLE_CHARS} characters");
        return Err(Error::invalid(message).with_hint("choose another"));
    }
    Ok(cleaned)
}
