//! Reading a session into what the rule needs: which rows are copies of one another, and a few facts about each.

use std::hash::BuildHasher;

use foldhash::HashMap;
use rusqlite::types::ValueRef;

use super::text::{Key, LEADING, PLACEMENT, TIMESTAMP, Text, key_of, spell_from, strings_in};
use crate::error::Result;
use crate::progress::{Progress, step};
use crate::store::ReadOnlyStore;
use crate::store::cell::{Cell, bytes_of};
use crate::store::rows::RowState;
use crate::store::schema::quoted_list;

/// The first copy of each text is kept in memory up to this total. Later ones are read again when they are needed.
const CACHE_BYTES: usize = 48 << 20;

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) id: i64,
    pub(super) state: RowState,
    /// An index into [`History::texts`].
    pub(super) text: usize,
    /// Where Hermes has put it on the page, if it has.
    pub(super) slot: Option<i64>,
    pub(super) uid: Option<Key>,
    /// The uid of the call that it answers, and those of the calls that it makes.
    pub(super) answers: Option<Key>,
    pub(super) calls: Vec<Key>,
}

/// A session's rows in id order. Its size follows their number, not their bytes.
#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) rows: Vec<Entry>,
    pub(super) texts: Vec<Text>,
}

impl Entry {
    pub(super) fn is_visible(&self) -> bool {
        self.state != RowState::Withdrawn
    }
}

impl History {
    pub(super) fn text_of(&self, at: usize) -> &Text {
        &self.texts[self.rows[at].text]
    }

    pub(super) fn read(store: &ReadOnlyStore, session: &Cell, progress: &dyn Progress) -> Result<Self> {
        let schema = store.schema()?;
        let others =
            schema.message_columns.iter().filter(|name| !PLACEMENT.iter().chain(&LEADING).any(|known| known == name));
        let others: Vec<_> = others.collect();
        let position =
            |name: &str| others.iter().position(|other| *other == name).map(|at| TIMESTAMP + LEADING.len() + at);
        let optional = [position("display_metadata"), position("absorbed_message_uids")];
        let placement = PLACEMENT.map(|name| schema.message_column_or_null(name)).join(", ");
        let select = format!(
            "SELECT {placement}, {} FROM messages",
            quoted_list(LEADING.into_iter().chain(others.iter().map(|name| name.as_str())))
        );
        let mut in_order = store.conn.prepare_cached(&format!(
            "{select} WHERE id IN (SELECT id FROM messages WHERE session_id = ?1) ORDER BY id"
        ))?;
        let mut by_id = store.conn.prepare_cached(&format!("{select} WHERE id = ?1"))?;

        let (mut history, mut known, mut said) = (Self::default(), KnownTexts::default(), Vec::new());
        let mut rows = in_order.query([session])?;
        while let Some(row) = rows.next()? {
            let id = row.get(0)?;
            spell_from(row, TIMESTAMP, &mut said)?;
            let reread = |id: i64, bytes: &mut Vec<u8>| by_id.query_row([id], |row| spell_from(row, TIMESTAMP, bytes));
            let text = known.find_or_add(id, &said, reread)?;
            if text == history.texts.len() {
                history.texts.push(Text::read(row, optional, said.len())?);
            }
            let uid = |at| row.get_ref(at).map(|value| bytes_of(value).map(key_of));
            history.rows.push(Entry {
                id,
                state: RowState::of(&row.get(1)?, &row.get(2)?),
                text,
                slot: row
                    .get_ref(4)?
                    .as_i64()
                    .ok()
                    .filter(|_| row.get_ref(3).is_ok_and(|identity| identity != ValueRef::Null)),
                uid: uid(5)?,
                answers: uid(6)?,
                calls: strings_in(row.get_ref(7)?),
            });
            step(progress, 1)?;
        }
        Ok(history)
    }
}

/// Finds the earlier row that says the same. A hash finds the candidates, and their bytes decide.
#[derive(Default)]
struct KnownTexts {
    by_hash: HashMap<Key, Vec<usize>>,
    first_rows: Vec<(i64, Option<Box<[u8]>>)>,
    cached_bytes: usize,
}

impl KnownTexts {
    fn find_or_add(
        &mut self,
        id: i64,
        said: &[u8],
        mut reread: impl FnMut(i64, &mut Vec<u8>) -> rusqlite::Result<()>,
    ) -> Result<usize> {
        let hash = self.by_hash.hasher().hash_one(said);
        let (candidates, mut again) = (self.by_hash.entry(hash).or_default(), Vec::new());
        for &text in candidates.iter() {
            let (first_id, cached) = &self.first_rows[text];
            if cached.is_none() {
                reread(*first_id, &mut again)?;
            }
            if cached.as_deref().unwrap_or(&again) == said {
                return Ok(text);
            }
        }
        let fits = self.cached_bytes + said.len() <= CACHE_BYTES;
        self.cached_bytes += if fits { said.len() } else { 0 };
        candidates.push(self.first_rows.len());
        self.first_rows.push((id, fits.then(|| said.into())));
        Ok(self.first_rows.len() - 1)
    }
}
