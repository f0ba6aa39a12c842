//! `secateur sessions dedupe`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use secateur::ReadOnlyStore;
use secateur::maintain::{DedupeOptions, DedupePlan, DedupeReport, Tally, apply_dedupe, dedupe, plan_dedupe};
use serde::Serialize;

use super::shared::phrases::size_change;
use crate::errors;
use crate::failure::failed;
use crate::global::Global;
use crate::home;
use crate::ui::{self, Bar, Ui, text};

const SESSIONS_SHOWN: usize = 25;

/// Remove redundant copies of messages, and return the space to the disk
///
/// Every distinct message stays, and Hermes replays, displays and finds what it did before, without the repeats that
/// its gateway leaves. That is proved on each run before anything is written, and an undo file is saved beside the
/// store.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  secateur sessions dedupe --dry-run\n  secateur sessions dedupe --work-dir /mnt/spare"
)]
pub(crate) struct Args {
    /// Show what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Work beside a running Hermes, in short transactions; the file shrinks at the next `optimize`
    #[arg(long, conflicts_with = "work_dir")]
    online: bool,
    /// Build the compact copy in this folder, such as one on another disk
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// Also remove archived messages that a compaction wrote again with fresh timestamps and no uid to tell by
    #[arg(long)]
    restamped: bool,
    /// Also remove a transcript that was appended again as live messages
    #[arg(long)]
    live_copies: bool,
    /// Do so for the store of every profile
    #[arg(long, conflicts_with_all = ["db", "profile"])]
    all_profiles: bool,
}

