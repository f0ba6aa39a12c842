//! Moving frozen sessions back into the store. One leaves the cold file only after the store has all of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use super::cold::{ColdFile, ColdWriter, Entry, FrozenSession};
use super::cold_record::Mismatch;
use super::directory::{Directory, Place};
use super::restore::{Restore, Thawed};
use super::steps::Steps;
use super::{Failure, Selection};
use crate::catalog::{Family, Members, SessionEntry};
use crate::disk::folder_of;
use crate::error::{ErrorKind, Result};
use crate::progress::{Progress, step};
use crate::store::{ReadOnlyStore, Store};
use crate::work::space;

/// The sessions that [`Store::thaw`] will bring back.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct ThawPlan {
    /// The sessions, chain by chain.
    pub sessions: Vec<FrozenSession>,
    /// The ids of those that Hermes's retention would delete, and that are therefore to be pinned.
    pub past_retention: Vec<String>,
    /// The damage that has shown so far.
    pub failures: Vec<Failure>,
}

/// What a thaw did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ThawReport {
    /// The ids of the sessions that are back.
    pub sessions: Vec<String>,
    /// Their rows of `messages`.
    pub rows: u64,
    /// The cold file, which is removed along with its last session.
    #[serde(serialize_with = "crate::maintain::serialize_paths")]
    pub cold_file: PathBuf,
    /// The sessions that were pinned, since Hermes's retention would have deleted them.
    pub pinned: Vec<String>,
    /// Those that need a pin, in a store of a Hermes that has none.
    pub unprotected: Vec<String>,
    /// The new titles of sessions whose own had been taken, by id.
    pub retitled: BTreeMap<String, String>,
    /// The new ids of sessions whose own is that of another session or another version, by old id.
    pub renamed: BTreeMap<String, String>,
    /// The sessions whose rows have new ids, as this is not the store that they left.
    pub renumbered: Vec<String>,
    /// Damage to the file, and the sessions that stay frozen.
    pub failures: Vec<Failure>,
}

