//! Choosing the sessions to export, from the store and from its cold file.

use std::collections::HashSet;

use serde::Serialize;

use super::ExportOptions;
use crate::error::Result;
use crate::store::ReadOnlyStore;
use crate::store::cell::Cell;
use crate::transfer::cold_record::Mismatch;
use crate::transfer::directory::Directory;
use crate::transfer::{Failure, Selection};

/// The sessions that [`ReadOnlyStore::export`] will write.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan writes nothing until it is applied"]
pub struct ExportPlan {
    /// Their ids, frozen ones included.
    pub sessions: Vec<String>,
    /// The ids among them that have messages in the store, but no session.
    pub orphans: Vec<String>,
    /// The damage to the cold file that has shown so far.
    pub failures: Vec<Failure>,
    /// The ids as stored, grouped by the Markdown file that they would share.
    #[serde(skip)]
    pub(super) groups: Vec<Vec<Cell>>,
    #[serde(skip)]
    pub(super) is_whole_store: bool,
}

impl ReadOnlyStore {
    /// Plans to export these sessions. [`Selection::All`] also takes the messages that have lost their session.
    pub fn plan_export(&self, selection: &Selection, options: &ExportOptions) -> Result<ExportPlan> {
        let directory = Directory::of(self);
        let mut plan = ExportPlan { is_whole_store: *selection == Selection::All, ..ExportPlan::default() };
        let named = match selection {
            Selection::Ids(typed) => typed.iter().map(|id| Ok(directory.resolve(id)?.0)).collect::<Result<_>>()?,
            _ => Vec::new(),
        };
        if matches!(selection, Selection::Ids(_)) && !options.whole_chains {
            plan.add(named.into_iter().map(|id| vec![id.into()]));
            return Ok(plan);
        }
        // The damaged sessions are named when their turn comes.
        let family = directory.family(&mut Vec::new())?;
        let cold = directory.cold()?;
        plan.failures.extend(cold.and_then(Failure::in_file));
        let lacking = Mismatch { missing: Mismatch::between(self, cold)?.missing, ..Mismatch::default() };
        plan.failures.extend(lacking.errors(self).iter().map(Failure::general));
        let members = match selection {
            Selection::All => family.those(|_| true),
            Selection::Ids(_) => named.iter().filter_map(|id| family.position(id)).collect(),
            Selection::Matching(filter) => self.matches_among(&family, filter, |_| true)?.taken,
        };
        let mut groups: Vec<_> = match options.whole_chains {
            true => family.chains_of(&members),
            false => members.iter().map(|&at| vec![at]).collect(),
        };
        groups.sort_by_key(|group| !family.sessions[group[0]].frozen);
        plan.add(groups.iter().map(|group| group.iter().map(|&at| family.sessions[at].id.clone().into()).collect()));
        if *selection == Selection::All {
            plan.add(self.ids("SELECT id FROM sessions")?.into_iter().map(|id| vec![id]));
            let orphans = self.ids("SELECT DISTINCT session_id FROM messages EXCEPT SELECT id FROM sessions")?;
            plan.orphans = orphans.iter().map(name_of).collect();
            plan.add(orphans.into_iter().map(|id| vec![id]));
        }
        Ok(plan)
    }

    fn ids(&self, query: &str) -> Result<Vec<Cell>> {
        Ok(self.conn.prepare(query)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}

pub(super) fn name_of(id: &Cell) -> String {
    id.text().map(String::from).or(id.number().map(|number| number.to_string())).unwrap_or_default()
}

impl ExportPlan {
    /// Adds the sessions that it does not have yet.
    fn add(&mut self, groups: impl IntoIterator<Item = Vec<Cell>>) {
        let key = |id: &Cell| format!("{id:?}");
        let mut known: HashSet<_> = self.groups.iter().flatten().map(key).collect();
        for mut group in groups {
            group.retain(|id| known.insert(key(id)));
            self.sessions.extend(group.iter().map(name_of));
            self.groups.extend((!group.is_empty()).then_some(group));
        }
    }
}
