//! `secateur sessions stats`.

mod advice;
mod details;
mod remedies;
mod render;
mod server;

use anyhow::Result;
use secateur::maintain::{self, Stats, StatsOptions};
use serde::Serialize;

use crate::config::Config;
use crate::errors;
use crate::failure::failed;
use crate::global::Global;
use crate::home;
use crate::ui::{self, Bar};
use advice::Advice;

/// Show where a store's bytes are, and what would free them
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions stats --all-profiles")]
pub(crate) struct Args {
    /// Read no message: only the counts, the free pages and the backups
    #[arg(long)]
    quick: bool,
    /// Report on the store of every profile
    #[arg(long)]
    all_profiles: bool,
}

/// The library's statistics, plus the relevant settings and the suggested commands.
#[derive(Serialize)]
struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<String>,
    store: String,
    #[serde(flatten)]
    stats: Stats,
    settings: Settings,
    /// Suggested commands, the largest saving first.
    advice: Vec<Advice>,
    /// What can be done about each large part.
    remedies: Vec<remedies::PartRemedy>,
    /// The start of each command that is suggested, with the flag that picks this store.
    #[serde(skip)]
    program: String,
    /// Whether to speak of Hermes's retention and prune, which would only confuse someone who does not run it.
    #[serde(skip)]
    is_for_hermes: bool,
}

#[derive(Serialize)]
struct Settings {
    prune_tokens: u64,
    prunes_in_place: bool,
    retention_days: Option<u64>,
    /// False if retention is off, including when it is unset and the store's Hermes release has it off by default.
    retention_applies: bool,
    resume_cap: Option<u64>,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        if self.all_profiles {
            return self.run_on_all(global);
        }
        if global.is_on_server() {
            return server::print(global);
        }
        let report = self.report(global)?;
        global.ui().print(&report, |out| report.write(out))
    }

    fn run_on_all(&self, global: &Global) -> Result<()> {
        let (mut reports, mut unread) = (Vec::new(), Vec::new());
        for home::Profile { name, .. } in home::profiles_with_a_store()? {
            let global = global.for_profile(&name);
            ui::suggest_commands_with(global.store_flag());
            match self.report(&global) {
                Ok(report) => reports.push(Report { profile: Some(name), ..report }),
                Err(error) => {
                    errors::report(&error);
                    unread.push(name);
                }
            }
        }
        global.ui().print(&reports, |out| render::write_all(out, &reports))?;
        match unread.is_empty() {
            true => Ok(()),
            false => Err(failed(format!("these profiles are left out: {}", unread.join(", ")), "see the errors above")),
        }
    }

    fn report(&self, global: &Global) -> Result<Report> {
        let store = global.open_to_read()?;
        let program = program(global);
        let config = Config::read(global.config_path()?).unwrap_or_else(|error| {
            ui::warn(format_args!("{error}; going by Hermes's defaults"));
            Config::defaults()
        });
        config.complaints(&["compression", "sessions"]).into_iter().for_each(ui::warn);
        let mut options = StatsOptions::default();
        options.retention_days = config.retention_days(Some(store.hermes_release()?));
        options.resume_cap = config.resume_cap();
        options.quick = self.quick;
        let stats = maintain::stats(&store, &options, &Bar::start())?;
        let is_in_force = config.is_retention_in_force(Some(store.hermes_release()?));
        let settings = Settings {
            prune_tokens: config.prune_tokens(),
            prunes_in_place: config.names_our_plugin(),
            retention_days: options.retention_days,
            retention_applies: options.retention_days.is_some() && is_in_force,
            resume_cap: options.resume_cap,
        };
        let (store, advice) = (store.path().display().to_string(), advice::ranked(&stats, &program));
        let remedies = remedies::for_large_parts(&stats, &program);
        let is_for_hermes = stats.opened_by_hermes || global.is_used_by_hermes();
        Ok(Report { profile: None, store, stats, settings, advice, remedies, program, is_for_hermes })
    }
}

/// The start of a suggested command, with the `--db` or `-p` flag that selects the same store.
fn program(global: &Global) -> String {
    global.store_flag().map_or("secateur".into(), |flag| format!("secateur {flag}"))
}
