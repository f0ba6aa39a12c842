//! Reading a session for the dedupe planner: which rows are copies of one another, and a few facts about each.

use std::hash::BuildHasher;
use std::ops::Deref;

use foldhash::HashMap;
use rusqlite::types::ValueRef;

use super::text::{CONTENT, LEADING, PLACEMENT, Text, spell, spell_from};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::schema::quoted_list;
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::row::RowState;
use crate::hermes::version::{Key, Version, strings_in};
use crate::progress::{Progress, step};

/// The memory limit for caching the first copy of each wording. Wordings that do not fit are reread when needed.
const CACHE_BYTES: usize = 48 << 20;

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) version: Version,
    /// An index into [`History::texts`].
    pub(super) text: usize,
    /// Whether `display_identity` and `display_order` are both set. If any row lacks them, Hermes recomputes them for
    /// the whole session.
    pub(super) is_placed: bool,
    /// The uid of the call that it answers, and those of the calls that it makes.
    pub(super) answers: Option<Key>,
    pub(super) calls: Vec<Key>,
}

/// A session's rows in id order. It holds no message text, so its size depends only on the number of rows.
#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) rows: Vec<Entry>,
    pub(super) texts: Vec<Text>,
    /// Whether the session has a parent, whose rows may be displayed together with its own.
    pub(super) has_parent: bool,
}

impl Deref for Entry {
    type Target = Version;

    fn deref(&self) -> &Version {
        &self.version
    }
}

impl History {
    pub(super) fn text_of(&self, at: usize) -> &Text {
        &self.texts[self.rows[at].text]
    }

    /// A key that is equal for rows with the same uid that differ at most in timestamp, as the gateway's copies do.
    pub(super) fn uid_and_wording(&self, at: usize) -> Option<(Key, usize)> {
        Some((self.rows[at].uid?, self.text_of(at).wording))
    }

    /// The index of `row` in `rows`.
    pub(super) fn position(&self, row: &Version) -> usize {
        self.rows.partition_point(|other| other.id < row.id)
    }

    pub(super) fn read(store: &Db, session: &Cell, progress: &dyn Progress) -> Result<Self> {
        let schema = store.schema()?;
        let others = schema.messages.iter().filter(|name| !PLACEMENT.iter().chain(&LEADING).any(|known| known == name));
        let compared: Vec<&str> = LEADING.into_iter().chain(others.map(String::as_str)).collect();
        let positions: HashMap<&str, usize> = PLACEMENT.iter().chain(&compared).copied().zip(0..).collect();
        let placement = PLACEMENT.map(|name| schema.message_column_or_null(name)).join(", ");
        let select = format!("SELECT {placement}, {} FROM messages", quoted_list(&compared));
        let mut in_order = store.conn.prepare_cached(&format!(
            "{select} WHERE id IN (SELECT id FROM messages WHERE session_id = ?1) ORDER BY id"
        ))?;
        let mut by_id = store.conn.prepare_cached(&format!("{select} WHERE id = ?1"))?;

        let mut parent =
            store.conn.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1 AND parent_session_id NOTNULL")?;
        let mut history = Self { has_parent: parent.exists([session])?, ..Self::default() };
        let mut wordings = KnownWordings::default();
        let mut texts = HashMap::default();
        let mut said = Vec::new();
        let mut rows = in_order.query([session])?;
        while let Some(row) = rows.next()? {
            let column =
                |name: &str| positions.get(name).and_then(|&at| row.get_ref(at).ok()).unwrap_or(ValueRef::Null);
            let id = row.get(0)?;
            spell_from(row, CONTENT, &mut said)?;
            let reread = |id: i64, bytes: &mut Vec<u8>| by_id.query_row([id], |row| spell_from(row, CONTENT, bytes));
            let wording = wordings.find_or_add(id, &said, reread)?;
            let mut time = Vec::new();
            spell(column("timestamp"), &mut time);
            let bytes = said.len() + time.len();
            let text = *texts.entry((wording, time)).or_insert(history.texts.len());
            if text == history.texts.len() {
                history.texts.push(Text::read(row, &column, wording, bytes)?);
            }
            let version = Version {
                id,
                state: RowState::of(&row.get(1)?, &row.get(2)?),
                uid: Version::uid_in(column("message_uid")),
                slot: column("display_order").as_i64().ok(),
                ..history.texts[text].version.clone()
            };
            history.rows.push(Entry {
                is_placed: version.slot.is_some() && column("display_identity") != ValueRef::Null,
                version,
                text,
                answers: Version::uid_in(column("tool_call_uid")),
                calls: strings_in(column("tool_call_uids")),
            });
            step(progress, 1)?;
        }
        Ok(history)
    }
}

/// Numbers the distinct wordings (row contents without the timestamp). A hash finds candidates, and a comparison of the
/// bytes confirms the match.
#[derive(Default)]
struct KnownWordings {
    by_hash: HashMap<Key, Vec<usize>>,
    first_rows: Vec<(i64, Option<Box<[u8]>>)>,
    cached_bytes: usize,
}

impl KnownWordings {
    fn find_or_add(
        &mut self,
        id: i64,
        said: &[u8],
        mut reread: impl FnMut(i64, &mut Vec<u8>) -> rusqlite::Result<()>,
    ) -> Result<usize> {
        let hash = self.by_hash.hasher().hash_one(said);
        let (candidates, mut again) = (self.by_hash.entry(hash).or_default(), Vec::new());
        for &wording in candidates.iter() {
            let (first_id, cached) = &self.first_rows[wording];
            if cached.is_none() {
                reread(*first_id, &mut again)?;
            }
            if cached.as_deref().unwrap_or(&again) == said {
                return Ok(wording);
            }
        }
        let fits = self.cached_bytes + said.len() <= CACHE_BYTES;
        self.cached_bytes += if fits { said.len() } else { 0 };
        candidates.push(self.first_rows.len());
        self.first_rows.push((id, fits.then(|| said.into())));
        Ok(self.first_rows.len() - 1)
    }
}
