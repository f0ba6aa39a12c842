//! `secateur sessions thaw`.

use anyhow::Result;
use secateur::transfer::{ThawPlan, ThawReport};
use serde_json::json;

use super::shared::choice::Choice;
use super::shared::phrases::naming;
use super::shared::phrases::note_new_titles;
use super::shared::phrases::sessions_and_rows;
use super::shared::retention::retention_days;
use crate::errors::require_no_failures;
use crate::failure::misused;
use crate::global::Global;
use crate::ui::{self, Bar, text};

/// Bring frozen sessions back into the store, where Hermes sees them
///
/// A chain comes back whole. A session that Hermes's retention would delete at once is pinned.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  secateur sessions thaw --all --dry-run\n  secateur sessions thaw 20260412_0930")]
pub(crate) struct Args {
    #[command(flatten)]
    choice: Choice,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let hint = "name sessions, give filters, or add --all; `secateur sessions list --frozen` lists what is frozen";
        let selection = self.choice.selection()?.ok_or_else(|| misused("no sessions were chosen", hint))?;
        let (store, days) = (global.open_to_read()?, retention_days(global));
        let plan = store.plan_thaw(&selection, days)?;
        if self.choice.dry_run {
            print_plan(global, &plan, &store.cold_path().to_string_lossy())?;
            return require_no_failures(&plan.failures);
        }
        drop(store);
        if plan.sessions.is_empty() && plan.failures.is_empty() {
            ui::note("no frozen session matches; `secateur sessions list --frozen` lists what is frozen");
        }
        let report = global.open_to_write()?.thaw(&plan, &Bar::start())?;
        global.ui().print(&report, |out| match report.sessions.len() {
            0 => writeln!(out, "No sessions were thawed."),
            count => writeln!(out, "Thawed {}.", sessions_and_rows(count, report.rows)),
        })?;
        note_differences(&report, days.unwrap_or_default());
        require_no_failures(&report.failures)
    }
}

fn print_plan(global: &Global, plan: &ThawPlan, cold_file: &str) -> Result<()> {
    let ids: Vec<_> = plan.sessions.iter().map(|session| &session.id).collect();
    let result = json!({"sessions": ids, "frozen": plan.sessions, "pinned": plan.past_retention, "cold_file": cold_file, "failures": plan.failures});
    let rows = plan.sessions.iter().map(|session| {
        let (title, active) =
            (session.title.clone().unwrap_or_default(), session.last_message_at.or(session.started_at));
        vec![
            session.id.clone(),
            session.source.clone(),
            title,
            text::time(active),
            text::count(session.rows),
            text::size(session.bytes),
        ]
    });
    let table = text::table(&["ID", "Source", "Title", "Last active", "Rows", "Text"], rows, 4);
    global.ui().print(&result, |out| match ids.len() {
        0 => writeln!(out, "No sessions to thaw."),
        count => writeln!(out, "{table}\nWould thaw {}.", text::counted(count as u64, "session")),
    })
}

fn note_differences(report: &ThawReport, days: u64) {
    let retention = format!("Hermes's retention deletes sessions that have been idle for {days} days");
    if !report.pinned.is_empty() {
        ui::note(format_args!("pinned {}, as {retention}", naming(&report.pinned)));
        ui::hint("a pinned session is not frozen again until `secateur sessions unpin` has freed it");
    }
    if !report.unprotected.is_empty() {
        ui::warn(format_args!(
            "from release 0.22 on, {retention}, and this store cannot pin {}",
            naming(&report.unprotected)
        ));
        ui::hint("`secateur config set sessions.auto_prune false` turns the retention off");
    }
    note_new_titles(&report.retitled);
    for (old, new) in &report.renamed {
        ui::note(format_args!(
            "the store has another session or version under the id {old:?}, so the frozen one is back as {new:?}"
        ));
    }
    if !report.renumbered.is_empty() {
        ui::note(format_args!(
            "this store has used the old row ids, so there are new ones in {}",
            naming(&report.renumbered)
        ));
    }
}
