//! Choosing sessions by id, by filter or all at once.

use anyhow::Result;
use secateur::transfer::Selection;

use super::filter::FilterFlags;
use crate::failure::misused;

/// The three ways to choose sessions for `freeze` and `thaw`.
#[derive(Debug, clap::Args)]
pub(crate) struct Choice {
    /// Sessions, each by its id or a unique start of it
    #[arg(value_name = "SESSION")]
    pub(crate) ids: Vec<String>,
    /// Every session
    #[arg(long, conflicts_with = "ids")]
    pub(crate) all: bool,
    /// List the sessions, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Archived sessions are always included; accepted as `prune` has it
    #[arg(long, hide = true)]
    include_archived: bool,
    #[command(flatten)]
    pub(crate) filter: FilterFlags,
}

impl Choice {
    /// The chosen sessions; `None` if no id, filter or `--all` was given.
    pub(crate) fn selection(&self) -> Result<Option<Selection>> {
        Ok(match (self.ids.is_empty(), self.filter.is_empty()) {
            (false, false) => return Err(both_ids_and_filters()),
            (false, true) => Some(Selection::Ids(self.ids.clone())),
            (true, false) => Some(matching(&self.filter)?),
            (true, true) => self.all.then_some(Selection::All),
        })
    }
}

pub(crate) fn both_ids_and_filters() -> anyhow::Error {
    misused("sessions were named and filters were given too", "use one or the other")
}

/// The selection for `export`, `freeze` and `thaw`. They lose no data, so unlike `prune` they include archived and
/// pinned sessions.
pub(crate) fn matching(flags: &FilterFlags) -> Result<Selection> {
    let mut filter = flags.to_filter()?;
    (filter.include_archived, filter.include_pinned) = (true, true);
    Ok(Selection::Matching(filter.into()))
}
