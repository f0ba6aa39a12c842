//! Moving frozen sessions back into the store. A session leaves the cold file only once the store has all of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use super::put_back::{PutBack, Thawed};
use crate::disk::folder_of;
use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::sqlite::cold;
use crate::engine::sqlite::cold::directory::{Directory, Place};
use crate::engine::sqlite::cold::{ColdFile, ColdWriter, Entry, FrozenSession, pairing};
use crate::engine::sqlite::db::{Db, DbWriter};
use crate::engine::sqlite::maintain::upkeep::Mark;
use crate::engine::sqlite::reader::SqliteReader;
use crate::engine::sqlite::work::space;
use crate::engine::sqlite::work::steps::Steps;
use crate::error::{ErrorKind, Failure, Result};
use crate::hermes::filter::Selection;
use crate::hermes::lineage::{Family, Members};
use crate::hermes::retention::RETENTION_NOTICE_DAYS;
use crate::hermes::session_entry::SessionEntry;
use crate::progress::{Progress, step};

/// The sessions that [`Store::thaw`](crate::Store::thaw) will bring back.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct ThawPlan {
    /// The sessions, chain by chain.
    pub sessions: Vec<FrozenSession>,
    /// The ids of those that Hermes's retention would delete within a week, and that are therefore to be pinned.
    pub past_retention: Vec<String>,
    /// Damage that was found while planning.
    pub failures: Vec<Failure>,
}

/// What a thaw did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ThawReport {
    /// The ids of the sessions that are back.
    pub sessions: Vec<String>,
    /// The number of their rows in `messages`.
    pub rows: u64,
    /// The cold file's path. The file is deleted when its last session is thawed.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub cold_file: PathBuf,
    /// The sessions that were pinned, since Hermes's retention would have deleted them.
    pub pinned: Vec<String>,
    /// The sessions that retention would delete but that could not be pinned, as the store's schema has no pins.
    pub unprotected: Vec<String>,
    /// The new titles of sessions whose title was already in use, by session id.
    pub retitled: BTreeMap<String, String>,
    /// The new ids of sessions whose id was in use by another session or another version of the same one, by old id.
    pub renamed: BTreeMap<String, String>,
    /// The sessions whose rows got new ids, because they were frozen from a different store.
    pub renumbered: Vec<String>,
    /// Damage to the cold file, and the sessions that could not be thawed.
    pub failures: Vec<Failure>,
}

pub(crate) fn plan_thaw(store: &Db, selection: &Selection, retention_days: Option<u64>) -> Result<ThawPlan> {
    let locked = ColdFile::open(&cold::path_for(store.path()))?;
    let directory = Directory::with_cold(store, locked.as_ref());
    let reader = SqliteReader::with_frozen(store, Directory::with_cold(store, locked.as_ref()));
    let mut plan = ThawPlan::default();
    let named = match selection {
        Selection::Ids(typed) => typed.iter().map(|id| frozen_name(&reader, &directory, id)).collect::<Result<_>>()?,
        _ => HashSet::new(),
    };
    let family = Family::new(directory.all_entries(&mut plan.failures)?);
    let damaged: HashSet<_> = plan.failures.iter().filter_map(|failure| failure.session_id.clone()).collect();
    let mut faults = reader.frozen_faults()?;
    if let Selection::Ids(_) = selection {
        plan.failures.retain(|failure| failure.session_id.as_ref().is_some_and(|id| named.contains(id)));
        faults.missing = None;
    }
    // A cold file that is outdated or from another store can still be thawed, so a mismatch is only a warning.
    plan.failures.extend(faults.losses());
    let Some(cold) = &locked else { return Ok(plan) };

    if let Some(mismatch) = &faults.mismatch {
        tracing::warn!("{mismatch}");
    }

    // Includes cold copies of sessions that are already in the store. Thawing removes those copies.
    let mut entries = HashMap::new();
    for entry in cold.all_entries()?.values() {
        entries.extend(family.position(&directory.identity(entry)?.name).map(|at| (at, &entry.session)));
    }
    let is_frozen = |session: &SessionEntry| family.position(&session.id).is_some_and(|at| entries.contains_key(&at));
    let asked = match selection {
        Selection::All => family.those(is_frozen),
        Selection::Ids(_) => family.those(|session| named.contains(&session.id) && is_frozen(session)),
        Selection::Matching(filter) => filter.apply(&family, reader.release()?, is_frozen).taken,
    };
    let old = retention_days.map(|days| idle_once_thawed(&reader, &family, days)).transpose()?.unwrap_or_default();
    for at in family.chains_of(&with_tied(&asked, &entries)).into_iter().flatten() {
        if let Some(&session) = entries.get(&at).filter(|_| !damaged.contains(&family.sessions[at].id)) {
            plan.sessions.push(session.clone());
            if old.contains(&family.sessions[at].id) {
                plan.past_retention.push(session.id.clone());
            }
        }
    }
    Ok(plan)
}

