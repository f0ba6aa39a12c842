//! Finds the candidate rows for a search: first in a search index, then by a scan for text that is not indexed.

use std::collections::BinaryHeap;

use crate::engine::query::{Among, Candidate, CandidateQuery, Flow, MORE, VisitCandidate, more_if};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::driver::cells_of;
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::meta::meta;
use crate::engine::sqlite::scan::{self, OF_ROLES};
use crate::engine::sqlite::schema::{VISIBLE, select_list};
use crate::error::Result;
use crate::hermes::record::RowRef;
use crate::hermes::version::Version;
use crate::terms::{Term, Terms};

/// A callback that takes a candidate's row id, and whether the word index has already matched every term.
type Offer<'a> = dyn FnMut(i64, bool) -> Flow + 'a;

pub(super) fn candidates(store: &Db, query: &CandidateQuery<'_>, visit: &mut VisitCandidate<'_>) -> Result<()> {
    let names = &Version::COLUMNS;
    // A withdrawn tool result may be the original of a stub, so those are offered too.
    let mut fetch = store.conn.prepare_cached(&format!(
        "SELECT {}, session_id FROM messages WHERE id = ?2 AND {OF_ROLES} AND ({VISIBLE} OR role = 'tool')",
        select_list(names, &store.schema()?.messages)
    ))?;
    let roles = (!query.roles.is_empty()).then(|| serde_json::json!(query.roles).to_string());
    let mut offer = |id: i64, matched_by_index: bool| {
        let mut found = fetch.query((&roles, id))?;
        let Some(result) = found.next()? else { return MORE };
        let row = RowRef { names, cells: &cells_of(result, names.len())? };
        visit(Candidate { session_id: result.get_ref(names.len())?.into(), row, matched_by_index })
    };
    if look_up(store, query, &mut offer)?.is_continue() && query.among != Among::Indexed {
        scan::newest_first(store, query, roles.as_deref(), &mut |id| offer(id, false))?;
    }
    Ok(())
}

/// Passes the rows that match in a search index to `offer`, the most relevant first.
fn look_up(store: &Db, query: &CandidateQuery<'_>, offer: &mut Offer<'_>) -> Flow {
    let terms = query.terms;
    let by_words = for_word_index(terms).map(|text| (WORD_INDEX, text, terms.is_plain_words()));
    let by_trigrams = || for_trigram_index(terms).map(|text| (TRIGRAM_INDEX, text, false));
    let Some((index, text, is_exact)) = by_words.or_else(by_trigrams) else { return MORE };
    if meta(&store.conn, "fts_stale")?.is_some() || !store.schema()?.index_is_attached(index) {
        return MORE;
    }
    let within = match query.session_id {
        Some(_) => "+rowid IN (SELECT id FROM messages WHERE session_id = ?2)",
        None => "?2 IS NULL",
    };
    let matching = format!("SELECT bm25({index}), rowid FROM {index} WHERE {index} MATCH ?1 AND {within}");
    // A heap avoids sorting rows that are never taken. Positive floats have the same order as their bit patterns.
    let scored = |row: &rusqlite::Row<'_>| Ok((row.get::<_, f64>(0)?.abs().to_bits(), row.get(1)?));
    let mut ranked: BinaryHeap<(u64, i64)> =
        store.conn.prepare_cached(&matching)?.query_map((text, query.session_id), scored)?.collect::<Result<_, _>>()?;
    while let Some((_, id)) = ranked.pop() {
        if offer(id, is_exact)?.is_break() {
            return more_if(false);
        }
    }
    MORE
}

/// An FTS5 query for the terms that the word index can look up, if there are any.
fn for_word_index(terms: &Terms) -> Option<String> {
    let phrase = |term: &Term| quoted_phrase(&term.text.replace('\0', " ")) + if term.is_prefix { "*" } else { "" };
    let phrases: Vec<_> = terms.iter().filter(|term| term.has_spaced_words()).map(phrase).collect();
    (!phrases.is_empty()).then(|| phrases.join(separator(terms)))
}

/// An FTS5 query for the trigram index, if every term is long enough for it.
fn for_trigram_index(terms: &Terms) -> Option<String> {
    let phrase =
        |term: &Term| (term.text.chars().count() >= 3 && !term.text.contains('\0')).then(|| quoted_phrase(&term.text));
    Some(terms.iter().map(phrase).collect::<Option<Vec<_>>>()?.join(separator(terms)))
}

fn quoted_phrase(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

fn separator(terms: &Terms) -> &'static str {
    if terms.takes_any { " OR " } else { " " }
}
