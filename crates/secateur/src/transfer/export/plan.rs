//! Choosing the sessions to export, from the store and from its cold file.

use std::collections::HashSet;

use serde::Serialize;

use super::ExportOptions;
use crate::catalog::{Family, Members};
use crate::error::Result;
use crate::store::ReadOnlyStore;
use crate::store::cell::Cell;
use crate::transfer::freeze::plan::chains_of;
use crate::transfer::{Failure, Selection, view};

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
}

impl ReadOnlyStore {
    /// Plans to export these sessions. [`Selection::All`] also takes the messages that have lost their session.
    pub fn plan_export(&self, selection: &Selection, options: &ExportOptions) -> Result<ExportPlan> {
        let mut plan = ExportPlan::default();
        let named = match selection {
            Selection::Ids(typed) => typed.iter().map(|id| Ok(self.locate(id)?.id)).collect::<Result<_>>()?,
            _ => Vec::new(),
        };
        if matches!(selection, Selection::Ids(_)) && !options.whole_chains {
            plan.add(named.into_iter().map(|id| vec![id.into()]));
            return Ok(plan);
        }
        // Held from here on, so that no session moves between the two places while they are listed.
        let cold = self.cold()?;
        let summaries = cold.as_ref().map(|cold| view::of_summaries(cold, &mut plan.failures)).transpose()?.flatten();
        plan.failures.extend(cold.as_ref().and_then(Failure::in_file));
        for store in summaries.iter().chain([self]) {
            plan.add(store.read(|| store.chosen(selection, &named, options.whole_chains))?);
        }
        if *selection == Selection::All {
            plan.add(self.ids("SELECT id FROM sessions")?.into_iter().map(|id| vec![id]));
            let orphans = self.ids("SELECT DISTINCT session_id FROM messages EXCEPT SELECT id FROM sessions")?;
            plan.orphans = orphans.iter().map(name_of).collect();
            plan.add(orphans.into_iter().map(|id| vec![id]));
        }
        Ok(plan)
    }

    fn chosen(&self, selection: &Selection, named: &[String], whole_chains: bool) -> Result<Vec<Vec<Cell>>> {
        let family = Family::of(self)?;
        let members: Members = match selection {
            Selection::All => family.those(|_| true),
            Selection::Ids(_) => named.iter().filter_map(|id| family.position(id)).collect(),
            Selection::Matching(filter) => {
                self.select_sessions(filter)?.iter().filter_map(|session| family.position(&session.id)).collect()
            }
        };
        let groups =
            if whole_chains { chains_of(&family, &members) } else { members.iter().map(|&at| vec![at]).collect() };
        Ok(groups.iter().map(|group| group.iter().map(|&at| family.sessions[at].id.clone().into()).collect()).collect())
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
