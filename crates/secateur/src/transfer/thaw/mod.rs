//! Moving frozen sessions back into the store. One leaves the cold file only after the store has all of it.

pub(super) mod restore;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use super::cold::{ColdFile, ColdWriter, FrozenSession};
use super::freeze::plan::chains_of;
use super::frozen::only_one;
use super::{Failure, Selection, view};
use crate::catalog::{Family, Members};
use crate::disk::folder_of;
use crate::error::{ErrorKind, Result};
use crate::progress::{Progress, step};
use crate::store::{ReadOnlyStore, Store};
use crate::transfer::steps::Steps;
use crate::work::space;
use restore::Restore;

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
    pub cold_file: PathBuf,
    /// The sessions that were pinned, since Hermes's retention would have deleted them.
    pub pinned: Vec<String>,
    /// Those that need a pin, in a store of a Hermes that has none.
    pub unprotected: Vec<String>,
    /// The new titles of sessions whose own had been taken, by id.
    pub retitled: BTreeMap<String, String>,
    /// The new ids of sessions whose own had been taken, by old id.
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
        let (cold, mut plan) = (self.cold()?, ThawPlan::default());
        let named = self.frozen_ids(cold.as_ref(), selection)?;
        let Some(cold) = cold else { return Ok(plan) };
        let summaries = view::of_summaries(&cold, &mut plan.failures)?;
        if let Selection::Ids(_) = selection {
            plan.failures.retain(|failure| failure.session_id.as_ref().is_some_and(|id| named.contains(id)));
        }
        plan.failures.extend(Failure::in_file(&cold));
        let Some(summaries) = summaries else { return Ok(plan) };
        let family = Family::of(&summaries)?;
        let asked: Members = match selection {
            Selection::All => family.those(|_| true),
            Selection::Ids(_) => family.those(|session| named.contains(&session.id)),
            Selection::Matching(filter) => {
                summaries.select_sessions(filter)?.iter().filter_map(|session| family.position(&session.id)).collect()
            }
        };
        let old = retention_days.map(|days| summaries.idle_for(&family, days as f64)).transpose()?.unwrap_or_default();
        let mut all: BTreeMap<_, _> =
            cold.entries("")?.into_iter().map(|it| (it.session.id.clone(), it.session)).collect();
        for at in chains_of(&family, &asked).into_iter().flatten() {
            plan.sessions.extend(all.remove(&family.sessions[at].id));
            plan.past_retention.extend(old.contains(&at).then(|| family.sessions[at].id.clone()));
        }
        Ok(plan)
    }

    /// The full ids of the named sessions. One that is in the store instead needs nothing.
    fn frozen_ids(&self, cold: Option<&ColdFile>, selection: &Selection) -> Result<HashSet<String>> {
        let (Selection::Ids(typed), mut ids) = (selection, HashSet::new()) else { return Ok(HashSet::new()) };
        for typed in typed {
            let entries = cold.map(|cold| cold.entries(typed)).transpose()?.unwrap_or_default();
            let is_exact = entries.first().is_some_and(|entry| entry.session.id == *typed);
            if entries.is_empty() || !is_exact && self.find_session(typed)?.is_some() {
                self.resolve_session(typed)?;
            } else {
                ids.insert(only_one(entries.into_iter().map(|entry| entry.session.id).collect(), typed)?);
            }
        }
        Ok(ids)
    }
}

impl Store {
    /// Brings the planned sessions back with every row and column, under their old ids, in short transactions.
    ///
    /// A session that is damaged, or that this store has no columns for, stays frozen and is named in the report.
    pub fn thaw(&mut self, plan: &ThawPlan, progress: &dyn Progress) -> Result<ThawReport> {
        let mut report =
            ThawReport { cold_file: self.cold_path(), failures: plan.failures.clone(), ..ThawReport::default() };
        let Some(mut cold) = ColdWriter::open(self.path())? else { return Ok(report) };
        let free_pages = self.size_bytes()? - space::bytes_in_use(self)?;
        let needed: u64 = plan.sessions.iter().map(|session| session.bytes).sum();
        space::require_room(folder_of(&report.cold_file), needed.saturating_sub(free_pages))?;

        progress.stage("Thawing", Some(plan.sessions.iter().map(|session| session.rows).sum()));
        let (old, mut done): (HashSet<_>, _) = (plan.past_retention.iter().collect(), Vec::new());
        let mut steps = Steps::new(progress);
        let outcome = plan.sessions.iter().try_for_each(|session| {
            match self.thaw_one(&cold, &session.id, old.contains(&session.id), &mut steps, &mut report) {
                Ok(()) => done.push(&session.id),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported | ErrorKind::Stale) =>
                {
                    report.failures.push(Failure::of(&session.id, &error));
                }
                Err(error) => return Err(error),
            }
            step(progress, session.rows)
        });
        outcome.and(cold.remove(done)).map(|()| report)
    }

    fn thaw_one(
        &mut self,
        cold: &ColdWriter,
        id: &str,
        pin: bool,
        steps: &mut Steps<'_>,
        report: &mut ThawReport,
    ) -> Result<()> {
        let Some(entry) = cold.get(id) else { return Ok(()) };
        let (new_id, restored) = cold.with(entry, |frozen| {
            let restore = Restore::prepare(self, frozen, pin)?;
            Ok((restore.id.clone(), restore.run(self, steps)?))
        })?;
        report.rows += entry.session.rows;
        report.renamed.extend((new_id != id).then(|| (id.to_owned(), new_id.clone())));
        report.retitled.extend(restored.new_title.map(|title| (new_id.clone(), title)));
        report.renumbered.extend(restored.renumbered.then(|| new_id.clone()));
        if restored.pinned { &mut report.pinned } else { &mut report.unprotected }.extend(pin.then(|| new_id.clone()));
        report.sessions.push(new_id);
        Ok(())
    }
}
