//! Choosing the sessions to export, from the store and from its cold file.

use std::collections::HashSet;

use serde::Serialize;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::StrayIds;
use crate::error::{Error, ErrorKind, Failure, Result};
use crate::hermes::cell::Cell;
use crate::hermes::filter::Selection;
use crate::hermes::lineage::Family;
use crate::setters::setters;
use crate::transfer::redact::Redaction;

/// The file format of an export.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExportFormat {
    /// Hermes's format: one session a line, with every row. Importing it restores every byte.
    #[default]
    Jsonl,
    /// The whole history as Markdown, for people to read.
    Markdown,
    /// The whole history, as one page that needs no other file.
    Html,
    /// One `{"messages": [...]}` a line, with the live transcript. The originals of its stubs are under `secateur`.
    Openai,
}

/// What [`export`](crate::ReadOnlyStore::export) writes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The file format.
    pub format: ExportFormat,
    /// Export only the user's messages. Supported for [`ExportFormat::Jsonl`], with one prompt a line, and for
    /// Markdown.
    pub user_prompts_only: bool,
    /// Also export the other segments of each session's chain. In Markdown, a chain is one file.
    pub whole_chains: bool,
    /// Replace files that exist. The store and its side files are never replaced.
    pub overwrite: bool,
    /// Mask secrets in every field, and mark the export as redacted. No scan finds every secret.
    pub redaction: Option<Redaction>,
}

setters!(ExportOptions {
    with_format => format: ExportFormat,
    with_user_prompts_only => user_prompts_only: bool,
    with_whole_chains => whole_chains: bool,
    with_overwrite => overwrite: bool,
    with_redaction => redaction: some Redaction,
});

/// The sessions that [`export`](crate::ReadOnlyStore::export) will write.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan writes nothing until it is applied"]
pub struct ExportPlan {
    /// Their ids, frozen ones included.
    pub sessions: Vec<String>,
    /// The ids among them that have messages in the store, but no session row.
    pub orphans: Vec<String>,
    /// How many sessions match the filter, but are left out because they have not ended.
    pub open_left_out: u64,
    /// Damage that was found while planning, and the sessions that it keeps out of the plan.
    pub failures: Vec<Failure>,
    /// The ids as stored, grouped by the Markdown file that they would share.
    #[serde(skip)]
    pub(super) groups: Vec<Vec<Cell>>,
    #[serde(skip)]
    pub(super) is_whole_store: bool,
}

/// Plans an export. `reader` must include the frozen sessions.
pub(crate) fn plan(reader: &dyn Reader, selection: &Selection, options: &ExportOptions) -> Result<ExportPlan> {
    let mut plan = ExportPlan { is_whole_store: *selection == Selection::All, ..ExportPlan::default() };
    let named = match selection {
        Selection::Ids(typed) => typed.iter().map(|id| reader.resolve(id)).collect::<Result<_>>()?,
        _ => Vec::new(),
    };
    if matches!(selection, Selection::Ids(_)) && !options.whole_chains {
        plan.add(named.into_iter().map(|id| vec![id.into()]));
        return Ok(plan);
    }
    let family = readable_family(reader, &mut plan.failures)?;
    let faults = reader.frozen_faults()?;
    faults.mismatch.iter().for_each(|fault| tracing::warn!("{fault}"));
    plan.failures.extend(faults.losses());
    let members = match selection {
        Selection::All => family.those(|_| true),
        Selection::Ids(_) => named.iter().filter_map(|id| family.position(id)).collect(),
        Selection::Matching(filter) => {
            let matches = filter.apply(&family, reader.release()?, |_| true);
            plan.open_left_out = matches.open;
            matches.taken
        }
    };
    let mut groups: Vec<_> = match options.whole_chains {
        true => family.chains_of(&members),
        false => members.iter().map(|&at| vec![at]).collect(),
    };
    // Another program may have linked the sessions of two users.
    if matches!(selection, Selection::Matching(filter) if filter.user.is_some()) {
        for group in &mut groups {
            let chosen = Vec::from_iter(group.iter().copied().filter(|at| members.contains(at)).take(1));
            group.retain(|&at| chosen.iter().all(|&chosen| family.may_link(chosen, at)));
        }
    }
    groups.sort_by_key(|group| !family.sessions[group[0]].frozen);
    plan.add(groups.iter().map(|group| group.iter().map(|&at| family.sessions[at].id.clone().into()).collect()));
    if *selection == Selection::All {
        let StrayIds { unnameable, orphaned } = match reader.stray_ids() {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                plan.failures.push(Failure::general(&error.at("messages that have lost their session may be missing")));
                StrayIds::default()
            }
            ids => ids?,
        };
        plan.orphans = orphaned.iter().map(name_of).collect();
        plan.add(unnameable.into_iter().chain(orphaned).map(|id| vec![id]));
    }
    Ok(plan)
}

/// All sessions, or in a damaged store those whose own rows can be read.
fn readable_family(reader: &dyn Reader, failures: &mut Vec<Failure>) -> Result<Family> {
    match reader.family() {
        Err(error) if error.kind() == ErrorKind::Damaged && !error.concerns_cold_file() => {
            failures.push(Failure::general(&error.at("the list of sessions may be incomplete")));
        }
        family => return family,
    }
    let mut sessions = Vec::new();
    for id in reader.readable_ids()? {
        match reader.entry(&id) {
            Err(error) if error.kind() == ErrorKind::Damaged => failures.push(left_out(&id, error)),
            entry => sessions.extend(entry?),
        }
    }
    Ok(Family::new(sessions))
}

pub(super) fn left_out(session_id: &str, error: Error) -> Failure {
    Failure::of(session_id, &error.at(format_args!("session {session_id:?} is left out")))
}

pub(super) fn name_of(id: &Cell) -> String {
    id.text().map(String::from).or(id.number().map(|number| number.to_string())).unwrap_or_default()
}

impl ExportPlan {
    /// Adds groups of sessions, skipping any session that is already in the plan.
    fn add(&mut self, groups: impl IntoIterator<Item = Vec<Cell>>) {
        let key = |id: &Cell| format!("{id:?}");
        let mut known: HashSet<_> = self.groups.iter().flatten().map(key).collect();
        for mut group in groups {
            group.retain(|id| known.insert(key(id)));
            self.sessions.extend(group.iter().map(name_of));
            if !group.is_empty() {
                self.groups.push(group);
            }
        }
    }
}
