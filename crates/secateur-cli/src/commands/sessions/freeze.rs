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
use super::shared::profiles::Profiles;
use super::shared::retention::{ahead_of_retention, retention_days};
use super::shared::selection::confirm;
use super::shared::table::table;
use crate::failure::{failed, misused};
use crate::global::Global;
use crate::ui::{self, Bar, text};
use crate::when::days_ago;

/// Without a selection, a session is frozen after this many idle days at the latest.
const IDLE_DAYS: u64 = 90;

/// Move ended sessions to a compressed cold file beside the store, and free their space
///
/// With no session, filter or --all, it takes those that have been idle for 90 days, or that Hermes would delete
/// within a week. A chain moves whole, and stays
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
    /// Take only the messages that have lost their session, which --all includes
    #[arg(long, conflicts_with_all = ["all", "ids"])]
    orphans: bool,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    profiles: Profiles,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.profiles.run(global, |global| self.run_on_store(global))
    }

    fn selection(&self, global: &Global) -> Result<Selection> {
        match self.choice.selection()? {
            Some(Selection::Ids(_)) if self.profiles.all_profiles => {
                Err(misused("a session cannot be named with --all-profiles", "name its profile instead"))
            }
            Some(_) if self.orphans => Err(misused("--orphans cannot go with filters", "use one or the other")),
            Some(selection) => Ok(selection),
            None if self.orphans => Ok(Selection::Ids(Vec::new())),
            None => {
                let retention = global.is_in_hermes_home().then(|| retention_days(global)).flatten();
                let days = retention.map_or(IDLE_DAYS, ahead_of_retention).min(IDLE_DAYS);
                ui::note(format_args!(
                    "taking the sessions that have been idle for {days} days; filters or --all take others"
                ));
                let filter = Filter::default().with_active_before(days_ago(days as f64)).with_include_archived(true);
                Ok(Selection::Matching(filter.into()))
            }
        }
    }

    fn run_on_store(&self, global: &Global) -> Result<()> {
        let selection = self.selection(global)?;
        let store = global.open_to_read()?;
        let (mut plan, cold_file) = (store.plan_freeze(&selection)?, store.cold_path());
        let mut orphans =
            if self.orphans || selection == Selection::All { store.orphaned_sessions()? } else { Vec::new() };
        orphans.retain(|id| plan.sessions.iter().all(|session| session.id != *id));
        drop(store);
        if self.choice.dry_run {
            note_staying(&plan.staying);
            return print_plan(global, &plan, &orphans, cold_file);
        }
        if !plan.sessions.is_empty() {
            confirm(global, "Freeze", &plan.sessions)?;
        } else if plan.staying.is_empty() && orphans.is_empty() {
            ui::note("no session in the store matches; `--all --dry-run` lists those that can be frozen");
        }
        if !orphans.is_empty() {
            global.ui().confirm(&format!("Freeze the messages of {}, whose own rows are lost?", naming(&orphans)))?;
            let mut store = global.open_to_write()?;
            store.adopt_orphans(&orphans)?;
            let ids = plan.sessions.iter().map(|session| session.id.clone()).chain(orphans).collect();
            let staying = std::mem::take(&mut plan.staying);
            plan = store.plan_freeze(&Selection::Ids(ids))?;
            plan.staying.extend(staying);
        }
        let mut options = FreezeOptions::default().with_online(self.online);
        options.work_dir.clone_from(&self.work_dir);
        let report = transfer::freeze(global.store_path()?, &plan, &options, &Bar::start())?;
        note_staying(&report.staying);
        print_report(global, &report)?;
        if matches!(selection, Selection::Ids(_)) && !report.staying.is_empty() {
            let hint = "the notes above give the reason for each; deal with it, and freeze again";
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

fn print_plan(global: &Global, plan: &FreezePlan, orphans: &[String], cold_file: PathBuf) -> Result<()> {
    let ids: Vec<_> = plan.sessions.iter().map(|session| &session.id).chain(orphans).collect();
    let result = json!({"sessions": ids, "staying": plan.staying, "cold_file": cold_file.to_string_lossy()});
    let mut table = table(&plan.sessions);
    if !orphans.is_empty() {
        table += &format!("\nThe messages of {}, whose own rows are lost", naming(orphans));
    }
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