/// What happened to one store.
#[derive(Debug, Serialize)]
struct Outcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<String>,
    #[serde(serialize_with = "secateur::maintain::serialize_paths")]
    store: PathBuf,
    dry_run: bool,
    #[serde(flatten)]
    result: Done,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Done {
    Applied(DedupeReport),
    /// A dry run: the same fields as a report, with predicted values.
    Planned {
        rows_removed: u64,
        bytes_before: u64,
        bytes_after: u64,
        undo_file: (),
        plan: DedupePlan,
    },
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let ui = global.ui();
        if !self.all_profiles {
            let outcome = self.on_store(global.store_path()?, None, ui)?;
            return ui.print(&outcome, |out| self.describe(out, &outcome));
        }
        let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
        for profile in home::profiles_with_a_store()? {
            match self.on_store(profile.home.join("state.db"), Some(profile.name.clone()), ui) {
                Ok(outcome) => outcomes.push(outcome),
                Err(error) => {
                    errors::report(&error.context(format!("profile {}", profile.name)));
                    failures.push(profile.name);
                }
            }
        }
        ui.print(&outcomes, |out| outcomes.iter().try_for_each(|outcome| self.describe(out, outcome)))?;
        match failures.is_empty() {
            true => Ok(()),
            false => {
                Err(failed(format!("not deduplicated: {}", failures.join(", ")), "see above, then run this again"))
            }
        }
    }

    fn options(&self) -> DedupeOptions {
        let mut options = DedupeOptions::default();
        (options.online, options.work_dir) = (self.online, self.work_dir.clone());
        (options.restamped, options.live_copies) = (self.restamped, self.live_copies);
        options
    }

    fn on_store(&self, store: PathBuf, profile: Option<String>, ui: Ui) -> Result<Outcome> {
        let outcome =
            |result| Outcome { profile: profile.clone(), store: store.clone(), dry_run: self.dry_run, result };
        if self.dry_run || !ui.yes {
            let (plan, bytes_before) = self.plan(&store)?;
            let rows_removed = plan.copies.removed.rows;
            if self.dry_run {
                let bytes_after = if rows_removed == 0 || self.online { bytes_before } else { plan.compact_bytes };
                return Ok(outcome(Done::Planned { rows_removed, bytes_before, bytes_after, undo_file: (), plan }));
            }
            self.describe_plan(&mut io::stderr(), &plan, bytes_before)?;
            ui.confirm(&format!("Remove {} from {}?", text::counted(rows_removed, "row"), store.display()))?;
            return Ok(outcome(Done::Applied(apply_dedupe(&store, &plan, &Bar::start())?)));
        }
        Ok(outcome(Done::Applied(dedupe(&store, &self.options(), &Bar::start())?)))
    }

    fn plan(&self, store: &Path) -> Result<(DedupePlan, u64)> {
        let store = ReadOnlyStore::open(store)?;
        Ok((plan_dedupe(&store, &self.options(), &Bar::start())?, store.size_bytes()?))
    }

    fn describe(&self, out: &mut dyn Write, outcome: &Outcome) -> io::Result<()> {
        outcome.profile.iter().try_for_each(|profile| writeln!(out, "Profile {profile}"))?;
        let report = match &outcome.result {
            Done::Planned { plan, bytes_before, .. } => return self.describe_plan(out, plan, *bytes_before),
            Done::Applied(report) => report,
        };
        if let Some(file) = &report.undo_file {
            let rows = format!(
                "{} of {}",
                text::count(report.rows_removed),
                text::counted(report.plan.copies.all.rows, "row")
            );
            match self.online {
                true => writeln!(out, "Removed {rows}. The file shrinks at the next `secateur sessions optimize`.")?,
                false => writeln!(out, "Removed {rows}: {}.", size_change(report.bytes_before, report.bytes_after))?,
            }
            writeln!(
                out,
                "To undo: secateur --db {} sessions undo {}",
                text::shell_word(&outcome.store),
                text::shell_word(file)
            )?;
            if self.online {
                ui::note("open clients should reload their sessions, as row ids that they hold may be gone");
            }
        } else {
            writeln!(out, "Nothing was removed.")?;
        }
        for session in &report.skipped_sessions {
            ui::warn(format_args!(
                "an agent is working on session {session:?} or has changed it, so it is left for the next run"
            ));
        }
        self.offer_bolder_classes(out, &report.plan)
    }

    fn describe_plan(&self, out: &mut dyn Write, plan: &DedupePlan, bytes_before: u64) -> io::Result<()> {
        if !plan.sessions.is_empty() {
            let rows = plan.sessions.iter().take(SESSIONS_SHOWN).map(|session| {
                let copies = session.copies;
                let counts = [copies.all, copies.redundant, copies.restamped, copies.live_copies]
                    .map(|tally| text::count(tally.rows));
                [session.session_id.clone()]
                    .into_iter()
                    .chain(counts)
                    .chain([text::size(copies.removed.bytes)])
                    .collect()
            });
            writeln!(
                out,
                "{}",
                text::table(&["Session", "Rows", "Redundant", "Restamped", "Live copies", "To remove"], rows, 1)
            )?;
        }
        if let Some(more @ 1..) = plan.sessions.len().checked_sub(SESSIONS_SHOWN) {
            writeln!(out, "and {} more, which --json lists", text::count(more as u64))?;
        }
        if plan.copies.removed.rows == 0 {
            writeln!(out, "There are no redundant copies to remove.")?;
        } else {
            let rows =
                format!("{} of {}", text::count(plan.copies.removed.rows), text::counted(plan.copies.all.rows, "row"));
            let when = if self.online { ", at the next `optimize`" } else { "" };
            writeln!(out, "Would remove {rows}: about {}{when}.", size_change(bytes_before, plan.compact_bytes))?;
            let duration = indicatif::HumanDuration(Duration::from_secs_f64(plan.seconds.max(1.0)));
            writeln!(out, "It needs {} of free space and roughly {duration}.", text::size(plan.space_needed))?;
        }
        self.offer_bolder_classes(out, plan)
    }

    fn offer_bolder_classes(&self, out: &mut dyn Write, plan: &DedupePlan) -> io::Result<()> {
        let mut offer = |tally: Tally, is_asked: bool, flag: &str, what: &str| match tally.rows > 0 && !is_asked {
            true => writeln!(
                out,
                "{flag} would also remove {} ({}) {what}.",
                text::counted(tally.rows, "row"),
                text::size(tally.bytes)
            ),
            false => Ok(()),
        };
        offer(plan.copies.restamped, self.restamped, "--restamped", "written again with fresh timestamps")?;
        offer(plan.copies.live_copies, self.live_copies, "--live-copies", "appended again as live messages")
    }
}
