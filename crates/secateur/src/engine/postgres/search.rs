//! Finds the candidate rows for a search: in the word index, and then, if that cannot be enough, by a scan.

use super::link::{Statement, Transaction, column};
use super::{rows, words};
use crate::engine::query::{Among, Candidate, CandidateQuery, Flow, MORE, Select, VisitCandidate, more_if};
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::hermes::limits::INDEXED_RESULT_CHARS;
use crate::hermes::searchable::SEARCHED_COLUMNS;
use crate::hermes::version::Version;
use crate::terms::{Fit, longest_ascii_run};

/// Up to this many rows, it is quicker to look at the words of each than to ask an index of the whole store.
const FEW_ROWS: i64 = 20_000;
const ROWS_PER_FETCH: usize = 64;

pub(super) fn candidates(
    tx: &Transaction<'_>,
    query: &CandidateQuery<'_>,
    visit: &mut VisitCandidate<'_>,
) -> Result<()> {
    let terms = query.terms;
    let (indexed, unindexed): (Vec<_>, Vec<_>) = terms.iter().map(words::of_term).partition(|it| !it.is_empty());
    let index_is_enough = if terms.takes_any { unindexed.is_empty() } else { !indexed.is_empty() };
    let has_few_rows = has_few_rows(tx, query)?;
    if !indexed.is_empty() && fetch(tx, query, in_index(query, indexed, has_few_rows), visit)?.is_break() {
        return Ok(());
    }
    if query.among == Among::Indexed {
        return Ok(());
    }
    let mut scan = within_scope(query);
    if index_is_enough && query.has_word_match.get() {
        scan = scan.then(&format!(" AND (words @> $?){}", past_index(has_few_rows)), vec![words::UNINDEXED]);
    }
    // Escaping leaves ASCII letters and digits as they are.
    let patterns = terms.iter().map(|term| format!("%{}%", longest_ascii_run(&term.text).to_ascii_lowercase()));
    let has_runs = format!(
        " AND lower(encode(coalesce(content, '') || cells, 'escape') COLLATE \"C\") LIKE {}($?)
         ORDER BY \"timestamp\" DESC NULLS LAST, id DESC",
        if terms.takes_any { "ANY" } else { "ALL" }
    );
    fetch(tx, query, scan.then(&has_runs, Vec::from_iter(patterns)), visit).map(drop)
}

fn wanted_sessions(query: &CandidateQuery<'_>) -> Option<Vec<Vec<u8>>> {
    let several = query.wanted_sessions.map(|ids| ids.iter().map(|id| id.as_bytes().to_vec()).collect());
    query.session_id.map(|id| vec![id.as_bytes().to_vec()]).or(several)
}

fn within_scope(query: &CandidateQuery<'_>) -> Statement {
    // A withdrawn tool result may be the original of a stub, so those are offered too.
    let mut select = Statement::new(
        "SELECT session_id, id FROM secateur.messages WHERE (active <> 0 OR compacted = 1 OR role = 'tool')",
    );
    if let Some(sessions) = wanted_sessions(query) {
        select = select.then(" AND session_id = ANY($?)", sessions);
    }
    match query.roles {
        [] => select,
        roles => select.then(" AND role = ANY($?)", Vec::from_iter(roles.iter().map(|role| role.as_bytes().to_vec()))),
    }
}

/// The rows with the most terms come first, and of those the ones with the fewest other words.
fn in_index(query: &CandidateQuery<'_>, terms: Vec<Vec<i32>>, has_few_rows: bool) -> Statement {
    let groups = if query.terms.takes_any { terms } else { vec![terms.concat()] };
    let mut select = within_scope(query).then_sql(" AND (false");
    for hashes in &groups {
        select = select.then(" OR words @> $?", hashes.clone());
    }
    select = select.then_sql(&format!("){} ORDER BY ", past_index(has_few_rows)));
    if groups.len() > 1 {
        select = groups.into_iter().fold(select, |select, hashes| select.then("(words @> $?)::int + ", hashes));
        select = select.then_sql("0 DESC, ");
    }
    select.then_sql("word_count, \"timestamp\" DESC NULLS LAST, id DESC")
}

/// An ending for a condition. The planner cannot use an index for a condition under `IS TRUE`.
fn past_index(has_few_rows: bool) -> &'static str {
    if has_few_rows { " IS TRUE" } else { "" }
}

fn has_few_rows(tx: &Transaction<'_>, query: &CandidateQuery<'_>) -> Result<bool> {
    let Some(sessions) = wanted_sessions(query) else { return Ok(false) };
    let count = "SELECT coalesce(sum(last_row_id), 0) <= $2 FROM secateur.sessions WHERE id = ANY($1)";
    tx.query(Statement::new(count).with(sessions).with(FEW_ROWS))?.first().map_or(Ok(false), |row| column(row, 0))
}

/// Visits the rows whose keys `select` gives, in its order.
fn fetch(
    tx: &Transaction<'_>,
    query: &CandidateQuery<'_>,
    mut select: Statement,
    visit: &mut VisitCandidate<'_>,
) -> Flow {
    select.sql.insert_str(0, "DECLARE candidates NO SCROLL CURSOR FOR ");
    tx.queue(select)?;
    let mut flow = MORE?;
    while flow.is_continue() {
        let keys = tx.query(Statement::new(format!("FETCH {ROWS_PER_FETCH} FROM candidates")))?;
        let sessions = keys.iter().map(|key| column(key, 0)).collect::<Result<Vec<Vec<u8>>>>()?;
        let ids = keys.iter().map(|key| column(key, 1)).collect::<Result<Vec<i64>>>()?;
        let bodies = format!(
            "SELECT {} FROM unnest($1, $2) WITH ORDINALITY AS wanted (session_id, id, place)
             JOIN secateur.messages USING (session_id, id) ORDER BY place",
            rows::page_list(Select::All)
        );
        let found =
            if ids.is_empty() { Vec::new() } else { tx.query(Statement::new(bodies).with(sessions).with(ids))? };
        for row in &found {
            flow = rows::with_values(tx, row, |row| offer(row, query, visit))?;
            if flow.is_break() {
                break;
            }
        }
        if keys.len() < ROWS_PER_FETCH {
            break;
        }
    }
    tx.queue(Statement::script("CLOSE candidates"))?;
    more_if(flow.is_continue())
}

fn offer(stored: &tokio_postgres::Row, query: &CandidateQuery<'_>, visit: &mut VisitCandidate<'_>) -> Flow {
    let session_id = CellRef::Text(column(stored, 0)?);
    rows::visit_row(stored, Select::These(&Version::COLUMNS), |row| {
        let texts = SEARCHED_COLUMNS.map(|name| row.bytes(name));
        let terms = query.terms;
        let is_long_result = row.bytes("role") == b"tool" && texts[0].len() > INDEXED_RESULT_CHARS;
        let needs_loose_match = terms.is_plain_words() && !is_long_result && terms.fit(&texts) != Fit::Words;
        visit(Candidate { session_id, row, matched_by_index: needs_loose_match && words::match_loosely(terms, texts) })
    })
}
