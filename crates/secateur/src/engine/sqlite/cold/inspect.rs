//! Listing, searching and checking frozen sessions without thawing them.

use super::directory::{Directory, Place};
use super::{ColdFile, Frozen, FrozenSession, Reading, pairing};
use crate::engine::query::{Candidate, CandidateQuery, Flow, MORE, VisitCandidate, more_if};
use crate::engine::sqlite::cold::record::damaged;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::notes::Note;
use crate::engine::sqlite::tables::MESSAGES;
use crate::error::{Error, ErrorKind, Failure, Result};
use crate::hermes::cell::Cell;
use crate::hermes::record::RowRef;
use crate::hermes::searchable::SEARCHED_COLUMNS;
use crate::hermes::version::Version;
use crate::progress::{Progress, step};

/// The frozen sessions, in the order of their ids. Only the cold file's index is read.
pub(crate) fn frozen_sessions(store: &Db) -> Result<Vec<FrozenSession>> {
    let directory = Directory::of(store);
    let entries = directory.cold()?.map(|cold| cold.entries("")).transpose()?.unwrap_or_default();
    pairing::faults(store, directory.cold()?)?.log();
    Ok(entries.into_iter().map(|entry| entry.session).collect())
}

pub(crate) fn titles(directory: &Directory<'_>) -> Result<Vec<(String, String)>> {
    let mut sessions = directory.frozen("")?;
    sessions.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.session.started_at.map(f64::to_bits)));
    Ok(sessions.into_iter().filter_map(|(name, entry)| Some((name, entry.session.title?))).collect())
}

/// Visits the rows of the frozen sessions that may match, newest first. A damaged session is logged and skipped.
pub(crate) fn candidates(
    directory: &Directory<'_>,
    query: &CandidateQuery<'_>,
    visit: &mut VisitCandidate<'_>,
) -> Result<()> {
    let Some(cold) = directory.cold()? else { return Ok(()) };
    let mut sessions = directory.frozen(query.session_id.unwrap_or_default())?;
    sessions.retain(|(name, _)| query.session_id.is_none_or(|id| id == name));
    sessions.retain(|(name, _)| query.wanted_sessions.is_none_or(|wanted| wanted.contains(name)));
    sessions.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.session.last_message_at.map(f64::to_bits)));
    for (name, entry) in &sessions {
        match cold.with(entry, |frozen| offer_rows(frozen, name, query, visit)) {
            Err(error) if error.kind() == ErrorKind::Damaged => tracing::warn!("{error}"),
            Err(error) => return Err(error),
            Ok(flow) if flow.is_break() => break,
            Ok(_) => {}
        }
    }
    Ok(())
}

fn offer_rows(frozen: &Frozen<'_>, name: &str, query: &CandidateQuery<'_>, visit: &mut VisitCandidate<'_>) -> Flow {
    let CandidateQuery { terms, roles, .. } = query;
    if frozen.words().is_some_and(|words| !terms.may_be_among(&words)) {
        return MORE;
    }
    let names: Vec<_> = frozen.tables()[MESSAGES].columns.iter().map(|column| column.name.as_str()).collect();
    let mut wants_more = true;
    frozen.each_row(Reading::Newest(&Version::COLUMNS), |_, cells| {
        let row = RowRef { names: &names, cells: &cells.iter().map(Cell::as_ref).collect::<Vec<_>>() };
        let has_role = roles.is_empty() || roles.iter().any(|role| row.bytes("role") == role.as_bytes());
        if has_role && terms.may_fit(&SEARCHED_COLUMNS.map(|column| row.bytes(column))) {
            wants_more = visit(Candidate { session_id: name.into(), row, matched_by_index: false })?.is_continue();
        }
        more_if(wants_more)
    })?;
    more_if(wants_more)
}

/// Verifies every frozen session's checksums, and compares the cold file with the store's record of it.
pub(crate) fn check(store: &Db, progress: &dyn Progress) -> Result<Vec<Failure>> {
    let directory = Directory::of(store);
    let cold = match directory.cold() {
        Err(error) if error.kind() == ErrorKind::Damaged => return Ok(vec![Failure::general(&error)]),
        cold => cold?,
    };
    let mut failures = cold.map(|cold| verify(cold, progress)).transpose()?.unwrap_or_default();
    let faults = pairing::faults(store, cold)?;
    failures.extend(faults.missing.iter().chain(&faults.mismatch).map(Failure::general));
    for (id, _) in Note::Partial.all(&store.conn)? {
        if let Some(Place::Cold(_)) = directory.find(&id)? {
            let message = format!("a freeze or thaw of session {id:?} was cut short; the cold file has all of it");
            let error = Error::new(ErrorKind::Interrupted, message).with_hint("run that freeze or thaw again");
            failures.push(Failure::of(&id, &error));
        }
    }
    Ok(failures)
}

/// Verifies the checksums of every session in this file.
pub(crate) fn verify(cold: &ColdFile, progress: &dyn Progress) -> Result<Vec<Failure>> {
    let entries = cold.entries("")?;
    let mut failures = Vec::from_iter(cold.damage().map(|damage| Failure::general(&damaged(damage))));
    progress.stage("Checking the cold file", Some(entries.len() as u64));
    for entry in &entries {
        if let Err(error) = cold.with(entry, |frozen| frozen.verify()) {
            failures.push(Failure::of(&entry.session.id, &error));
        }
        step(progress, 1)?;
    }
    Ok(failures)
}
