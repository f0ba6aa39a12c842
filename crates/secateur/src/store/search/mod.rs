//! Search over live and archived text: the indexes first, then a scan of what they cannot see.

pub(crate) mod hits;
pub(crate) mod query;

use rusqlite::types::ValueRef;
use serde::Deserialize;

use super::cell::{Cell, bytes_of};
use super::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use super::schema::{LIVE, VISIBLE};
use super::{ReadOnlyStore, meta};
use crate::error::Result;
use crate::message::MessageId;
pub use hits::Hit;
use hits::{Candidate, Hits};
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
            let schema = self.schema()?;
            let usable = meta(&self.conn, "fts_stale")?.is_none();
            let by_words = query.for_word_index().map(|terms| (WORD_INDEX, terms, query.is_plain_words()));
            let by_trigrams = || query.for_trigram_index().map(|terms| (TRIGRAM_INDEX, terms, false));
            let lookup = by_words.or_else(by_trigrams).filter(|(index, ..)| usable && schema.index_is_attached(index));
            let mut fetch = self.conn.prepare_cached(&self.select_candidates("id = ?3")?)?;
            let roles = (!search.roles.is_empty()).then(|| serde_json::Value::from(search.roles.clone()).to_string());

            if let Some((index, terms, vouched)) = &lookup {
                let within = match search.session_id {
                    Some(_) => "AND +rowid IN (SELECT id FROM messages WHERE session_id = ?2)",
                    None => "AND ?2 IS NULL",
                };
                let ranked = format!(
                    "SELECT rowid FROM {index} WHERE {index} MATCH ?1 {within} ORDER BY bm25({index}), rowid DESC"
                );
                let mut ranked = self.conn.prepare_cached(&ranked)?;
                let mut ids = ranked.query((terms, &search.session_id))?;
                while let Some(id) = ids.next()?.filter(|_| !hits.is_full()) {
                    offer_all(fetch.query((&roles, &search.session_id, id.get::<_, i64>(0)?))?, &mut hits, *vouched)?;
                }
            }
            if !hits.is_full() && !search.indexed_only {
                let within = match search.session_id {
                    Some(_) => "id IN (SELECT id FROM messages WHERE session_id = ?2) ORDER BY id DESC",
                    None => "?2 IS NULL ORDER BY id DESC",
                };
                let mut scan = self.conn.prepare_cached(&self.select_candidates(within)?)?;
                offer_all(scan.query((&roles, &search.session_id))?, &mut hits, false)?;
            }
            Ok(())
        })?;
        Ok(hits.into_hits())
    }

    /// `?1` is a JSON list of roles, or NULL for all.
    fn select_candidates(&self, condition: &str) -> Result<String> {
        let kind = self.schema()?.message_column_or_null("display_kind");
        Ok(format!(
            "SELECT id, session_id, role, timestamp, {LIVE}, tool_call_id, content, tool_name, tool_calls FROM messages
             WHERE (?1 IS NULL OR role IN (SELECT value FROM json_each(?1))) AND {VISIBLE} AND {kind} IS NOT 'hidden'
             AND {condition}"
        ))
    }
}

fn offer_all(mut rows: rusqlite::Rows<'_>, hits: &mut Hits<'_>, vouched: bool) -> Result<()> {
    while let Some(row) = rows.next()?.filter(|_| !hits.is_full()) {
        let bytes = |at| row.get_ref(at).map(|value: ValueRef<'_>| bytes_of(value).unwrap_or_default());
        let candidate = Candidate {
            id: MessageId(row.get(0)?),
            session_id: bytes(1)?,
            role: bytes(2)?,
            timestamp: row.get::<_, Cell>(3)?.number(),
            live: row.get(4)?,
            tool_call_id: bytes(5)?,
            content: bytes(6)?,
            tool_name: bytes(7)?,
            tool_calls: bytes(8)?,
        };
        hits.offer(&candidate, vouched);
    }
    Ok(())
}
