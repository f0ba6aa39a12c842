//! Commands that move sessions out of a store and back.

mod backup;
mod export;
mod freeze;
mod import;
mod thaw;

use anyhow::Result;
use clap::Subcommand;
use secateur::ReadOnlyStore;
use secateur::transfer::{Failure, Located, Selection};

use super::inspect::FilterFlags;
use crate::commands::Global;
use crate::config::Config;
use crate::failure::{failed, misused};
use crate::ui::{self, text};

/// How many sessions a note names before it only counts them.
const NAMED: usize = 5;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Freeze(Box<freeze::Args>),
    Thaw(Box<thaw::Args>),
    Export(Box<export::Args>),
    Import(import::Args),
    Backup(backup::Args),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Freeze(args) => args.run(global),
            Self::Thaw(args) => args.run(global),
            Self::Export(args) => args.run(global),
            Self::Import(args) => args.run(global),
            Self::Backup(args) => args.run(global),
        }
    }
}

impl Global {
    /// The full id of a session that a command is to change, which it can only in the store.
    pub(crate) fn thawed_session(store: &ReadOnlyStore, id_or_prefix: &str) -> Result<String> {
        match store.locate(id_or_prefix)? {
            Located { id, frozen: false, .. } => Ok(id),
            Located { id, .. } => {
                Err(failed(format!("session {id:?} is frozen"), "`secateur sessions thaw` brings it back"))
            }
        }
    }
}

/// The three ways to choose sessions for `freeze` and `thaw`.
#[derive(Debug, clap::Args)]
struct Choice {
    /// Sessions, each by its id or a unique start of it
    #[arg(value_name = "SESSION")]
    ids: Vec<String>,
    /// Every session
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// List the sessions, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Archived sessions are always included; accepted as `prune` has it
    #[arg(long, hide = true)]
    include_archived: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Choice {
    /// `None` if nothing was said.
    fn selection(&self) -> Result<Option<Selection>> {
        Ok(match (self.ids.is_empty(), self.filter.is_empty()) {
            (false, false) => return Err(both_ids_and_filters()),
            (false, true) => Some(Selection::Ids(self.ids.clone())),
            (true, false) => Some(matching(&self.filter)?),
            (true, true) => self.all.then_some(Selection::All),
        })
    }
}

fn both_ids_and_filters() -> anyhow::Error {
    misused("sessions were named and filters were given too", "use one or the other")
}

/// These commands lose nothing, so unlike `prune` they do not pass over archived and pinned sessions.
fn matching(flags: &FilterFlags) -> Result<Selection> {
    let mut filter = flags.to_filter()?;
    (filter.include_archived, filter.include_pinned) = (true, true);
    Ok(Selection::Matching(filter.into()))
}

/// A config that cannot be read is ignored by Hermes too, which then goes by its defaults.
fn retention_days(global: &Global) -> Option<u64> {
    let config = Config::load(global).inspect_err(|error| ui::warn(format_args!("{error:#}")));
    let release = global.open_to_read().ok().and_then(|store| store.hermes_release().ok());
    config
        .unwrap_or_else(|_| Config::defaults())
        .retention_days_given(release != Some(secateur::HermesRelease::Current))
}

/// Such as `2 sessions (a, b)`.
fn naming(ids: &[impl AsRef<str>]) -> String {
    let named: Vec<_> = ids.iter().take(NAMED).map(|id| text::line(id.as_ref())).collect();
    let more = if ids.len() > NAMED { ", ..." } else { "" };
    format!("{} ({}{more})", text::counted(ids.len() as u64, "session"), named.join(", "))
}

fn sessions_and_rows(sessions: usize, rows: u64) -> String {
    format!("{} with {}", text::counted(sessions as u64, "session"), text::counted(rows, "row"))
}

fn note_new_titles<'a>(titles: impl IntoIterator<Item = (&'a String, &'a String)>) {
    for (id, title) in titles {
        ui::note(format_args!("the title of session {} was taken, so it is now {title:?}", text::line(id)));
    }
}

/// Fails if any part of the work did, after naming each.
fn require_no_failures(failures: &[Failure]) -> Result<()> {
    let Some((last, others)) = failures.split_last() else { return Ok(()) };
    for (failure, next) in others.iter().zip(&failures[1..]) {
        ui::error(&failure.error);
        failure.hint.iter().filter(|_| failure.hint != next.hint).for_each(ui::hint);
    }
    Err(failed(&last.error, last.hint.as_deref().unwrap_or("run the command again")))
}