impl ReadOnlyStore {
    /// Plans to thaw these sessions, each with the other segments of its chain.
    ///
    /// `retention_days` is Hermes's setting of that name, or `None` if its retention is off.
    pub fn plan_thaw(&self, selection: &Selection, retention_days: Option<u64>) -> Result<ThawPlan> {
        let directory = Directory::of(self);
        let mut plan = ThawPlan::default();
        let named = match selection {
            Selection::Ids(typed) => typed.iter().map(|id| frozen_name(&directory, id)).collect::<Result<_>>()?,
            _ => HashSet::new(),
        };
        let family = directory.family(&mut plan.failures)?;
        let damaged: HashSet<_> = plan.failures.iter().filter_map(|failure| failure.session_id.clone()).collect();
        let mut mismatch = Mismatch::between(self, directory.cold()?)?;
        if let Selection::Ids(_) = selection {
            plan.failures.retain(|failure| failure.session_id.as_ref().is_some_and(|id| named.contains(id)));
            mismatch = Mismatch::default();
        }
        // Thawing is how a foreign or older file is emptied, so only what it lacks is a failure.
        let lacking = Mismatch { missing: mismatch.missing, ..Mismatch::default() };
        plan.failures.extend(lacking.errors(self).iter().map(Failure::general));
        let Some(cold) = directory.cold()? else { return Ok(plan) };
        plan.failures.extend(Failure::in_file(cold));

        // Also the redundant copies of sessions in the store, which a thaw drops.
        let mut entries = HashMap::new();
        for entry in cold.all_entries()?.values() {
            entries.extend(family.position(&directory.identity(entry)?.name).map(|at| (at, &entry.session)));
        }
        let is_frozen =
            |session: &SessionEntry| family.position(&session.id).is_some_and(|at| entries.contains_key(&at));
        let asked = match selection {
            Selection::All => family.those(is_frozen),
            Selection::Ids(_) => family.those(|session| named.contains(&session.id) && is_frozen(session)),
            Selection::Matching(filter) => self.matches_among(&family, filter, is_frozen)?.taken,
        };
        let old = retention_days.map(|days| self.idle_once_thawed(&family, days)).transpose()?.unwrap_or_default();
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

    /// The ids of the sessions that Hermes's retention would delete if none were frozen.
    fn idle_once_thawed(&self, family: &Family, days: u64) -> Result<HashSet<String>> {
        let mut sessions = family.sessions.clone();
        sessions.iter_mut().for_each(|session| session.frozen = false);
        let thawed = Family::new(sessions);
        Ok(self.idle_for(&thawed, days as f64)?.iter().map(|&at| thawed.sessions[at].id.clone()).collect())
    }
}

/// The id that the session goes by which was frozen under this one, or else that of the session which it names.
fn frozen_name(directory: &Directory<'_>, typed: &str) -> Result<String> {
    match directory.cold_entry(typed)? {
        Some(entry) => Ok(directory.identity(&entry)?.name),
        None => match (directory.frozen(typed)?.as_slice(), directory.find(typed)?) {
            ([(only, _)], None) if !typed.is_empty() => Ok(only.clone()),
            _ => Ok(directory.resolve(typed)?.0),
        },
    }
}

/// These sessions and those that current Hermes's ledger ties to them.
fn with_tied(asked: &Members, entries: &HashMap<usize, &FrozenSession>) -> Members {
    let mut conversations: HashMap<_, Vec<usize>> = HashMap::new();
    for (&at, session) in entries {
        session.conversation.iter().for_each(|conversation| conversations.entry(conversation).or_default().push(at));
    }
    let tied = asked.iter().filter_map(|at| conversations.remove(entries.get(at)?.conversation.as_ref()?));
    tied.flatten().chain(asked.iter().copied()).collect()
}

/// The frozen children of a session that is about to get another id.
fn children_of(store: &ReadOnlyStore, cold: &ColdFile, parent: &Entry) -> Result<Vec<String>> {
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

impl Store {
    /// Brings the planned sessions back with every row and column, under their old ids, in short transactions.
    ///
    /// If the store has another session or another version under that id, both are kept and nothing is merged.
    /// A session that is damaged, or that this store has no columns for, stays frozen and is named in the report.
    pub fn thaw(&mut self, plan: &ThawPlan, progress: &dyn Progress) -> Result<ThawReport> {
        let report =
            ThawReport { cold_file: self.cold_path(), failures: plan.failures.clone(), ..ThawReport::default() };
        let Some(mut cold) = ColdWriter::open(self.path())? else { return Ok(report) };
        let free_pages = self.size_bytes()? - space::bytes_in_use(self)?;
        let needed: u64 = plan.sessions.iter().map(|session| session.bytes).sum();
        space::require_room(folder_of(&report.cold_file), needed.saturating_sub(free_pages))?;

        progress.stage("Thawing", Some(plan.sessions.iter().map(|session| session.rows).sum()));
        let old: HashSet<_> = plan.past_retention.iter().collect();
        let mut run = Run { steps: Steps::new(progress), report, thawed: Thawed::new(), new_parents: Vec::new() };
        let outcome = plan.sessions.iter().try_for_each(|session| {
            match run.thaw_one(self, &cold, &session.id, old.contains(&session.id)) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported | ErrorKind::Stale) =>
                {
                    run.report.failures.push(Failure::of(&session.id, &error));
                }
                outcome => outcome?,
            }
            step(progress, session.rows)
        });
        cold.remove(run.thawed.keys());
        let relinked =
            run.new_parents.into_iter().try_for_each(|(child, parent)| cold.set_parent(&child, Some(parent)));
        let committed = relinked.and_then(|()| self.commit_cold(&mut cold));
        outcome.and(committed).map(|()| run.report)
    }
}

/// A thaw in progress.
struct Run<'a> {
    steps: Steps<'a>,
    report: ThawReport,
    thawed: Thawed,
    /// Frozen sessions whose parent is back under another id, each with that id.
    new_parents: Vec<(String, String)>,
}

impl Run<'_> {
    fn thaw_one(&mut self, store: &mut Store, cold: &ColdWriter, id: &str, needs_pin: bool) -> Result<()> {
        let Some(entry) = cold.get(id) else { return Ok(()) };
        let mut restore = Restore::prepare(store, cold, entry, &self.thawed)?;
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
