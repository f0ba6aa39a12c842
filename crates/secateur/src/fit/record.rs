//! What a summary's row records about its compaction, so that the folded rows can be read again and put back.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hermes::cell::CellRef;
use crate::json::RawObject;
use crate::message::{Handle, Message};

/// The key in `display_metadata` under which the record is kept.
const METADATA_KEY: &str = "secateur_fold";
const VERSION: u8 = 1;
const KEY_DIGITS: usize = 12;

/// Names a row in a way that survives edits, copies and new ids.
pub(crate) type RowKey = String;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Kept,
    Folded,
    /// The earlier summary.
    Replaced,
}

const MARKS: [(Fate, char); 3] = [(Fate::Kept, '+'), (Fate::Folded, '-'), (Fate::Replaced, '~')];

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FoldRecord {
    v: u8,
    /// The live rows before the compaction, in order: for each the mark of its fate, its key and a space.
    rows: String,
    /// The handle of the compaction before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) earlier: Option<String>,
}

impl FoldRecord {
    pub(super) fn new(rows: &[Message], folded: &[usize], earlier_summary: Option<usize>) -> Self {
        let entry = |(at, row): (usize, &Message)| {
            let fate = match folded.binary_search(&at) {
                Ok(_) => Fate::Folded,
                Err(_) if Some(at) == earlier_summary => Fate::Replaced,
                Err(_) => Fate::Kept,
            };
            format!("{}{} ", MARKS[fate as usize].1, Self::keys_of(row).swap_remove(0))
        };
        let earlier = earlier_summary.and_then(|at| Self::of_summary(&rows[at])).map(|it| it.handle().to_string());
        Self { v: VERSION, rows: rows.iter().enumerate().map(entry).collect(), earlier }
    }

    /// The keys by which a record may know a row, the best first. Hermes adds uids to the rows of an older store.
    pub(crate) fn keys_of(row: &Message) -> Vec<RowKey> {
        let time = row.get("timestamp").and_then(Value::as_f64).unwrap_or_default().to_bits();
        let by_time = format!("{}\0{time}\0{}", row.role(), row.tool_call_id().unwrap_or_default());
        let names = row.text_at("message_uid").into_iter().chain([by_time.as_str()]);
        names.map(|name| blake3::hash(name.as_bytes()).to_hex()[..KEY_DIGITS].to_owned()).collect()
    }

    pub(crate) fn of_summary(row: &Message) -> Option<Self> {
        Self::deserialize(row.get("display_metadata")?.get(METADATA_KEY)?).ok().filter(|record| record.v == VERSION)
    }

    pub(crate) fn in_metadata(stored: CellRef<'_>) -> Option<Self> {
        let metadata = RawObject::parse(&stored.text().filter(|text| text.contains(METADATA_KEY))?)?;
        serde_json::from_str(metadata.get(METADATA_KEY)?).ok().filter(|record: &Self| record.v == VERSION)
    }

    pub(crate) fn to_metadata(&self) -> String {
        serde_json::json!({METADATA_KEY: self}).to_string()
    }

    /// The handle that recalls the folded rows.
    pub(crate) fn handle(&self) -> Handle {
        Handle::of(self.rows.as_bytes())
    }

    pub(crate) fn rows(&self) -> impl DoubleEndedIterator<Item = (Fate, &str)> {
        let entries = self.rows.split_whitespace();
        entries.filter_map(|entry| MARKS.iter().find_map(|&(fate, mark)| Some((fate, entry.strip_prefix(mark)?))))
    }
}
