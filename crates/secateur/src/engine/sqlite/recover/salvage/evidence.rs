//! What the file's own indexes say about its messages. They lie on other pages, so they often know a row that is lost.

use super::census::{Census, session_key};
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::hermes::version::{Key, Version};

/// The indexes that list every row. Hermes's queries name them, so their columns never change.
const FULL_INDEXES: [&str; 3] = ["idx_messages_session", "idx_messages_session_active", "idx_messages_session_id"];
const LIVE_UIDS: &str = "idx_messages_session_uid";

/// One entry of an index.
#[derive(Debug, Clone, Copy)]
pub(super) struct Listed {
    pub(super) id: i64,
    pub(super) session: Key,
    pub(super) fact: Fact,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fact {
    Exists,
    /// Its timestamp, and whether it is known to be live.
    Time(f64, bool),
    /// It is live, and has this uid.
    LiveUid(Key),
}

#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// Sorted by id.
    pub(super) entries: Vec<Listed>,
    /// Whether an index of all rows is whole, so that a row which is not listed has been deleted.
    pub(super) is_complete: bool,
}

impl Evidence {
    /// A file that agrees with itself needs no evidence, and gets none.
    pub(super) fn read(census: &Census<'_>) -> Result<Self> {
        let mut evidence = Self::default();
        if census.disagreements == 0 {
            return Ok(evidence);
        }
        for index in FULL_INDEXES.into_iter().chain([LIVE_UIDS]) {
            let mut is_whole = census.survey.is_sound(index) && index != LIVE_UIDS;
            census.survey.each_record(index, |values| match entry(index, values) {
                Some(entry) => evidence.entries.push(entry),
                None => is_whole = false,
            })?;
            evidence.is_complete |= is_whole;
        }
        evidence.entries.sort_unstable_by_key(|entry| (entry.id, entry.session));
        Ok(evidence)
    }

    pub(super) fn about(&self, id: i64) -> &[Listed] {
        let from = &self.entries[self.entries.partition_point(|entry| entry.id < id)..];
        &from[..from.partition_point(|entry| entry.id == id)]
    }

    pub(super) fn lists(&self, id: i64, session: Key) -> bool {
        self.about(id).iter().any(|entry| entry.session == session)
    }

    /// Whether the indexes give this row this timestamp. `None` if they give it none.
    pub(super) fn confirms_time(&self, id: i64, session: Key, time: Option<f64>) -> Option<bool> {
        let agrees = |entry: &Listed| match entry.fact {
            Fact::Time(listed, _) => Some(entry.session == session && Some(listed) == time),
            _ => None,
        };
        self.about(id).iter().filter_map(agrees).max()
    }
}

/// `None` for a record of another shape, as on a page of another index.
fn entry(index: &str, values: &[CellRef<'_>]) -> Option<Listed> {
    let [session @ CellRef::Text(_), middle @ .., CellRef::Integer(id)] = values else { return None };
    let fact = match (index.strip_prefix("idx_messages_session")?, middle) {
        ("", [CellRef::Real(time)]) => Fact::Time(*time, false),
        // A whole timestamp is stored as an integer. A small one is a row id, on a page of another index.
        ("", [CellRef::Integer(time)]) if time.unsigned_abs() > 1 << 29 => Fact::Time(*time as f64, false),
        ("_active", [CellRef::Integer(active @ (0 | 1)), time]) => Fact::Time(time.number()?, *active == 1),
        ("_id", [CellRef::Integer(same)]) if same == id => Fact::Exists,
        ("_uid", [uid @ CellRef::Text(_)]) => Fact::LiveUid(Version::uid_in(*uid)?),
        _ => return None,
    };
    Some(Listed { id: *id, session: session_key(*session), fact })
}
