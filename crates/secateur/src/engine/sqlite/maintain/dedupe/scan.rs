//! Reading a session for the dedupe planner: which rows are copies of one another, and a few facts about each.

use std::hash::BuildHasher;
use std::ops::Deref;

use foldhash::HashMap;

use super::session_rows::SessionRows;
use super::text::{PLACEMENT, Text, spell, spell_columns};
use crate::error::Result;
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

    pub(super) fn read(stored: &SessionRows<'_>, progress: &dyn Progress) -> Result<Self> {
        // A row's *wording* is everything but its placement and timestamp.
        let is_rest = |(_, name): &(usize, &String)| {
            !PLACEMENT.iter().chain(&["timestamp", "content"]).any(|apart| apart == name)
        };
        let rest = Vec::from_iter(stored.columns().iter().enumerate().filter(is_rest).map(|(at, _)| at));
        let worded = Vec::from_iter(stored.position("content").into_iter().chain(rest.iter().copied()));

        let mut parent =
            stored.store.conn.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1 AND parent_session_id NOTNULL")?;
        let mut history = Self { has_parent: parent.exists([stored.session])?, ..Self::default() };
        let mut wordings = KnownWordings::default();
        let mut texts = HashMap::default();
        let mut said = Vec::new();
        stored.each(|id, row| {
            let column = |name: &str| stored.value(row, name);
            spell_columns(row, &worded, &mut said);
            let reread = |id: i64, bytes: &mut Vec<u8>| stored.one(id, |row| spell_columns(row, &worded, bytes));
            let wording = wordings.find_or_add(id, &said, reread)?;
            let mut time = Vec::new();
            spell(column("timestamp"), &mut time);
            let bytes = said.len() + time.len();
            let text = *texts.entry((wording, time)).or_insert(history.texts.len());
            if text == history.texts.len() {
                spell_columns(row, &rest, &mut said);
                history.texts.push(Text::read(&column, &said, wording, bytes));
            }
            let version = Version {
                id,
                state: RowState::of(&column("active").into(), &column("compacted").into()),
                uid: Version::uid_in(column("message_uid")),
                slot: column("display_order").integer(),
                ..history.texts[text].version.clone()
            };
            history.rows.push(Entry {
                is_placed: version.slot.is_some() && !column("display_identity").is_null(),
                version,
                text,
                answers: Version::uid_in(column("tool_call_uid")),
                calls: strings_in(column("tool_call_uids")),
            });
            step(progress, 1)
        })?;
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
        mut reread: impl FnMut(i64, &mut Vec<u8>) -> Result<()>,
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
