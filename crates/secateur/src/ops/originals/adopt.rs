//! Giving an heir twins of the originals that were found for it.

use std::collections::{BTreeMap, HashMap};

use super::find::{Claim, Inheritance, Need, inherited_across, inherited_by};
use super::summaries::behind_summaries;
use crate::engine::lookups::Lookups;
use crate::engine::query::{RowQuery, Select};
use crate::engine::{Reader, Writer};
use crate::error::Result;
use crate::hermes::columns::DISPLAY_COLUMNS;
use crate::hermes::lineage::reach;
use crate::hermes::record::Record;
use crate::hermes::row::RowState;
use crate::hermes::twin::{SHARED_WITH_STUB, twin_metadata};
use crate::ops::client::{Client, LockedSession};

/// The twins to add, by heir. Each has every column of its original, and no id yet.
pub(crate) fn twins_for(
    reader: &dyn Reader,
    mut inheritances: Vec<Inheritance>,
) -> Result<BTreeMap<String, Vec<Record>>> {
    inheritances.sort_by_cached_key(|it| match &it.need {
        Need::Twin(source, _) => Some((source.session.clone(), source.row)),
        Need::Row(_) => None,
    });
    let mut twins: BTreeMap<String, Vec<Record>> = BTreeMap::new();
    for Inheritance { heir, need, .. } in inheritances {
        let twin = match need {
            Need::Twin(source, claim) => {
                let original = reader.records(&RowQuery::of(&source.session).with_id(source.row))?.pop();
                original.map(|original| twin_of(original, &claim))
            }
            Need::Row(row) => Some(row),
        };
        twins.entry(heir).or_default().extend(twin);
    }
    Ok(twins)
}

/// The rows that would make this session's summaries independent of its ancestors.
pub(crate) fn rows_for_summaries(reader: &dyn Reader, session_id: &str) -> Result<Vec<Record>> {
    Ok(behind_summaries(reader, session_id)?.into_iter().map(|it| it.row).collect())
}

/// The twins that would make this session's stubs independent of its ancestors.
pub(crate) fn twins_to_adopt(reader: &dyn Reader, session_id: &str) -> Result<Vec<Record>> {
    Ok(twins_for(reader, inherited_by(reader, session_id)?)?.remove(session_id).unwrap_or_default())
}

/// `twins_to_adopt` with its own read transaction. Ancestors may be frozen, so call this before locking the session.
pub(crate) fn missing_twins(client: &Client, session_id: &str) -> Result<Vec<Record>> {
    client.read(|reader| reader.require_session(session_id))?;
    client.read_with_frozen(|reader| twins_to_adopt(reader, session_id))
}

fn twin_of(mut original: Record, claim: &Claim) -> Record {
    for column in DISPLAY_COLUMNS.into_iter().chain(["id"]) {
        original.take(column);
    }
    if *original.get("tool_call_id") == claim.call_id {
        SHARED_WITH_STUB.iter().zip(&claim.shared).for_each(|(column, cell)| original.set(column, cell.clone()));
    }
    let state = if claim.is_withdrawn { RowState::Withdrawn } else { RowState::Archived };
    state.flags().into_iter().for_each(|(column, cell)| original.set(column, cell));
    original.set("display_metadata", twin_metadata(original.metadata()));
    original.set("session_id", claim.heir.clone());
    original
}

/// Inserts twins from [`twins_for`], but none that the session has already. Returns how many it added.
pub(crate) fn add_twins(writer: &dyn Writer, session_id: &str, twins: &[Record]) -> Result<u64> {
    const COMPARED: [&str; 2] = ["tool_call_id", "content"];
    let mut missing = Vec::new();
    // The rows for a summary share one time.
    for twins in twins.chunk_by(|one, next| one.get("timestamp") == next.get("timestamp")) {
        let at_that_time = RowQuery::of(session_id).at_time(twins[0].get("timestamp"));
        let stored = writer.collect_rows(&at_that_time, Select::These(&COMPARED), |row| row.to_record())?;
        let is_stored =
            |twin: &Record| stored.iter().any(|row| COMPARED.iter().all(|name| row.get(name) == twin.get(name)));
        missing.extend(twins.iter().filter(|twin| !is_stored(twin)).cloned());
    }
    if !missing.is_empty() {
        writer.insert_records(session_id, &missing)?;
    }
    Ok(missing.len() as u64)
}

fn adopt(client: &mut Client, session_id: &str, twins: &[Record]) -> Result<u64> {
    if twins.is_empty() {
        return Ok(0);
    }
    client.write(session_id, |LockedSession { writer, .. }| {
        writer.require_session(session_id)?;
        add_twins(*writer, session_id, twins)
    })
}

/// Gives a session twins of the originals that only its ancestors have, and returns how many it added.
pub(crate) fn adopt_originals(client: &mut Client, session_id: &str) -> Result<u64> {
    let mut twins = missing_twins(client, session_id)?;
    twins.extend(client.read_with_frozen(|reader| rows_for_summaries(reader, session_id))?);
    adopt(client, session_id, &twins)
}

/// Makes each group of sessions independent of all ancestors outside it.
pub(crate) fn adopt_in_groups(client: &mut Client, groups: &[Vec<&str>]) -> Result<()> {
    let twins = client.read_with_frozen(|reader| {
        let family = reader.family()?;
        let numbered = groups.iter().enumerate().flat_map(|(number, group)| group.iter().map(move |id| (id, number)));
        let group_of: HashMap<_, _> =
            numbered.filter_map(|(id, number)| Some((family.position(id)?, number))).collect();
        let is_cut = |child, parent| group_of.get(&child) != group_of.get(&parent);
        let parted = group_of.keys().copied().filter(|&at| family.parent(at).is_some_and(|parent| is_cut(at, parent)));
        let mut heirs = reach(parted.collect(), |at| family.children(at).filter(|child| group_of.contains_key(child)));
        // A session left half frozen by an interrupted freeze already got its twins in that run.
        heirs.retain(|&at| !family.sessions[at].frozen);
        twins_for(reader, inherited_across(reader, &family, &heirs, is_cut)?)
    })?;
    twins.iter().try_for_each(|(session_id, twins)| adopt(client, session_id, twins).map(drop))
}
