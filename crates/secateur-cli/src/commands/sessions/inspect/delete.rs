//! `secateur sessions delete` and `prune`.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::Result;
use secateur::ErrorKind;
use secateur::catalog::SessionEntry;
use secateur::deletion::{DeletePlan, DeleteReport, HandedOn};
use secateur::maintain::holders;
use serde::Serialize;

use super::selection::{confirm, note_spared, write_selection};
use super::{FilterFlags, when};
use crate::commands::Global;
use crate::failure::failed;
use crate::ui::{self, Bar, text};

/// Delete sessions for good, frozen or not, with their subagents' sessions
///
/// The other segments of a conversation stay, and so do its branches. They keep the originals behind their stubs.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions delete 20261001_0930 --dry-run")]
pub(crate) struct DeleteArgs {
    /// Each session's id, or a unique start of it
    #[arg(value_name = "SESSION", required = true)]
    sessions: Vec<String>,
    #[command(flatten)]
    how: How,
}

/// Delete whole sessions for good: by default those that ended and have been idle for 90 days
///
/// `sessions freeze` frees the same space and keeps them; `context prune` shortens tool results. Any filter lifts the
/// 90 days. Open, pinned and archived sessions stay, as does every segment of a conversation whose continuation stays.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions prune --source cron --older-than 30d --dry-run")]
pub(crate) struct PruneArgs {
    #[command(flatten)]
    how: How,
    /// Also delete archived sessions
    #[arg(long)]
    include_archived: bool,
    /// Also delete pinned sessions
    #[arg(long)]
    include_pinned: bool,
    /// Instead delete gateway sessions that were opened and never used, by default after 30 days
    #[arg(long)]
    never_active: bool,
    /// Go ahead although another process holds the store
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Debug, clap::Args)]
struct How {
    /// List what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also clear the text from the search indexes and undo files now. This rewrites the whole store
    #[arg(long)]
    erase: bool,
}

/// A session that goes, with what goes or moves because of it.
#[derive(Serialize)]
struct Deleted<'a> {
    #[serde(flatten)]
    session: &'a SessionEntry,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    handed_on: Vec<&'a HandedOn>,
}

impl DeleteArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let store = global.open_to_read()?;
        let located: Result<Vec<_>, _> =
            self.sessions.iter().map(|typed| store.locate(typed).map(|it| it.id)).collect();
        if !self.how.dry_run && located.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            global.open_to_write()?.tidy_cold_file()?;
        }
        let plan = store.plan_delete_several(&located?)?;
        drop(store);
        for pinned in plan.sessions.iter().filter(|session| session.pinned) {
            ui::warn(format_args!("session {} is pinned", pinned.id));
        }
        self.how.carry_out(global, plan)
    }
}

impl PruneArgs {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        ui::note("this deletes whole sessions for good; `secateur sessions freeze` frees the space and keeps them");
        let plan = self.plan(global)?;
        note_spared(plan.spared);
        if !plan.listed_with_others.is_empty() {
            let ids = text::line(&plan.listed_with_others.join(", "));
            ui::note(format_args!(
                "left alone as Hermes lists each as one conversation with a session that stays: {ids}"
            ));
        }
        if !self.how.dry_run && !self.force && !plan.sessions.is_empty() {
            let names: Vec<_> = holders(global.store_path()?)?.iter().map(ToString::to_string).collect();
            if !names.is_empty() {
                let message = format!("the store is open in {}; nothing was deleted", names.join(" and "));
                return Err(failed(message, "stop Hermes first, or add --force, which holds up its writes meanwhile"));
            }
        }
        self.how.carry_out(global, plan)
    }

    fn plan(&self, global: &Global) -> Result<DeletePlan> {
        let (mut filter, store) = (self.filter.to_filter()?, global.open_to_read()?);
        (filter.include_archived, filter.include_pinned) = (self.include_archived, self.include_pinned);
        if self.never_active {
            filter.active_before.get_or_insert(when::days_ago(30.0));
            return Ok(store.plan_delete_never_active(&filter)?);
        }
        if self.filter.is_empty() {
            filter.active_before = Some(when::days_ago(90.0));
        }
        Ok(store.plan_delete_matching(&filter)?)
    }
}

impl How {
    fn carry_out(&self, global: &Global, mut plan: DeletePlan) -> Result<()> {
        plan.erase = self.erase;
        note_consequences(&plan);
        let sessions = plan.all();
        if self.dry_run || sessions.is_empty() {
            return print(global, &plan, &sessions, "Would delete");
        }
        confirm(global, "Delete", &sessions)?;
        let report = global.open_to_write()?.delete_sessions(&plan, &Bar::start())?;
        print(global, &plan, &report.sessions, "Deleted")?;
        self.note_what_is_left(&plan, &report)
    }

    fn note_what_is_left(&self, plan: &DeletePlan, report: &DeleteReport) -> Result<()> {
        report.traces.iter().for_each(|trace| ui::note(text::line(&trace.message)));
        let is_erasable = report.traces.iter().any(|trace| trace.kind.is_erasable());
        if !self.erase {
            ui::hint("`secateur sessions optimize` returns the space and clears the indexes; --erase does so at once");
        } else if is_erasable {
            let hint = "stop Hermes and run `secateur sessions optimize`; remove any undo file named above";
            return Err(failed("the sessions are deleted, but not every trace could be erased", hint));
        }
        match plan.files.len() - report.files.len() {
            0 => Ok(()),
            left => {
                let message =
                    format!("the sessions are deleted, but {} could not be", text::counted(left as u64, "file"));
                Err(failed(message, "remove the files named above by hand"))
            }
        }
    }
}

fn note_consequences(plan: &DeletePlan) {
    for HandedOn { from, to, handles, .. } in &plan.handed_on {
        let handles: Vec<_> = handles.iter().map(ToString::to_string).collect();
        let originals = text::counted(handles.len() as u64, "original");
        let (from, to) = (text::line(from), text::line(to));
        ui::note(format_args!("session {to} stays, and keeps {originals} from {from}: {}", handles.join(" ")));
    }
    for file in &plan.files {
        ui::note(format_args!("this also deletes {}", text::line(&file.path.to_string_lossy())));
    }
    for file in plan.undo_files.iter().filter(|_| plan.erase) {
        let file = text::line(&file.to_string_lossy());
        ui::note(format_args!("this also takes their rows out of {file}, and deletes it if it has no others"));
    }
}

fn print(global: &Global, plan: &DeletePlan, sessions: &[SessionEntry], verb: &str) -> Result<()> {
    let mut listed: Vec<_> =
        sessions.iter().map(|session| Deleted { session, files: Vec::new(), handed_on: Vec::new() }).collect();
    let positions: HashMap<_, _> = sessions.iter().enumerate().map(|(at, session)| (&session.id, at)).collect();
    for file in &plan.files {
        positions.get(&file.session_id).inspect(|&&at| listed[at].files.push(file.path.to_string_lossy()));
    }
    for originals in &plan.handed_on {
        positions.get(&originals.from).inspect(|&&at| listed[at].handed_on.push(originals));
    }
    global.ui().print(&listed, |out| write_selection(out, sessions, verb))
}
