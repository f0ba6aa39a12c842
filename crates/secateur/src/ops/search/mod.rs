//! Searching live and archived messages: first the search indexes, then a scan for text that they do not cover.

mod hits;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

pub use hits::Hit;
use hits::Hits;
use serde::Deserialize;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{Among, Candidate, CandidateQuery, RowQuery, more_if};
use crate::error::Result;
use crate::hermes::standing::Standings;
use crate::hermes::version::Version;
use crate::ops::client::Client;
use crate::setters::setters;
use crate::terms::Terms;

/// What to look for.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Search {
    /// Terms that must all occur, in any letter case. `"Double quotes"` make a phrase, a final `*` matches any ending,
    /// and all other punctuation is matched literally.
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

setters!(Search {
    with_session_id => session_id: some_into String,
    with_roles => roles: Vec<String>,
    with_limit => limit: usize,
    with_indexed_only => indexed_only: bool,
});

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

/// Searches the sessions in the store, but not the frozen ones.
pub(crate) fn search_stored(client: &Client, search: &Search) -> Result<Vec<Hit>> {
    let among = if search.indexed_only { Among::Indexed } else { Among::Stored };
    client.read(|reader| search_among(reader, search, among))
}

pub(crate) fn search_frozen(client: &Client, search: &Search) -> Result<Vec<Hit>> {
    client.read_with_frozen(|reader| {
        reader.frozen_faults()?.log();
        search_among(reader, search, Among::Frozen)
    })
}

fn search_among(reader: &dyn Reader, search: &Search, among: Among) -> Result<Vec<Hit>> {
    let terms = Terms::parse(&search.query)?;
    let query = CandidateQuery { terms: &terms, session_id: search.session_id.as_deref(), roles: &search.roles, among };
    let mut hits = Hits::new(&terms, search.limit);
    let mut standings = HashMap::new();
    reader.candidates(&query, &mut |candidate| {
        hits.offer(&candidate, |version| is_searchable(reader, &candidate, version, &mut standings))?;
        more_if(!hits.is_full())
    })?;
    Ok(hits.into_hits())
}

/// Whether a row that is not live should appear in results. For a withdrawn row or a twin, that depends on the
/// session's other rows, which are read once and cached in `sessions`.
fn is_searchable(
    reader: &dyn Reader,
    candidate: &Candidate<'_>,
    row: &Version,
    sessions: &mut HashMap<Vec<u8>, Standings>,
) -> Result<bool> {
    let session = RowQuery::of(candidate.session_id);
    let standings = match sessions.entry(candidate.session_id.bytes().unwrap_or_default().to_vec()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(unknown) => {
            let may_be_twin = || -> Result<bool> {
                let at_that_time = reader.versions(&session.at_time(candidate.row.get("timestamp")))?;
                Ok(row.is_model_only || Standings::of(&at_that_time).is_twin(row))
            };
            if row.is_visible() && !may_be_twin()? {
                return Ok(true);
            }
            unknown.insert(Standings::of(&reader.versions(&session)?))
        }
    };
    Ok(standings.is_searchable(row))
}
