//! Searching live and archived messages: first the search indexes, then a scan for text that they do not cover.

mod hits;
mod titles;

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

pub use hits::Hit;
use hits::Hits;
use serde::Deserialize;

use crate::engine::Reader;
use crate::engine::lookups::{Lookups, titles_of};
use crate::engine::query::{Among, Candidate, CandidateQuery, RowQuery, more_if};
use crate::error::{Error, Result};
use crate::hermes::filter::Filter;
use crate::hermes::standing::Standings;
use crate::hermes::version::Version;
use crate::ops::client::Client;
use crate::ops::owned::as_owner;
use crate::setters::setters;
use crate::terms::{Fit, Terms};

/// How many partial matches are compared, at the least, to choose the best.
const PARTIAL_POOL: usize = 500;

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
    /// Look only in the sessions that meet these conditions, whether or not they are open, pinned or archived.
    pub filter: Option<Filter>,
    /// After the messages that have every term, also return those that have the most of them.
    pub any: bool,
    /// Look only in the sessions of this owner.
    pub owner: Option<String>,
}

setters!(Search {
    with_session_id => session_id: some_into String,
    with_roles => roles: Vec<String>,
    with_limit => limit: usize,
    with_indexed_only => indexed_only: bool,
    with_filter => filter: some Filter,
    with_any => any: bool,
    with_owner => owner: some_into String,
});

impl Default for Search {
    fn default() -> Self {
        Self {
            query: String::new(),
            session_id: None,
            roles: Vec::new(),
            limit: 20,
            indexed_only: false,
            filter: None,
            any: false,
            owner: None,
        }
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
    client.read(|reader| as_owner(reader, search.owner.as_deref(), |reader| search_among(reader, search, among)))
}

pub(crate) fn search_frozen(client: &Client, search: &Search) -> Result<Vec<Hit>> {
    client.read_with_frozen(|reader| {
        reader.frozen_faults()?.log();
        as_owner(reader, search.owner.as_deref(), |reader| search_among(reader, search, Among::Frozen))
    })
}

fn search_among(reader: &dyn Reader, search: &Search, among: Among) -> Result<Vec<Hit>> {
    let mut terms = Terms::parse(&search.query)?;
    let wanted = search.filter.as_ref().map(|filter| sessions_meeting(filter, reader)).transpose()?;
    let mut titles = match &search.session_id {
        Some(id) => titles_of(reader.entry(id)?, among),
        None => reader.titles(among)?,
    };
    titles.retain(|(id, _)| is_among(&wanted, id));
    let find = |terms: &Terms, search: &Search| {
        let messages = message_hits(reader, terms, search, &wanted, among)?;
        let least = if messages.is_empty() { Fit::InsideWords } else { Fit::Words };
        let of_titles = titles::hits(reader, &titles, terms, least, search)?;
        // A title is often its session's first words. Then the message's own hit is enough.
        let listed: HashSet<_> = messages.iter().map(place).collect();
        let mut hits: Vec<_> = of_titles.into_iter().filter(|hit| !listed.contains(&place(hit))).collect();
        hits.extend(messages);
        Ok::<_, Error>(hits)
    };
    let mut hits = find(&terms, search)?;
    if search.any && hits.len() < search.limit && terms.iter().count() > 1 {
        terms.takes_any = true;
        let mut partial = find(&terms, &search.clone().with_limit(search.limit.max(PARTIAL_POOL)))?;
        let listed: HashSet<_> = hits.iter().map(|hit| (hit.session_id.clone(), hit.message_id)).collect();
        partial.retain(|hit| !listed.contains(&(hit.session_id.clone(), hit.message_id)));
        partial.sort_by_key(|hit| hit.missing_terms.len());
        hits.extend(partial);
    }
    hits.truncate(search.limit);
    let titles: HashMap<_, _> = titles.into_iter().collect();
    hits.iter_mut().for_each(|hit| hit.title = titles.get(&hit.session_id).cloned());
    Ok(hits)
}

/// The same for all copies of a message, except those that were given a new time.
fn place(hit: &Hit) -> (String, String, Option<u64>) {
    (hit.session_id.clone(), hit.role.clone(), hit.timestamp.map(f64::to_bits))
}

fn sessions_meeting(filter: &Filter, reader: &dyn Reader) -> Result<HashSet<String>> {
    let filter = filter.clone().with_include_open(true).with_include_archived(true).with_include_pinned(true);
    let family = reader.family()?;
    let taken = filter.apply(&family, reader.release()?, |_| true).taken;
    Ok(taken.iter().map(|&at| family.sessions[at].id.clone()).collect())
}

fn is_among(wanted: &Option<HashSet<String>>, session_id: &str) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted.contains(session_id))
}

fn message_hits(
    reader: &dyn Reader,
    terms: &Terms,
    search: &Search,
    wanted: &Option<HashSet<String>>,
    among: Among,
) -> Result<Vec<Hit>> {
    let has_word_match = Cell::new(false);
    let query = CandidateQuery {
        terms,
        session_id: search.session_id.as_deref(),
        wanted_sessions: wanted.as_ref(),
        roles: &search.roles,
        among,
        has_word_match: &has_word_match,
    };
    let mut hits = Hits::new(terms, search.limit);
    let mut standings = HashMap::new();
    reader.candidates(&query, &mut |candidate| {
        if is_among(wanted, &candidate.session_id.text().unwrap_or_default()) {
            hits.offer(&candidate, |version| is_searchable(reader, &candidate, version, &mut standings))?;
        }
        has_word_match.set(!hits.is_empty());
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