/// The ids of the sessions that Hermes's retention would delete within a week if none were frozen.
fn idle_once_thawed(reader: &SqliteReader<'_>, family: &Family, days: u64) -> Result<HashSet<String>> {
    let mut sessions = family.sessions.clone();
    sessions.iter_mut().for_each(|session| session.frozen = false);
    let thawed = Family::new(sessions);
    Ok(reader
        .retention()?
        .idle_for(&thawed, days.saturating_sub(RETENTION_NOTICE_DAYS) as f64)
        .iter()
        .map(|&at| thawed.sessions[at].id.clone())
        .collect())
}

/// Resolves an id typed by the user to the session's current id. A frozen session wins over one in the store.
fn frozen_name(reader: &SqliteReader<'_>, directory: &Directory<'_>, typed: &str) -> Result<String> {
    match directory.cold_entry(typed)? {
        Some(entry) => Ok(directory.identity(&entry)?.name),
        None => match (directory.frozen(typed)?.as_slice(), directory.find(typed)?) {
            ([(only, _)], None) if !typed.is_empty() => Ok(only.clone()),
            _ => reader.resolve(typed),
        },
    }
}

/// Adds the frozen sessions that belong to the same conversation as an `asked` one in current Hermes's ledger.
fn with_tied(asked: &Members, entries: &HashMap<usize, &FrozenSession>) -> Members {
    let mut conversations: HashMap<_, Vec<usize>> = HashMap::new();
    for (&at, session) in entries {
        session.conversation.iter().for_each(|conversation| conversations.entry(conversation).or_default().push(at));
    }
    let tied = asked.iter().filter_map(|at| conversations.remove(entries.get(at)?.conversation.as_ref()?));
    tied.flatten().chain(asked.iter().copied()).collect()
}

/// The frozen children of a session that is about to get another id.
fn children_of(store: &Db, cold: &ColdFile, parent: &Entry) -> Result<Vec<String>> {
    let directory = Directory::with_cold(store, Some(cold));
    let id = &parent.session.id;
    let mut children = Vec::new();
    for child in cold.all_entries()?.values().filter(|child| child.session.parent_id.as_ref() == Some(id)) {
        if let Some(Place::Cold(_)) = directory.relative_of(child, id)? {
            children.push(child.session.id.clone());
        }
    }
    Ok(children)
}

pub(crate) fn thaw(store: &mut DbWriter, plan: &ThawPlan, progress: &dyn Progress) -> Result<ThawReport> {
    let report = ThawReport {
        cold_file: cold::path_for(store.path()),
        failures: plan.failures.clone(),
        ..ThawReport::default()
    };
    let Some(mut cold) = ColdWriter::open(store.path())? else { return Ok(report) };
    let free_pages = store.size_bytes()? - space::bytes_in_use(store)?;
    let needed: u64 = plan.sessions.iter().map(|session| session.bytes).sum();
    space::require_room(folder_of(&report.cold_file), needed.saturating_sub(free_pages))?;

    progress.stage("Thawing", Some(plan.sessions.iter().map(|session| session.rows).sum()));
    let old: HashSet<_> = plan.past_retention.iter().collect();
    let mut run = Run { steps: Steps::new(progress), report, thawed: Thawed::new(), new_parents: Vec::new() };
    let outcome = plan.sessions.iter().try_for_each(|session| {
        match run.thaw_one(store, &cold, &session.id, old.contains(&session.id)) {
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported | ErrorKind::Stale) => {
                run.report.failures.push(Failure::of(&session.id, &error));
            }
            outcome => outcome?,
        }
        step(progress, session.rows)
    });
    cold.remove(run.thawed.keys());
    let relinked = run.new_parents.into_iter().try_for_each(|(child, parent)| cold.set_parent(&child, Some(parent)));
    let committed = relinked.and_then(|()| pairing::commit(store, &mut cold));
    let noted = store.write(|tx| Mark::add_pending(tx, &run.report.sessions));
    outcome.and(committed).and(noted).map(|()| run.report)
}

/// A thaw in progress.
struct Run<'a> {
    steps: Steps<'a>,
    report: ThawReport,
    thawed: Thawed,
    /// Frozen sessions whose parent was thawed under a new id, as (child id, new parent id).
    new_parents: Vec<(String, String)>,
}

impl Run<'_> {
    fn thaw_one(&mut self, store: &mut DbWriter, cold: &ColdWriter, id: &str, needs_pin: bool) -> Result<()> {
        let Some(entry) = cold.get(id) else { return Ok(()) };
        let mut restore = PutBack::prepare(store, cold, entry, &self.thawed)?;
        if needs_pin {
            restore.pin(store)?;
        }
        let name = restore.identity.name.clone();
        let children = if name == id { Vec::new() } else { children_of(store, cold, entry)? };
        let restored = restore.run(store, &mut self.steps)?;
        self.new_parents.extend(children.into_iter().map(|child| (child, name.clone())));
        self.thawed.insert(id.to_owned(), name.clone());

        let report = &mut self.report;
        report.rows += entry.session.rows;
        if name != id {
            report.renamed.insert(id.to_owned(), name.clone());
        }
        report.retitled.extend(restored.new_title.map(|title| (name.clone(), title)));
        if restored.renumbered {
            report.renumbered.push(name.clone());
        }
        if needs_pin {
            if restored.pinned { &mut report.pinned } else { &mut report.unprotected }.push(name.clone());
        }
        report.sessions.push(name);
        Ok(())
    }
}
