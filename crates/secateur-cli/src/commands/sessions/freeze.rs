//! `secateur sessions freeze`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use secateur::catalog::Filter;
use secateur::transfer::{self, FreezeOptions, FreezePlan, FreezeReport, Selection, Staying};
use serde_json::json;

use super::shared::choice::Choice;
use super::shared::phrases::naming;
use super::shared::phrases::sessions_and_rows;
use super::shared::selection::confirm;
use super::shared::table::table;
use super::shared::when::days_ago;
use crate::failure::failed;
use crate::global::Global;
use crate::ui::{self, Bar, text};

/// Move ended sessions to a compressed cold file beside the store, and free their space
///
/// With no session, filter or --all, it takes those that have been idle for 90 days. A chain moves whole, and stays
/// whole if a segment is open, pinned or in use. Hermes sees a frozen session again only after `sessions thaw`;
/// `sessions show`, `search --frozen`, `export` and `context recall` read it where it is.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions freeze --older-than 30d --dry-run")]
pub(crate) struct Args {
    /// Work in short transactions, as beside a running Hermes; the file shrinks at the next `optimize`
    #[arg(long)]
    online: bool,
    /// Build the compact copy of the store in this folder
    #[arg(long, value_name = "FOLDER", conflicts_with = "online")]
    work_dir: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let selection = self.choice.selection()?.unwrap_or_else(|| {
            ui::note("taking the sessions that have been idle for 90 days; filters or --all take others");
            let mut filter = Filter::default();
            (filter.active_before, filter.include_archived) = (Some(days_ago(90.0)), true);
            Selection::Matching(filter.into())
        });
        let store = global.open_to_read()?;
        let (plan, cold_file) = (store.plan_freeze(&selection)?, store.cold_path());
        drop(store);
        if self.choice.dry_run {
            note_staying(&plan.staying);
            return print_plan(global, &plan, cold_file);
        }
        if !plan.sessions.is_empty() {
            confirm(global, "Freeze", &plan.sessions)?;
        } else if plan.staying.is_empty() {
            ui::note("no session in the store matches; `--all --dry-run` lists those that can be frozen");
        }
        let mut options = FreezeOptions::default();
        (options.online, options.work_dir) = (self.online, self.work_dir);
        let report = transfer::freeze(global.store_path()?, &plan, &options, &Bar::start())?;
        note_staying(&report.staying);
        print_report(global, &report)?;
        if matches!(selection, Selection::Ids(_)) && !report.staying.is_empty() {
            let hint = "only a session that has ended and is neither pinned nor in use can be frozen";
            return Err(failed(format!("not frozen: {}", naming(&ids_of(&report.staying))), hint));
        }
        Ok(())
    }
}

fn ids_of(staying: &[Staying]) -> Vec<&str> {
    staying.iter().map(|session| session.session_id.as_str()).collect()
}

fn note_staying(staying: &[Staying]) {
    let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
    staying.iter().for_each(|session| by_reason.entry(&session.reason).or_default().push(&session.session_id));
    by_reason
        .iter()
        .for_each(|(reason, ids)| ui::note(format_args!("left in the store because {reason}: {}", naming(ids))));
}

fn print_plan(global: &Global, plan: &FreezePlan, cold_file: PathBuf) -> Result<()> {
    let ids: Vec<_> = plan.sessions.iter().map(|session| &session.id).collect();
    let result = json!({"sessions": ids, "staying": plan.staying, "cold_file": cold_file.to_string_lossy()});
    let table = table(&plan.sessions);
    global.ui().print(&result, |out| match ids.len() {
        0 => writeln!(out, "No sessions to freeze."),
        count => writeln!(out, "{table}\nWould freeze {}.", text::counted(count as u64, "session")),
    })
}

fn print_report(global: &Global, report: &FreezeReport) -> Result<()> {
    global.ui().print(report, |out| {
        if report.sessions.is_empty() {
            return writeln!(out, "No sessions were frozen.");
        }
        writeln!(out, "Froze {}.", sessions_and_rows(report.sessions.len(), report.rows))?;
        writeln!(out, "Store:      {} -> {}", text::size(report.bytes_before), text::size(report.bytes_after))?;
        writeln!(
            out,
            "Cold file:  {}  {}",
            text::size(report.cold_bytes),
            text::line(&report.cold_file.to_string_lossy())
        )
    })?;
    if !report.sessions.is_empty() {
        report.holders.iter().for_each(|holder| ui::note(format_args!("worked beside {holder}")));
        if report.online {
            ui::note("the store's file shrinks at the next `secateur sessions optimize`");
        }
        ui::note("Hermes sees a frozen session again only after `secateur sessions thaw`");
        ui::note("the cold file is now the only copy: `secateur sessions backup` saves it along with the store");
    }
    Ok(())
}
