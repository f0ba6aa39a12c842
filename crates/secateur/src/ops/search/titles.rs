//! Hits for the sessions whose titles match.

use super::{Hit, Search};
use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::RowQuery;
use crate::error::{ErrorKind, Result};
use crate::hermes::row::RowState;
use crate::ops::list::first_prompt;
use crate::terms::{Fit, Terms};

/// A hit for each of these ids and titles that matches at least as well as `least`, up to the search's limit.
pub(super) fn hits(
    reader: &dyn Reader,
    titles: &[(String, String)],
    terms: &Terms,
    least: Fit,
    search: &Search,
) -> Result<Vec<Hit>> {
    let mut hits = Vec::new();
    for (id, title) in titles.iter().filter(|(_, title)| terms.fit(&[title.as_bytes()]) >= least) {
        if hits.len() == search.limit {
            break;
        }
        match hit(reader, id, title, terms) {
            // The search of the messages has logged this.
            Err(error) if error.kind() == ErrorKind::Damaged && error.concerns_cold_file() => {}
            hit => hits.extend(hit?.filter(|hit| search.roles.is_empty() || search.roles.contains(&hit.role))),
        }
    }
    Ok(hits)
}

/// `None` for a session with no messages.
fn hit(reader: &dyn Reader, id: &str, title: &str, terms: &Terms) -> Result<Option<Hit>> {
    let rows = RowQuery::of(id);
    let first = first_prompt(reader, id.into())?.map_or(rows, |(prompt, _)| rows.with_id(prompt));
    Ok(reader.first_row(&first)?.map(|first| Hit {
        session_id: id.to_owned(),
        message_id: first.id,
        role: first.row.get("role").text().unwrap_or_default().into_owned(),
        snippet: terms.snippet(&[title.as_bytes()]),
        timestamp: first.row.get("timestamp").number(),
        live: first.state == RowState::Live,
        handle: None,
        title: None,
        in_title: true,
        inside_words: false,
        missing_terms: if terms.takes_any { terms.missing_in(&[title.as_bytes()]) } else { Vec::new() },
    }))
}
