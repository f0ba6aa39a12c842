//! Confirming and applying the plan of `delete` or `prune`, and reporting what is left.

use super::selection::{confirm, write_selection};
use crate::failure::failed;
use crate::global::Global;
use crate::ui::{self, Bar, text};
use anyhow::{Context, Result};
use secateur::catalog::SessionEntry;
use secateur::deletion::{DeletePlan, DeleteReport, HandedOn};
use serde::Serialize;
use std::borrow::Cow;
use std::collections::HashMap;

#[derive(Debug, clap::Args)]
pub(crate) struct DeletionFlags {
    /// List what would be deleted, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Also clear the text from the search indexes and undo files now. This rewrites the whole store
    #[arg(long)]
    erase: bool,
}

/// A deleted session in the JSON output, with its deleted files and the originals copied from it to other sessions.
#[derive(Serialize)]
struct Deleted<'a> {
    #[serde(flatten)]
    session: &'a SessionEntry,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    handed_on: Vec<&'a HandedOn>,
}

impl DeletionFlags {
    pub(crate) fn carry_out(&self, global: &Global, mut plan: DeletePlan) -> Result<()> {
        if self.erase {
            global.store_path().context("--erase")?;
        }
        plan.erase = self.erase;
        note_consequences(&plan);
        let sessions = plan.all();
        if self.erase && sessions.is_empty() {
            ui::note("nothing is erased; `secateur sessions optimize` clears what earlier deletions left in the store");
        }
        if self.dry_run || sessions.is_empty() {
            return print(global, &plan, &sessions, "Would delete");
        }
        confirm(global, "Delete", &sessions)?;
        let report = global.open_to_write()?.delete_sessions(&plan, &Bar::start())?;
        print(global, &plan, &report.sessions, "Deleted")?;
        self.note_what_is_left(global, &plan, &report)
    }

    fn note_what_is_left(&self, global: &Global, plan: &DeletePlan, report: &DeleteReport) -> Result<()> {
        report.traces.iter().for_each(|trace| ui::note(text::line(&trace.message)));
        let is_erasable = report.traces.iter().any(|trace| trace.kind.is_erasable());
        if !self.erase && !global.is_on_server() {
            ui::hint("`secateur sessions optimize` returns the space and clears the indexes; --erase does so at once");
        } else if is_erasable {
            let hint = "do what the notes above say, or else stop Hermes and run `secateur sessions optimize`";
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
