//! Search over live and archived text: the indexes first, then a scan of what they cannot see.

pub(crate) mod hits;
pub(crate) mod query;

use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, HashMap};
use std::ops::ControlFlow::{self, Break, Continue};

use rusqlite::Row;
use serde::Deserialize;

use super::cell::{Cell, bytes_of};
use super::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use super::schema::VISIBLE;
use super::twin::version_column;
use super::{ReadOnlyStore, meta};
use crate::error::Result;
use crate::hermes::{Standings, Version};
pub use hits::Hit;
use hits::Hits;
use query::Query;

/// What to look for.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Search {
    /// Terms that must all occur, in any letter case. `"Double quotes"` join words, a final `*` matches any ending,
    /// and all other punctuation is looked for as it stands.
    pub query: String,
    /// Look in this session only.
    pub session_id: Option<String>,
    /// Look at messages with these roles only. Empty means all.
    pub roles: Vec<String>,
    /// The most hits to return. By default 20.
    pub limit: usize,
    /// Skip the scan. That is quick on any store, but misses what lies past the first 8,192 characters of a tool
    /// result or in a list of parts, and terms that are only punctuation or two Chinese characters.
    pub indexed_only: bool,
}

impl Default for Search {
    fn default() -> Self {
        Self { query: String::new(), session_id: None, roles: Vec::new(), limit: 20, indexed_only: false }
    }
}

impl Search {
    /// A search of every session and role.
    pub fn new(query: impl Into<String>) -> Self {
        Self { query: query.into(), ..Self::default() }
    }
}

impl ReadOnlyStore {
    /// Finds messages, one hit each: the index's by relevance, then those found by scanning, newest first.
    ///
    /// The scan runs only if the index gives fewer hits than the limit. If no message has the terms as whole words,
    /// those that have them inside words are returned.
    pub fn search(&self, search: &Search) -> Result<Vec<Hit>> {
        let query = Query::parse(&search.query)?;
        let mut hits = Hits::new(&query, search.limit);
        self.read(|| {
            let mut fetch = self.conn.prepare_cached(&format!(
                "SELECT {}, session_id FROM messages WHERE id = ?2 AND {OF_ROLES} AND ({VISIBLE} OR role = 'tool')",
                self.version_columns()?
            ))?;
            let mut standings = HashMap::new();
            let roles = (!search.roles.is_empty()).then(|| serde_json::Value::from(search.roles.clone()).to_string());
            let mut offer = |id: i64, vouched: bool| {
                if let Some(row) = fetch.query((&roles, id))?.next()? {
                    let session = Version::COLUMNS.len();
                    let is_searchable = |version: &Version| {
                        let time = version_column(row, "timestamp").into();
                        self.is_searchable(version, &row.get(session)?, &time, &mut standings)
                    };
                    hits.offer_row(bytes_at(row, session)?, &|name| version_column(row, name), vouched, is_searchable)?;
                }
                Ok(if hits.is_full() { Break(()) } else { Continue(()) })
            };
            let session_id = search.session_id.as_deref();
            if self.look_up(&query, session_id, &mut offer)?.is_continue() && !search.indexed_only {
                self.scan(&query, session_id, roles.as_deref(), &mut offer)?;
            }
            Ok(())
        })?;
        Ok(hits.into_hits())
    }

    /// Only a withdrawn row or a twin depends on the rest of its session, which is then read once into `sessions`.
    fn is_searchable(
        &self,
        row: &Version,
        session: &Cell,
        time: &Cell,
        sessions: &mut HashMap<Vec<u8>, Standings>,
    ) -> Result<bool> {
        let standings = match sessions.entry(session.bytes().unwrap_or_default().to_vec()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let at_that_time = "id IN (SELECT id FROM messages WHERE session_id = ?1 AND timestamp = ?2)";
                let may_be_twin = || -> Result<bool> {
                    let nearby = self.versions_where(at_that_time, (session, time))?;
                    Ok(row.is_model_only || Standings::of(&nearby).is_twin(row))
                };
                if row.is_visible() && !may_be_twin()? {
                    return Ok(true);
                }
                unknown.insert(Standings::of(&self.versions(session)?))
            }
        };
        Ok(standings.is_searchable(row))
    }

    /// Offers the rows that an index names, the most relevant first.
    fn look_up(&self, query: &Query, session_id: Option<&str>, offer: &mut Offer<'_>) -> Result<ControlFlow<()>> {
        let by_words = query.for_word_index().map(|terms| (WORD_INDEX, terms, query.is_plain_words()));
        let by_trigrams = || query.for_trigram_index().map(|terms| (TRIGRAM_INDEX, terms, false));
        let Some((index, terms, vouched)) = by_words.or_else(by_trigrams) else { return Ok(Continue(())) };
        if meta(&self.conn, "fts_stale")?.is_some() || !self.schema()?.index_is_attached(index) {
            return Ok(Continue(()));
        }
        let within = in_session("+rowid", session_id);
        let matching = format!("SELECT bm25({index}), rowid FROM {index} WHERE {index} MATCH ?1 AND {within}");
        // A heap orders only as many rows as are taken. The bits of a positive float rise with it.
        let scored = |row: &Row<'_>| Ok((row.get::<_, f64>(0)?.abs().to_bits(), row.get(1)?));
        let mut ranked: BinaryHeap<(u64, i64)> =
            self.conn.prepare_cached(&matching)?.query_map((terms, session_id), scored)?.collect::<Result<_, _>>()?;
        while let Some((_, id)) = ranked.pop() {
            if offer(id, vouched)?.is_break() {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Offers the rows whose bytes could hold the terms, the newest first.
    fn scan(&self, query: &Query, session_id: Option<&str>, roles: Option<&str>, offer: &mut Offer<'_>) -> Result<()> {
        let mut scan = self.conn.prepare_cached(&format!(
            "SELECT id, content, tool_calls, tool_name FROM messages WHERE {OF_ROLES} AND {} ORDER BY id DESC",
            in_session("id", session_id)
        ))?;
        let mut rows = scan.query((roles, session_id))?;
        while let Some(row) = rows.next()? {
            let stored = [bytes_at(row, 1)?, bytes_at(row, 2)?, bytes_at(row, 3)?];
            if query.may_fit(&stored) && offer(row.get(0)?, false)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// Takes a row's id, and whether an index vouches for it. Breaks once there are enough hits.
type Offer<'a> = dyn FnMut(i64, bool) -> Result<ControlFlow<()>> + 'a;

/// `?1` is a JSON list of roles, or NULL for all.
const OF_ROLES: &str = "(?1 IS NULL OR role IN (SELECT value FROM json_each(?1)))";

/// `?2` is the session's id, or NULL for all.
fn in_session(id: &str, session_id: Option<&str>) -> String {
    match session_id {
        Some(_) => format!("{id} IN (SELECT id FROM messages WHERE session_id = ?2)"),
        None => "?2 IS NULL".to_owned(),
    }
}

fn bytes_at<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a [u8]> {
    Ok(bytes_of(row.get_ref(column)?).unwrap_or_default())
}
