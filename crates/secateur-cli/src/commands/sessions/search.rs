//! `secateur sessions search`.

use anyhow::Result;
use clap::builder::styling::Style;
use secateur::{Hit, Search};
use serde::Serialize;

use super::shared::profiles::Profiles;
use crate::global::Global;
use crate::ui::{self, text};

/// Find messages in live and archived text, one hit for each
///
/// Every term must occur, in any letter case. "Double quotes" join words, a final * matches any ending, and all other
/// punctuation is looked for as it stands.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions search 'connection refused' --role tool --limit 5")]
pub(crate) struct Args {
    /// The terms to find
    #[arg(required = true)]
    query: Vec<String>,
    /// Look in this session only
    #[arg(long, value_name = "SESSION", conflicts_with = "all_profiles")]
    session: Option<String>,
    /// Look at these roles only, such as user,assistant
    #[arg(long, value_delimiter = ',')]
    role: Vec<String>,
    /// The most hits to show
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: usize,
    /// Ask the index alone: quick on any store, but blind to the depths of long tool results
    #[arg(long)]
    indexed_only: bool,
    /// Look in the frozen sessions too, and show their hits first
    #[arg(long)]
    frozen: bool,
    #[command(flatten)]
    profiles: Profiles,
}

#[derive(Serialize)]
struct Found {
    #[serde(flatten)]
    hit: Hit,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    frozen: bool,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.profiles.run(global, |global| self.run_on_store(global))
    }

    fn run_on_store(&self, global: &Global) -> Result<()> {
        let store = global.open_to_read()?;
        let mut search = Search::new(self.query.join(" "));
        let session = self.session.as_ref().map(|session| store.locate(session)).transpose()?;
        let in_cold_file = session.as_ref().map_or(self.frozen, |session| session.frozen);
        search.session_id = session.map(|session| session.id);
        search.roles = self.role.iter().map(|role| role.trim().to_lowercase()).collect();
        search = search.with_limit(self.limit).with_indexed_only(self.indexed_only);
        let cold = if in_cold_file { store.search_frozen(&search)? } else { Vec::new() };
        search.limit -= cold.len();
        let warm = if in_cold_file && search.session_id.is_some() { Vec::new() } else { store.search(&search)? };
        let found = |hits: Vec<Hit>, frozen| hits.into_iter().map(move |hit| Found { hit, frozen });
        let hits: Vec<_> = found(cold, true).chain(found(warm, false)).collect();
        if hits.is_empty() {
            ui::note("no message matches");
            if !self.frozen && search.session_id.is_none() && store.cold_path().exists() {
                ui::hint("--frozen looks in the frozen sessions too");
            }
        }
        let bold = Style::new().bold();
        global.ui().print(&hits, |out| {
            hits.iter().try_for_each(|Found { hit, frozen }| {
                let state = [if hit.live { "" } else { "  archived" }, if *frozen { "  frozen" } else { "" }].concat();
                let handle = hit.handle.map(|handle| format!("  {handle}")).unwrap_or_default();
                let (session, role, time) =
                    (text::line(&hit.session_id), text::line(&hit.role), text::time(hit.timestamp));
                writeln!(out, "{bold}{session}{bold:#}  #{}  {role}  {time}{state}{handle}", hit.message_id)?;
                writeln!(out, "    {}", text::line(&hit.snippet))
            })
        })
    }
}
